//! The plain call: a spend from this thread's lease, or else one swap of a plain word.
//!
//! Each function gives `None` for a case that it leaves to [`Limit::run`](super::Limit::run). Those
//! that are generic end up in the caller, so they do no more than a token bucket's first try.

use super::{
    AnyStore, Store,
    word::{Cell, Mask, Stored},
};
use crate::{
    algorithm::{Kind, Meter, Packed, Rule, Status},
    clock::Clock,
    decision::Decision,
    denied::Verdict,
    shards::Shard,
    stats::Counted,
    sync::{self, Ordering::Relaxed},
    table::{KeyHash, Moved, Resident},
    units::{Nanos, Units, Word},
};

/// How long a thread stays away after a lost race. Meanwhile the winner has the cache line to
/// itself, and decides several times at full speed. Longer gains throughput and costs the tail.
const BACK_OFF: Nanos = Nanos(500);
/// It backs off only if there will then be room for so many calls. Under overload there is not, and what
/// the winner would do at full speed is refuse, which needs no cache line to itself.
const AMPLE: u64 = 16;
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
    ///
    /// While any lease is held the word is a record, so a lease that has run out gives `None`, and
    /// the caller's slow path renews it.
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
        out_of_line();
        let verdict = self.take_plain(None, cost)?;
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
        let guess = Some(self.keys()?.table.guess(key));
        let verdict =
            self.take_plain(guess, cost).or_else(|| self.any().take_further(key, cost))?;
        Some(verdict.inspect(|()| self.count(Counted::Admitted)))
    }

    #[inline(always)]
    fn take_plain(&self, key: Option<Resident<'_>>, cost: Units) -> Option<Verdict> {
        let (plain, now) = (self.see(key).filter(|_| cost > 0)?, self.now());
        let Some(rule) = plain.packed.token_bucket() else {
            return self.any().take_any_kind(key, plain.stored, now, cost);
        };
        let attempted = self.attempt(plain, &rule, now, cost, !self.clock().is_monotonic());
        attempted.map(|(verdict, _)| verdict).or_else(|| self.any().contend(key, now, cost))
    }
}

impl<C: Clock + ?Sized> Store<C> {
    #[inline(always)]
    pub(crate) fn own_shard(&self) -> Option<&Shard> {
        self.shards.get()?.own()
    }

    #[inline(always)]
    fn see<'a>(&'a self, key: Option<Resident<'a>>) -> Option<Plain<'a>> {
        let cell = self.cell(key);
        loop {
            let stored = cell.load().filter(|stored| stored.is_usual())?;
            let (packed, mask) = self.rule.read();
            if cell.is_still(stored) {
                return Some(Plain { cell, stored, packed, mask: mask.salted(cell.salt()) });
            }
        }
    }

    /// One try, which fails if another thread has changed the word. It gives the word afterwards too.
    /// A refusal writes nothing. A bucket on a clock that never steps back can do without `notes`.
    #[inline(always)]
    fn attempt(
        &self,
        plain: Plain<'_>,
        rule: &Rule,
        now: Nanos,
        cost: Units,
        notes: bool,
    ) -> Option<(Verdict, Word)> {
        let (Plain { cell, stored, mask, .. }, word) = (plain, plain.mask.open(plain.stored));
        match Meter::new(rule, word, now).take(cost, 0) {
            Ok(word) => {
                if notes {
                    self.note(rule, now);
                }
                cell.swap(stored, mask.store(word)).then_some((Ok(()), word))
            }
            Err(denied) => Some((Err(denied), word)),
        }
    }

    /// Must precede the store of a word. A change goes by the latest time when the clock is behind,
    /// and two kinds of window need to know the latest that was written: the sliding one since its
    /// index wraps, and one on the wall clock since that steps back.
    #[inline(always)]
    pub(super) fn note(&self, rule: &Rule, now: Nanos) {
        let latest = || Nanos(self.latest.load(Relaxed));
        if (rule.kind() == Kind::Sliding && rule.window_start(now) > latest())
            || (now.0 >= latest().0 + LATEST_GRAIN.0)
        {
            self.latest.fetch_max(now.0, Relaxed);
        }
        if rule.follows_wall()
            && let Some(newest_wall) = self.rare.get().map(|it| &it.newest_wall)
        {
            let (newest, opening) = (Nanos(newest_wall.load(Relaxed)), rule.wall_opening());
            if opening > newest {
                newest_wall.fetch_max(opening.0, Relaxed);
            } else if rule.is_wrong_date(newest) {
                _ = newest_wall.compare_exchange(newest.0, opening.0, Relaxed, Relaxed);
            }
        }
    }
}

