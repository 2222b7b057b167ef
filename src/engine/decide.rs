//! The plain call: a spend from this thread's lease, or else one swap of a plain word.
//!
//! Each function gives `None` for a case that it leaves to [`Limit::run`](super::Limit::run). Those
//! that are generic end up in the caller, so they do no more than a token bucket's first try.

use super::{
    AnyStore, Store,
    word::{Cell, Mask, Stored},
};
use crate::{
    algorithm::{Kind, Meter, Packed, Rule},
    clock::Clock,
    denied::Denied,
    shards::Shard,
    stats::Counted,
    sync::{self, Ordering::Relaxed},
    table::{KeyHash, Moved},
    units::{Nanos, Units},
};

pub(crate) type Verdict = Result<(), Denied>;

/// How long a thread stays away after a lost race. Meanwhile the winner has the cache line to
/// itself, and decides several times at full speed. Longer gains throughput and costs the tail.
const BACK_OFF: Nanos = Nanos(150);
/// A bound on that which holds on a clock that stands still.
const MAX_PAUSES: u32 = 16;
/// The latest time is noted this often, so that it costs busy deciders one load.
const LATEST_GRAIN: Nanos = Nanos(1_000_000);

/// About as many misses as a core keeps in flight. More gain nothing, and age the reading.
pub(crate) const BATCH: usize = 16;

/// A plain word on the main side, with its rule.
#[derive(Clone, Copy)]
struct Plain<'a> {
    cell: Cell<'a>,
    stored: Stored,
    packed: Packed,
    mask: Mask,
}

impl<C: Clock> Store<C> {
    /// Decides for a store without keys. `shard` is the caller's. If the store `counts`, an
    /// admission is counted; a refusal never is, since its caller may go on to wait.
    #[inline(always)]
    pub(crate) fn try_take(
        &self,
        shard: Option<&Shard>,
        cost: Units,
        counts: bool,
    ) -> Option<Verdict> {
        if shard.is_some_and(|shard| shard.spend(cost)) {
            return Some(Ok(()));
        }
        let verdict = self.take_plain(self.cell(), cost)?;
        if verdict.is_ok() {
            if counts {
                self.count(Counted::Admitted);
            }
            if self.heat.rise() {
                self.any().warm(shard, cost);
            }
        }
        Some(verdict)
    }

    /// As [`Store::try_take`], for a key that goes by its table's policy.
    #[inline(always)]
    pub(crate) fn try_take_key(&self, key: KeyHash, cost: Units) -> Option<Verdict> {
        let guess = Cell::of(self.keys()?.table.guess(key));
        let verdict =
            self.take_plain(guess, cost).or_else(|| self.any().take_further(key, cost))?;
        Some(verdict.inspect(|()| self.count(Counted::Admitted)))
    }

    #[inline(always)]
    fn take_plain(&self, cell: Cell<'_>, cost: Units) -> Option<Verdict> {
        let plain = self.see(cell).filter(|_| cost > 0)?;
        match plain.packed.token_bucket() {
            Some(rule) => self
                .attempt(plain, rule, self.now(), cost)
                .or_else(|| self.any().contend(cell, cost)),
            None => self.any().take_any_kind(cell, cost),
        }
    }
}

impl<C: Clock + ?Sized> Store<C> {
    #[inline(always)]
    pub(crate) fn own_shard(&self) -> Option<&Shard> {
        self.shards.get()?.own()
    }

    #[inline(always)]
    fn see<'a>(&self, cell: Cell<'a>) -> Option<Plain<'a>> {
        loop {
            let stored = cell.load().filter(|stored| stored.is_usual())?;
            let (packed, mask) = self.rule.read();
            if cell.is_still(stored) {
                return Some(Plain { cell, stored, packed, mask: mask.salted(cell.salt()) });
            }
        }
    }

    /// One try, which fails if another thread has changed the word. A refusal writes nothing.
    #[inline(always)]
    fn attempt(&self, plain: Plain<'_>, rule: Rule, now: Nanos, cost: Units) -> Option<Verdict> {
        let Plain { cell, stored, mask, .. } = plain;
        match Meter::new(rule, mask.open(stored), now).take(cost, 0) {
            Ok(word) => {
                self.note(&rule, now);
                cell.swap(stored, mask.store(word)).then_some(Ok(()))
            }
            Err(denied) => Some(Err(denied)),
        }
    }

    /// Must precede the store of a word. A change goes by the latest time when the clock is behind,
    /// and a sliding window, whose index wraps, needs to know the latest window that was written.
    #[inline(always)]
    pub(super) fn note(&self, rule: &Rule, now: Nanos) {
        let latest = Nanos(self.latest.load(Relaxed));
        if now.0 >= latest.0 + LATEST_GRAIN.0
            || (rule.kind() == Kind::Sliding && rule.window_start(now) > latest)
        {
            self.latest.fetch_max(now.0, Relaxed);
        }
    }
}

