//! Where limits are stored, and how threads change them. `docs/internals/concurrency.md` has the argument.
//!
//! A limit is one atomic word: a plain state, or the handle of an immutable record. Every operation
//! is an [`Op`](crate::algorithm::Op), which `update.rs` applies. That is the *general path*. The
//! common calls try a *short path* first, and those are in `short/`.

mod absent;
mod capacity;
mod change;
mod keys;
mod layout;
mod leases;
mod pool;
mod records;
mod room;
mod saving;
pub(crate) mod shards;
mod shared;
pub(crate) mod short;
mod stored_limit;
mod update;
mod word;

use std::{any::Any, panic::AssertUnwindSafe, sync::atomic::AtomicBool};

#[cfg(feature = "redis")]
pub(crate) use self::capacity::sized_for;
pub use self::{capacity::CapacityError, keys::WhenFull};
pub(crate) use self::{
    capacity::keys_for,
    change::Policies,
    keys::{Keys, NAMED},
    leases::Leasing,
    short::{Algorithms, BATCH, Plan, ShortAnswer},
    stored_limit::{StoredLimit, Target},
};
use self::{
    leases::Heat,
    records::Records,
    word::{Cell, Mask, RuleCell, Side},
};
use crate::{
    algorithm::{Kind, MovedEdges, Op, Packed, State},
    answer::{Counted, Stats},
    base::{
        Nanos, Units, Word,
        sync::{AtomicU64, Mutex, OnceLock, Ordering::Relaxed},
    },
    clock::{Clock, Uptime},
    engine::shards::{Shard, Shards},
    policy::{Policy, ShortRate},
    table::{KeyHash, Resident},
};

/// How many slots `stats` reads to say how full a table is. It is then right to about 2%.
const SAMPLE: usize = 8_192;

/// All that a limiter is. With the default clock it is two cache lines.
///
/// Admissions write the first. The second is hardly ever written, so it stays in every core's cache. It
/// has all that a spend from a lease reads, and all that a decision needs to work out the time.
#[repr(C, align(64))]
pub(crate) struct Store<C: ?Sized> {
    /// The limit, unless there are keys.
    word: AtomicU64,
    heat: Heat,
    /// About the latest time at which a word was written: see `Store::note`. It is raised before the
    /// word is stored and loaded after the word is, so the word's ordering carries it. Relaxed.
    latest: AtomicU64,
    rare: OnceLock<Box<Rare>>,
    /// The first policy's, which with `rule` spells that policy.
    rate: ShortRate,
    /// The rule of the words on the main side, which outside a change is all of them. Only its span,
    /// which no bucket needs to admit, lies in the first cache line.
    rule: RuleCell,
    /// A `Limiter` has none until it gets hot.
    shards: OnceLock<Shards>,
    uptime: Uptime<C>,
}

/// A store with any clock. Code that takes one is compiled once, in this crate.
pub(crate) type AnyStore<'a> = Store<dyn Clock + 'a>;

/// What a `Limiter` that only decides has no use for.
struct Rare {
    keys: Option<Keys>,
    records: Records,
    leasing: Leasing,
    /// Whoever changes the policy holds this throughout. No decision takes it.
    changing: Mutex<()>,
    policies: Mutex<Policies>,
    /// The rule of the words that a change has moved aside.
    spare: RuleCell,
    /// Rises twice with each change, and says which side new keys go to.
    generation: AtomicU64,
    /// The opening of the latest window on the wall clock that was written. It is as `latest`.
    newest_wall: AtomicU64,
    /// A restore sets it, once.
    moved_edges: OnceLock<MovedEdges>,
    /// Whether calls are counted. A store with keys always counts them. Relaxed: it publishes nothing.
    keeps_stats: AtomicBool,
    /// See [`Store::attachment`].
    attachment: AssertUnwindSafe<OnceLock<Box<dyn Any + Send + Sync>>>,
}

impl Rare {
    fn new(policy: Policy, keys: Option<Keys>, leasing: Leasing) -> Box<Self> {
        Box::new(Self {
            records: Records::new(keys.as_ref().map_or(1, |keys| keys.table.most_slots())),
            keeps_stats: AtomicBool::new(keys.is_some()),
            keys,
            leasing,
            changing: Mutex::new(()),
            policies: Mutex::new(Policies { in_force: policy, recording: policy }),
            spare: RuleCell::default(),
            generation: AtomicU64::new(0),
            newest_wall: AtomicU64::new(0),
            moved_edges: OnceLock::new(),
            attachment: AssertUnwindSafe(OnceLock::new()),
        })
    }
}

impl<C: Clock> Store<C> {
    /// It starts with `available` units, or with its whole limit.
    pub(crate) fn keyless(policy: &Policy, clock: C, available: Units, leasing: Leasing) -> Self {
        let store = Self::new(policy, clock);
        store.any().start_keyless(policy, available, leasing);
        store
    }

    /// `None` means that there is no memory.
    pub(crate) fn keyed(policy: &Policy, clock: C, mut keys: Keys) -> Option<Self> {
        if !clock.is_monotonic() {
            keys.prepare_for_steps_back();
        }
        let store = Self::new(policy, clock);
        store.any().start_keyed(policy, keys).then_some(store)
    }

