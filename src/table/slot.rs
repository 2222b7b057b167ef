//! One place in the table: a key's hash and 64 bits.

use super::KeyHash;
use crate::sync::{
    AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};

/// What a slot holds for its owner. The table's user mixes the owner's hash into it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bits(pub(crate) u64);

/// The bits of a slot that is unused or changing hands. No key's own may have this value.
const VACANT: Bits = Bits(0);

/// An owner and its bits. The owner goes from `KeyHash::NONE` to a key and from key to key, and never
/// back, so a probe can stop at the first unused slot.
///
/// A slot changes hands in this order: the bits become `VACANT`, the owner changes, the new bits
/// are stored. Each step releases and each load acquires, so whoever sees bits then sees their
/// owner, and whoever sees an owner never sees the previous owner's bits.
#[derive(Clone, Copy)]
pub(crate) struct Slot<'a>(pub(super) &'a [AtomicU64; 2]);

impl<'a> Slot<'a> {
    #[inline(always)]
    pub(super) fn owner(self) -> KeyHash {
        KeyHash(self.0[0].load(Acquire))
    }

    #[inline(always)]
    fn bits(self) -> &'a AtomicU64 {
        &self.0[1]
    }

    /// This slot as that of `owner`. It loads only while that key lives here.
    #[inline(always)]
    pub(super) fn of(self, owner: KeyHash) -> Resident<'a> {
        Resident { slot: self, owner }
    }

    pub(super) fn take_unused(self, key: KeyHash, bits: Bits) -> bool {
        let taken = self.0[0].compare_exchange(KeyHash::NONE.0, key.0, AcqRel, Relaxed).is_ok();
        if taken {
            self.fill(bits);
        }
        taken
    }

    /// Takes the slot from its owner, if the bits are still `seen`. From then on the old owner's
    /// compare-and-swap fails.
    pub(super) fn take_over(self, seen: Bits, key: KeyHash, bits: Bits) -> bool {
        let taken = self.bits().compare_exchange(seen.0, VACANT.0, AcqRel, Relaxed).is_ok();
        if taken {
            self.0[0].store(key.0, Release);
            self.fill(bits);
        }
        taken
    }

    fn fill(self, bits: Bits) {
        self.bits().store(bits.0, Release);
    }
}

/// The key no longer lives in this slot, or does not yet.
pub(crate) struct Moved;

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
        self.slot.bits()
    }

    /// Whether `bits`, which have just been loaded, are this key's. The key may have left and come back
    /// around that load, so a caller that does not swap them must see them there a second time.
    #[inline(always)]
    pub(crate) fn has(&self, bits: u64) -> bool {
        Bits(bits) != VACANT && self.slot.owner() == self.owner
    }
}
