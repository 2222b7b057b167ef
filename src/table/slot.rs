//! One place in the table: a key's hash and 64 bits.

use super::KeyHash;
use crate::base::sync::{
    AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};

/// What a slot holds for its owner. The table's user mixes the owner's hash into it, and never
/// stores the two lowest values, which are the table's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bits(pub(crate) u64);

impl Bits {
    /// The slot is unused, or is changing hands.
    pub(super) const VACANT: Self = Self(0);
    /// The owner is on its way to a new block.
    pub(super) const MOVING: Self = Self(1);
}

/// An owner and its bits. Only the holder of the block's lock changes the owner.
///
/// A slot changes hands in this order: the old owner's bits go, the owner changes, the new bits
/// are stored. Each step releases and each load acquires, so whoever sees bits then sees their
/// owner, and whoever sees an owner never sees the previous owner's bits.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a>(pub(super) &'a [AtomicU64; 2]);

impl<'a> Slot<'a> {
    #[inline(always)]
    pub(super) fn owner(self) -> KeyHash {
        KeyHash(self.0[0].load(Acquire))
    }

    #[inline(always)]
    fn atomic(self) -> &'a AtomicU64 {
        &self.0[1]
    }

    #[inline(always)]
    pub(super) fn bits(self) -> Bits {
        Bits(self.atomic().load(Acquire))
    }

    /// This slot as that of `owner`. It loads only while that key lives here.
    #[inline(always)]
    pub(super) fn of(self, owner: KeyHash) -> Resident<'a> {
        Resident { slot: self, owner }
    }

    /// The key that lives here, unless the slot is unused.
    #[inline(always)]
    pub(super) fn resident(self) -> Option<Resident<'a>> {
        let owner = self.owner();
        (owner != KeyHash::NONE).then_some(self.of(owner))
    }

    /// Gives an unused slot to `key`.
    #[inline(always)]
    pub(super) fn fill(self, key: KeyHash, bits: Bits) {
        self.0[0].store(key.0, Release);
        self.atomic().store(bits.0, Release);
    }

    /// Makes the slot unused, if its bits are still `seen`. From then on the old owner's
    /// compare-and-swap fails.
    #[inline(always)]
    pub(super) fn evict(self, seen: Bits) -> bool {
        let vacant = Bits::VACANT.0;
        let is_evicted = self.atomic().compare_exchange(seen.0, vacant, AcqRel, Relaxed).is_ok();
        if is_evicted {
            self.0[0].store(KeyHash::NONE.0, Release);
        }
        is_evicted
    }

    /// Takes the owner's bits out, to be put in another slot. A decider's swap comes either before
    /// this one, and moves with the bits, or after it, and fails.
    pub(super) fn begin_move(self) -> Bits {
        // Acquire takes over what the last decider published with the bits, such as its record.
        // `fill` releases that to whoever finds the key in its new slot.
        Bits(self.atomic().swap(Bits::MOVING.0, AcqRel))
    }

    /// Makes the slot unused. Whoever sees that also sees the block to which its owner has gone.
    pub(super) fn end_move(self) {
        self.fill(KeyHash::NONE, Bits::VACANT);
    }
}

/// A slot, and the key that is thought to live there.
#[derive(Clone, Copy)]
pub(crate) struct Resident<'a> {
    pub(super) slot: Slot<'a>,
    pub(crate) owner: KeyHash,
}

impl<'a> Resident<'a> {
    /// Load it with Acquire, and change it only by compare-and-swap from bits that it [`has`](Self::has).
    #[inline(always)]
    pub(crate) fn atomic(&self) -> &'a AtomicU64 {
        self.slot.atomic()
    }

    /// Whether `bits`, which have just been loaded, are this key's. The key may have left and come back
    /// around that load, so a caller that does not swap them must see them there a second time.
    #[inline(always)]
    pub(crate) fn has(&self, bits: u64) -> bool {
        bits > Bits::MOVING.0 && self.slot.owner() == self.owner
    }

    /// Whether the key lives here at this moment.
    #[inline(always)]
    pub(crate) fn is_here(&self) -> bool {
        self.has(self.slot.bits().0)
    }
}