    fn new(policy: &Policy, clock: C) -> Self {
        let mask = Mask::of(0);
        Self {
            word: AtomicU64::new(mask.store(Word::IDLE).0),
            heat: Heat::never(),
            latest: AtomicU64::new(0),
            rate: policy.rate().map(Into::into).unwrap_or_default(),
            rare: OnceLock::new(),
            rule: RuleCell::new(Packed::of(policy), mask),
            shards: OnceLock::new(),
            uptime: Uptime::new(clock),
        }
    }

    #[inline(always)]
    pub(crate) fn any(&self) -> &AnyStore<'_> {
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

    #[inline(always)]
    pub(crate) fn keeps_stats(&self) -> bool {
        self.rare.get().is_some_and(|rare| rare.keeps_stats.load(Relaxed))
    }

    /// Counts a call, if there are shards to count in.
    #[inline(always)]
    pub(crate) fn count(&self, counted: Counted) {
        if let Some(shards) = self.shards.get() {
            shards.count(counted);
        }
    }

    /// As [`Store::count`], for a call on `key`.
    #[inline(always)]
    pub(crate) fn count_for(&self, key: KeyHash, counted: Counted) {
        self.count(counted);
        if counted == Counted::Refused
            && let Some(keys) = self.keys()
        {
            keys.count_refusal(key);
        }
    }

    /// As [`Store::count`], for the plain call on a store without keys. Such a store may have shards
    /// only for its leases, and then that call writes no count.
    #[inline(always)]
    pub(crate) fn count_if_kept(&self, counted: Counted) {
        if let Some(shards) = self.shards.get()
            && self.keeps_stats()
        {
            shards.count(counted);
        }
    }

    /// Functions that are not inlined take the key's slot and call this, since that fits in registers.
    #[inline(always)]
    fn cell<'a>(&'a self, key: Option<Resident<'a>>) -> Cell<'a> {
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
}

impl AnyStore<'_> {
    fn start_keyless(&self, policy: &Policy, available: Units, leasing: Leasing) {
        let rule = Packed::of(policy).rule();
        self.start_leasing(&leasing, &rule);
        if !leasing.needs_no_memory() || matches!(rule.kind(), Kind::Rolling | Kind::Wall) {
            // If there is no memory now, the first decision asks again.
            let rare = self.rare.get_or_init(|| Rare::new(*policy, None, leasing));
            rare.records.prepare(&rule, 1);
            if rare.leasing.is_at_once() || rule.follows_wall() {
                rare.records.prepare_for_leases();
            }
        }
        if available < rule.limit() {
            let state = &mut State::blank();
            let seen = self.read(self.cell(None), state).expect("a keyless word stays");
            self.set_rule(state, seen.packed, Nanos::ZERO);
            let _ = state.apply(&Op::Charge(rule.limit() - available));
            self.write(self.cell(None), &seen, state);
        }
    }

    fn start_keyed(&self, policy: &Policy, keys: Keys) -> bool {
        let slots = keys.table.slots();
        self.shards.get_or_init(Shards::default);
        let rare = self.rare.get_or_init(|| Rare::new(*policy, Some(keys), Leasing::NEVER));
        rare.records.prepare(&Packed::of(policy).rule(), slots)
    }

    #[inline(always)]
    fn rare(&self) -> &Rare {
        match self.rare.get() {
            Some(rare) => rare,
            None => self.allocate_rare(),
        }
    }

    #[cold]
    fn allocate_rare(&self) -> &Rare {
        // A change needs this, so until it is there the rule is the first.
        let first = || self.rule.read().0.policy(self.rate);
        self.rare.get_or_init(|| Rare::new(first(), None, Leasing::AUTO))
    }

    #[inline]
    fn rule_cell(&self, side: Side) -> &RuleCell {
        if side == Side::Main { &self.rule } else { &self.rare().spare }
    }

    /// The one value that a higher layer keeps with this store, if it has made one. The engine never
    /// looks into it: of the queues that `wait` keeps there, it knows only the sum in a word's record.
    #[inline(always)]
    pub(crate) fn attachment(&self) -> Option<&(dyn Any + Send + Sync)> {
        self.rare.get()?.attachment.get().map(Box::as_ref)
    }

    /// The [attachment](Store::attachment), which starts as the default `T`.
    pub(crate) fn attach<T: Any + Default + Send + Sync>(&self) -> &T {
        let attachment = self.rare().attachment.get_or_init(|| Box::new(T::default()));
        attachment.downcast_ref().expect("a store has attachments of one type")
    }

    /// Makes a store without keys count its calls from now on.
    pub(crate) fn keep_stats(&self) {
        self.shards.get_or_init(Shards::default);
        self.rare().keeps_stats.store(true, Relaxed);
    }

    pub(crate) fn stats(&self) -> Stats {
        let fill =
            |keys: &Keys| self.keys_in_debt(SAMPLE) as u64 * Stats::FULL / keys.max_keys as u64;
        Stats { fill: self.keys().map_or(0, fill), ..shards::merge(self.all_shards()) }
    }

    /// The time since the Unix epoch.
    pub(crate) fn wall(&self) -> Nanos {
        Nanos(self.clock().unix_nanos()).min(Nanos::MAX_WALL)
    }
}

/// A limiter, or whatever keeps one alive.
pub(crate) trait HasStore {
    fn store(&self) -> &AnyStore<'_>;
}