impl AnyStore<'_> {
    /// Runs `work` with the rule of `plain`, if that needs no record. Each
    /// kind gets its own copy of `work`, with no dispatch inside.
    #[inline(always)]
    fn with_rule<T>(
        &self,
        plain: Plain<'_>,
        now: Nanos,
        work: impl FnOnce(&mut Rule) -> T,
    ) -> Option<T> {
        match plain.packed.kind_in_force() {
            Kind::Token => Some(work(&mut self.rule_of(plain, Kind::Token, now))),
            Kind::Leaky => Some(work(&mut self.rule_of(plain, Kind::Leaky, now))),
            Kind::Fixed => Some(work(&mut self.rule_of(plain, Kind::Fixed, now))),
            Kind::Sliding => Some(work(&mut self.rule_of(plain, Kind::Sliding, now))),
            Kind::First => Some(work(&mut self.rule_of(plain, Kind::First, now))),
            Kind::Wall => {
                let rule = &mut self.rule_of(plain, Kind::Wall, now);
                if rule.doubts(plain.mask.open(plain.stored), now) {
                    None
                } else {
                    Some(work(rule))
                }
            }
            Kind::Count => Some(work(&mut self.rule_of(plain, Kind::Count, now))),
            Kind::Rolling | Kind::Switch => None,
        }
    }

    #[inline(always)]
    fn rule_of(&self, plain: Plain<'_>, kind: Kind, now: Nanos) -> Rule {
        let mut rule = plain.packed.rule_of(kind);
        self.complete(&mut rule, now);
        rule
    }

    /// The outer `None` leaves the case to the general path, and the inner is a lost race.
    #[inline(always)]
    fn attempt_any_kind(
        &self,
        plain: Plain<'_>,
        now: Nanos,
        cost: Units,
    ) -> Option<Option<Verdict>> {
        self.with_rule(
            plain,
            now,
            #[inline(always)]
            |rule| Some(self.attempt(plain, rule, now, cost, true)?.0),
        )
    }

    /// `now` was read after the word was `stored`, so it is good to refuse on while that stands.
    #[inline(never)]
    fn take_any_kind(
        &self,
        key: Option<Resident<'_>>,
        stored: Stored,
        now: Nanos,
        cost: Units,
    ) -> Option<Verdict> {
        let plain = self.see(key)?;
        if Packed::switch(plain.packed.switch_bits()) == Some(Nanos::ZERO) {
            return Some(Ok(()));
        }
        let verdict =
            if plain.stored == stored { self.attempt_any_kind(plain, now, cost)? } else { None };
        verdict.or_else(|| self.contend(key, now, cost))
    }

    /// For a key in any of the rows in which it may be. It counts nothing.
    #[inline(never)]
    pub(crate) fn take_further(&self, key: KeyHash, cost: Units) -> Option<Verdict> {
        let (resident, stored) = self.keys().filter(|_| cost > 0)?.table.find(key, load)?;
        stored.is_usual().then(|| self.take_any_kind(Some(resident), stored, self.now(), cost))?
    }

    /// Takes permits from a plain word, with no reading of the clock, and says whether it has.
    #[inline]
    pub(crate) fn take_permits(&self, key: KeyHash, units: Units) -> bool {
        let take = |packed: Packed, word| {
            let rule =
                (packed.kind_in_force() == Kind::Count).then(|| packed.rule_of(Kind::Count))?;
            Meter::new(&rule, word, Nanos::ZERO).take(units, 0).ok()
        };
        let has_taken = units > 0 && self.step(key, take).is_some();
        if has_taken {
            self.count(Counted::Admitted);
        }
        has_taken
    }

    /// Gives them back to one. While anybody waits, the word is a record.
    #[inline]
    pub(crate) fn give_back_permits(&self, key: KeyHash, units: Units) -> bool {
        self.step(key, |_, word| word.0.checked_sub(units).map(Word)).is_some()
    }

    #[inline(always)]
    fn step(&self, key: KeyHash, next: impl Fn(Packed, Word) -> Option<Word>) -> Option<()> {
        let table = &self.keys()?.table;
        loop {
            let Plain { cell, stored, packed, mask } = match self.see(Some(table.guess(key))) {
                Some(plain) => plain,
                None => self.see(Some(table.find(key, load)?.0))?,
            };
            if cell.swap(stored, mask.store(next(packed, mask.open(stored))?)) {
                return Some(());
            }
        }
    }

    /// The plain call, with the status afterwards. It takes no lease, because the status needs the word
    /// and the clock anyway. `otherwise` decides what this leaves; an `Option` would have to be copied.
    pub(crate) fn take_and_look(
        &self,
        key: KeyHash,
        cost: Units,
        otherwise: &dyn Fn() -> Decision,
    ) -> Decision {
        let key = self.keys().map(|keys| keys.table.guess(key));
        let Some(plain) = self.see(key).filter(|_| cost > 0) else { return otherwise() };
        let now = self.now();
        let attempted = self.with_rule(
            plain,
            now,
            #[inline(always)]
            |rule| {
                let (verdict, word) = self.attempt(plain, rule, now, cost, true)?;
                if verdict.is_ok() {
                    rule.written_at(now);
                    self.count(Counted::Admitted);
                }
                Some((verdict, *rule, word))
            },
        );
        match attempted {
            Some(Some((verdict, rule, word))) => {
                Decision::new(cost, verdict, Status::of(rule, word, now))
            }
            _ => otherwise(),
        }
    }

    /// After a lost race at `now`. Lock-free: each retry means that another's swap went through.
    #[inline(never)]
    fn contend(&self, key: Option<Resident<'_>>, mut now: Nanos, cost: Units) -> Option<Verdict> {
        let plain = self.see(key)?;
        let word = plain.mask.open(plain.stored);
        if self
            .with_rule(plain, now, |rule| {
                Meter::new(rule, word, now.plus(BACK_OFF)).take(cost.saturating_mul(AMPLE), 0)
            })?
            .is_ok()
        {
            sync::spin_for(BACK_OFF.duration());
            now = self.now();
        }
        let mut read_after = None;
        loop {
            // A failed swap leaves the cache line with this core, and reading the clock would lose it.
            // But others may have moved the word on since `now`, so that is not good to refuse on.
            let plain = self.see(key)?;
            match self.attempt_any_kind(plain, now, cost)? {
                Some(Err(_)) if read_after != Some(plain.stored) => {
                    (read_after, now) = (Some(plain.stored), self.now());
                }
                Some(verdict) => return Some(verdict),
                None => {}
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
        for (found, &(key, _)) in found.iter_mut().zip(requests) {
            *found = load(table.guess(key)).ok();
            if found.is_none() {
                table.prefetch_further(key);
            }
        }
        for (found, &(key, _)) in found.iter_mut().zip(requests).filter(|(it, _)| it.is_none()) {
            *found = table.find(key, load);
        }
        // The words come first, so this reading is good to refuse on while they stand.
        let now = self.now();
        for ((verdict, found), &(key, cost)) in verdicts.iter_mut().zip(found).zip(requests) {
            let decided = found.filter(|_| cost > 0).and_then(|(resident, stored)| {
                let plain = self.see(Some(resident)).filter(|plain| plain.stored == stored)?;
                self.attempt_any_kind(plain, now, cost)?
            });
            decided.inspect(|verdict| self.count_for(key, Counted::of(verdict.is_ok(), false)));
            *verdict = decided.unwrap_or_else(|| apart(key, cost));
        }
    }
}

#[inline(always)]
fn load(resident: Resident<'_>) -> Result<(Resident<'_>, Stored), Moved> {
    Cell::of(resident).load().map(|stored| (resident, stored)).ok_or(Moved)
}

/// Makes the compiler lay out what follows elsewhere, so that a spend from a lease takes no jump.
#[cold]
#[inline(always)]
fn out_of_line() {}