impl AnyStore<'_> {
    /// The rule of `plain`, if it needs nothing but the word and the time.
    #[inline(always)]
    fn plain_rule(&self, plain: Plain<'_>) -> Option<Rule> {
        let mut rule = plain.packed.rule();
        let needs_more = plain.packed.switch_bits() != 0
            || matches!(rule.kind(), Kind::Wall | Kind::Rolling | Kind::Switch);
        rule.written_at(Nanos(self.latest.load(Relaxed)));
        (!needs_more).then_some(rule)
    }

    #[inline(never)]
    fn take_any_kind(&self, cell: Cell<'_>, cost: Units) -> Option<Verdict> {
        let plain = self.see(cell)?;
        if Packed::switch(plain.packed.switch_bits()) == Some(Nanos::ZERO) {
            return Some(Ok(()));
        }
        let rule = self.plain_rule(plain)?;
        self.attempt(plain, rule, self.now(), cost).or_else(|| self.contend(cell, cost))
    }

    /// For a key that is not in the first row in which it may be.
    #[inline(never)]
    fn take_further(&self, key: KeyHash, cost: Units) -> Option<Verdict> {
        let take = |resident| Ok::<_, Moved>(self.take_any_kind(Cell::of(resident), cost));
        self.keys().filter(|_| cost > 0)?.table.find(key, take)?
    }

    /// After a lost race. Lock-free: each retry means that another thread's swap went through.
    #[cold]
    #[inline(never)]
    fn contend(&self, cell: Cell<'_>, cost: Units) -> Option<Verdict> {
        // Under overload the winner has most often taken the last unit, and then nobody backs off.
        let (plain, lost_at) = (self.see(cell)?, self.now());
        let meter = Meter::new(self.plain_rule(plain)?, plain.mask.open(plain.stored), lost_at);
        if let Err(denied) = meter.take(cost, 0) {
            return Some(Err(denied));
        }
        let mut now = lost_at;
        sync::spin_until(MAX_PAUSES, || {
            now = self.now();
            now.since(lost_at) >= BACK_OFF
        });
        // A reading from before the word keeps the slow clock out of the race. But others may have
        // moved the word on since, so it is good to admit on, and not to refuse on.
        loop {
            let plain = self.see(cell)?;
            let rule = self.plain_rule(plain)?;
            let verdict = self.attempt(plain, rule, now, cost);
            if verdict == Some(Ok(())) {
                return verdict;
            }
            now = self.now();
            if verdict.is_some()
                && let Some(verdict) = self.attempt(plain, rule, now, cost)
            {
                return Some(verdict);
            }
        }
    }

    /// Decides for up to [`BATCH`] keys in order, so that their cache misses overlap and they share
    /// one reading of the clock. `apart` decides for a key that is new, repeated or has a record.
    pub(crate) fn take_keys(
        &self,
        requests: &[(KeyHash, Units)],
        verdicts: &mut [Verdict; BATCH],
        apart: &dyn Fn(KeyHash, Units) -> Verdict,
    ) {
        let table = &self.keys().expect("only a table has batches").table;
        let mut found = [None; BATCH];
        let load = |resident| Cell::of(resident).load().map(|stored| (resident, stored));
        for (found, &(key, _)) in found.iter_mut().zip(requests) {
            *found = load(table.guess(key));
            if found.is_none() {
                table.prefetch(key, 1);
            }
        }
        for (found, &(key, _)) in found.iter_mut().zip(requests).filter(|(it, _)| it.is_none()) {
            *found = table.find(key, |resident| load(resident).ok_or(Moved));
        }
        // The words come first, so this reading is good to refuse on while they stand.
        let now = self.now();
        for ((verdict, found), &(key, cost)) in verdicts.iter_mut().zip(found).zip(requests) {
            let decided = found.filter(|_| cost > 0).and_then(|(resident, stored)| {
                let plain = self.see(Cell::of(resident)).filter(|plain| plain.stored == stored)?;
                match plain.packed.token_bucket() {
                    Some(rule) => self.attempt(plain, rule, now, cost),
                    None => self.attempt(plain, self.plain_rule(plain)?, now, cost),
                }
            });
            decided.inspect(|verdict| self.count(Counted::of(verdict.is_ok(), false)));
            *verdict = decided.unwrap_or_else(|| apart(key, cost));
        }
    }
}
