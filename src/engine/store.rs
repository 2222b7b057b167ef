//! The store, which is what every local limiter is made of.

use std::{
    any::Any,
    panic::{RefUnwindSafe, UnwindSafe},
};

use super::{
    Keys, Leasing, Shares,
    heat::Heat,
    rare::Rare,
    shards::{Shard, Shards},
    word::{Cell, RuleCell, Side},
};
use crate::{
    algorithm::MovedEdges,
    base::{
        Nanos,
        sync::{AtomicU64, OnceLock},
    },
    clock::{Clock, Uptime},
    policy::ShortRate,
    table::Resident,
};

/// A rule, a clock, and one word or a table of them. With the default clock it is two cache lines.
///
/// Admissions write the first line. The second is hardly ever written, so it stays in every core's
/// cache. It has all that a spend from a lease reads, and all that a decision needs to work out the
/// time.
#[repr(C, align(64))]
pub(crate) struct Store<C: ?Sized> {
    /// The state of the one limit. A store with keys does not use it.
    pub(super) word: AtomicU64,
    pub(super) heat: Heat,
    /// About the latest time at which a word was written: see [`Store::note_latest_time`]. Relaxed: it is
    /// raised before the word is stored and loaded after the word is, so the word's ordering
    /// carries it.
    pub(super) latest: AtomicU64,
    pub(super) rare: OnceLock<Box<Rare>>,
    /// The rate as the first policy spelled it. Together with `rule`, it gives that policy back.
    pub(super) rate: ShortRate,
    /// The rule of the words on the main side, which outside a change is all of them. Only its span,
    /// which no bucket needs to admit, lies in the first cache line.
    pub(super) rule: RuleCell,
    /// The threads' shards. A `Limiter` has none until it gets hot.
    pub(super) shards: OnceLock<Shards>,
    pub(super) uptime: Uptime<C>,
}

/// A store with any clock. Code that takes one is compiled once, in this crate.
pub(crate) type DynStore<'a> = Store<dyn Clock + 'a>;

impl<C: Clock> Store<C> {
    /// This store, with the type of its clock erased.
    #[inline(always)]
    pub(crate) fn as_dyn(&self) -> &DynStore<'_> {
        self
    }
}

impl<C: Clock + ?Sized> Store<C> {
    #[inline(always)]
    pub(crate) fn now(&self) -> Nanos {
        self.uptime.now()
    }

    pub(crate) fn clock(&self) -> &C {
        &self.uptime.clock
    }

    /// This thread's shard, if the store has shards and the thread has one of them.
    #[inline(always)]
    pub(crate) fn own_shard(&self) -> Option<&Shard> {
        self.shards.get()?.own()
    }

    /// The cell of the key in that slot or, with no key, of the store's own word. Functions that
    /// are not inlined take the slot and call this, since a slot fits in registers.
    #[inline(always)]
    pub(super) fn cell<'a>(&'a self, key: Option<Resident<'a>>) -> Cell<'a> {
        key.map_or(Cell::keyless(&self.word), Cell::of)
    }

    #[inline(always)]
    pub(crate) fn moved_edges(&self) -> Option<MovedEdges> {
        self.rare.get()?.moved_edges.get().copied()
    }

    #[inline(always)]
    pub(crate) fn keys(&self) -> Option<&Keys> {
        self.rare.get()?.keys.as_ref()
    }

    #[inline(always)]
    pub(crate) fn shares(&self) -> Option<&Shares> {
        self.rare.get()?.shares.as_deref()
    }
}

impl DynStore<'_> {
    /// The rare part, which is allocated now if it is not there yet.
    #[inline(always)]
    pub(super) fn rare(&self) -> &Rare {
        match self.rare.get() {
            Some(rare) => rare,
            None => self.allocate_rare(),
        }
    }

    #[cold]
    fn allocate_rare(&self) -> &Rare {
        // A change needs the rare part, so until that is there the rule is still the first one.
        let first = || self.rule.read().0.policy(self.rate);
        self.rare.get_or_init(|| Rare::new(first(), None, Leasing::AUTO))
    }

    #[inline]
    pub(super) fn rule_cell(&self, side: Side) -> &RuleCell {
        if side == Side::Main { &self.rule } else { &self.rare().spare }
    }

    /// The one value that a higher layer keeps with this store, if it has [attached](Store::attach) that.
    /// The engine never looks into it: of the queues that `wait` keeps there, it knows only the sum in a
    /// word's record.
    #[inline(always)]
    pub(crate) fn attachment(&self) -> Option<&(dyn Any + Send + Sync)> {
        Some(self.rare.get()?.attachment.get()?.as_ref())
    }

    /// The [attachment](Store::attachment), which starts as the default `T`.
    pub(crate) fn attach<T: Any + Default + Send + Sync + UnwindSafe + RefUnwindSafe>(&self) -> &T {
        let attachment = self.rare().attachment.get_or_init(|| Box::new(T::default()));
        let attachment: &dyn Any = attachment.as_ref();
        attachment.downcast_ref().expect("a store has attachments of one type")
    }

    /// The time since the Unix epoch.
    pub(crate) fn wall(&self) -> Nanos {
        Nanos(self.clock().unix_nanos()).min(Nanos::MAX_WALL)
    }
}
