//! Where keys without a slot keep their use and their pauses. It is the same for every policy.
//!
//! A key's hash chooses a *place*. Four places have a pair of words, and each word is a [`Tally`] for
//! some of those four. The tallies of a place add up to at least what each of its keys has used, so
//! sharing frees nobody. That stays so because a word only grows until its time has passed, a key that
//! loses a slot is covered here first, and a key that gets one starts from here.
//!
//! The two words take turns. New use goes to the one that ends later, until the other has ended and
//! starts anew. So a place counts the use of this period and the last, and forgets it however busy it is.
//!
//! A key is charged here, and gets a slot, only under the lock of its block. Keys of other blocks may
//! change the same words meanwhile, but only by making them larger.

use super::shared_word::{PLACES_A_PAIR, SharedPlace, SharedWord, overlapping, places_in};

use crate::{
    algorithm::{Kind, Rule, SharedUse, Tally},
    base::{
        Nanos,
        sync::{
            self, AtomicU64, OnceLock,
            Ordering::{AcqRel, Acquire, Relaxed},
        },
    },
    table::{self, KeyHash},
};

/// For each of `max_keys`, there are so many words for use, and as many for pauses.
const WORDS_A_KEY: usize = 4;

/// How well a word suits a new charge. The best comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Choice {
    /// The word has use from the same window as the charge.
    SameWindow,
    /// The word's tally has ended, so it can start anew.
    Ended,
    /// The word has other use, to which the charge would be added.
    InUse,
    /// The word would hold the key up for what the keys of other places have used.
    SpentByOthers,
}

/// What it would cost to add a charge to one word. The fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Harm {
    choice: Choice,
    /// How much later or sooner than the charge the word ends.
    distance: u64,
    is_new_to_the_place: bool,
}

/// The words that hold the use and the pauses of keys without a slot. Nothing is allocated until
/// the first key needs it.
pub(crate) struct SharedWords {
    /// How many words each of the two lists should have. It is even.
    pub(crate) wanted: usize,
    tallies: OnceLock<Box<[AtomicU64]>>,
    /// When the longest pause of some keys ends. Relaxed: the lock of a key's block orders its own pause.
    pauses: OnceLock<Box<[AtomicU64]>>,
    /// The latest tick in which a tally was written. A word is overwritten once it has ended, so time must
    /// not go back before this. Relaxed: it is raised before the word is swapped, and loaded after it is.
    latest: AtomicU64,
}

impl SharedWords {
    pub(super) fn new(max_keys: usize) -> Self {
        Self {
            wanted: max_keys.saturating_mul(WORDS_A_KEY),
            tallies: OnceLock::new(),
            pauses: OnceLock::new(),
            latest: AtomicU64::new(0),
        }
    }

    /// The words of `list`, which are allocated now if they are not there yet. If memory is short,
    /// there are fewer, and more keys share each.
    #[inline(always)]
    fn allocated<'a>(&self, list: &'a OnceLock<Box<[AtomicU64]>>) -> &'a [AtomicU64] {
        list.get_or_init(|| {
            let halved = |len: &usize| (*len >= 4).then_some(len / 4 * 2);
            let words = std::iter::successors(Some(self.wanted), halved).find_map(sync::zeroed);
            let mut words = words.unwrap_or_else(|| [0, 0].map(AtomicU64::new).into());
            table::use_huge_pages(&mut words);
            words
        })
    }

    /// How many places there are for use, or will be.
    pub(crate) fn places(&self) -> u64 {
        self.tallies.get().map_or(self.wanted / 2 * PLACES_A_PAIR, |it| places_in(it)) as u64
    }

    /// Starts to fetch the words of `key`, if there are any. It is a load, because a processor may ignore
    /// a hint for a page that it has not used lately.
    #[inline(always)]
    pub(super) fn prefetch(&self, key: KeyHash) {
        if let Some(words) = self.tallies.get() {
            std::hint::black_box(SharedPlace::of(words, key).pair[0].load(Relaxed));
        }
    }

    /// What `key` may have used. Read the clock afterwards, and go by no earlier time than [`SharedWords::latest`].
    #[inline(always)]
    pub(super) fn use_of(&self, key: KeyHash) -> SharedUse {
        self.tallies
            .get()
            .map_or_else(SharedUse::default, |words| SharedPlace::of(words, key).read())
    }

    #[inline(always)]
    pub(super) fn latest(&self) -> Nanos {
        Nanos(self.latest.load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn paused_until(&self, key: KeyHash) -> Nanos {
        self.pauses.get().map_or(Nanos::ZERO, |it| Nanos(it[key.among(it.len())].load(Relaxed)))
    }

    pub(super) fn pause(&self, key: KeyHash, until: Nanos) {
        let pauses = self.allocated(&self.pauses);
        pauses[key.among(pauses.len())].fetch_max(until.0, Relaxed);
    }

    /// Adds a `charge` to the use of `key`, which goes by `rule`.
    #[inline(always)]
    pub(super) fn add(&self, key: KeyHash, charge: Tally, rule: &Rule, now: Nanos) {
        let place = SharedPlace::of(self.allocated(&self.tallies), key);
        // Such use lasts into the next window. Spread over both words, it would leave none for that.
        let outlasts_its_window = matches!(rule.kind(), Kind::Sliding | Kind::Wall);
        let harm = |word: SharedWord| {
            let distance = word.distance_to(charge);
            let choice = if word.has_ended(now) {
                Choice::Ended
            } else if !word.is_for(place) && word.tally().units > rule.limit() / 2 {
                Choice::SpentByOthers
            } else if outlasts_its_window && distance <= rule.window().0 / 64 {
                Choice::SameWindow
            } else {
                Choice::InUse
            };
            Harm { choice, distance, is_new_to_the_place: !word.is_for(place) }
        };
        let [first, second] = place.load().map(harm);
        self.update(&place.pair[usize::from(second < first)], now, |word| {
            let has_earlier_use = word.is_for(place) && !word.has_ended(now);
            let earlier = if has_earlier_use { word.tally().units } else { 0 };
            let units = earlier.saturating_add(charge.units);
            word.covering(Tally { units, ..charge }, place, now)
        });
    }

    /// Makes the use of `key` no less than `all`, which includes whatever it has added here.
    pub(super) fn cover(&self, key: KeyHash, all: SharedUse, now: Nanos) {
        if all.units_at(now) > 0 {
            self.cover_place(SharedPlace::of(self.allocated(&self.tallies), key), all, now);
        }
    }

    /// Makes the use of `place` no less than the two tallies. Each goes to a word of its own, so
    /// that they still add up.
    fn cover_place(&self, place: SharedPlace<'_>, SharedUse(mut tallies): SharedUse, now: Nanos) {
        let counts = |tally: &Tally| tally.units > 0 && tally.until > now;
        // Each word gets a rank for a tally, and a distance that breaks ties. The best is a word that
        // has the tally already, and the next is one that would otherwise count it twice.
        let harm = |word: SharedWord, tally: Tally| -> (u32, u64) {
            let is_same = SharedWord::new(tally, word.places()) == word;
            match word.covering(tally, place, now) {
                covering if !counts(&tally) || is_same || covering == word => (0, 0),
                _ if word.has_ended(now) => (2, 0),
                _ if word.is_for(place) => (1, word.distance_to(tally)),
                _ => (3, word.distance_to(tally)),
            }
        };
        let [first, second] = place.load();
        let in_all = |one, other| {
            let (first_rank, first_distance) = harm(first, one);
            let (second_rank, second_distance) = harm(second, other);
            (first_rank + second_rank, first_distance.saturating_add(second_distance))
        };
        if in_all(tallies[1], tallies[0]) < in_all(tallies[0], tallies[1]) {
            tallies.reverse();
        }
        for (atomic, tally) in place.pair.iter().zip(tallies).filter(|(_, it)| counts(it)) {
            self.update(atomic, now, |word| word.covering(tally, place, now));
        }
    }

    #[inline(always)]
    fn update(&self, atomic: &AtomicU64, now: Nanos, next: impl Fn(SharedWord) -> SharedWord) {
        let tick = now.0 / SharedWord::TICK * SharedWord::TICK;
        if tick > self.latest.load(Relaxed) {
            self.latest.fetch_max(tick, Relaxed);
        }
        // Release publishes the latest tick to whoever finds that an ended word has been overwritten.
        _ = atomic.fetch_update(AcqRel, Acquire, |word| Some(next(SharedWord(word)).0));
    }

    /// Visits each place that has use at `now`, with its number.
    pub(crate) fn visit_use(&self, now: Nanos, mut visit: impl FnMut(u64, SharedUse)) {
        let Some(words) = self.tallies.get() else { return };
        for number in 0..places_in(words) {
            let shared = SharedPlace::numbered(words, number).read();
            if shared.units_at(now) > 0 {
                visit(number as u64, shared);
            }
        }
    }

    /// Visits each word whose pause has not ended at `now`, with its number. It returns how many there are.
    pub(crate) fn visit_pauses(&self, now: Nanos, mut visit: impl FnMut(u64, Nanos)) -> u64 {
        let Some(pauses) = self.pauses.get() else { return 0 };
        for (number, pause) in (0..).zip(pauses.iter()) {
            let until = Nanos(pause.load(Relaxed));
            if until > now {
                visit(number, until);
            }
        }
        pauses.len() as u64
    }

    /// Covers the keys that had place `number` in a table with so many `places` and the same hashes.
    pub(crate) fn restore(
        &self,
        (number, places): (u64, u64),
        shared: SharedUse,
        paused_until: Nanos,
        now: Nanos,
    ) {
        if shared.units_at(now) > 0 {
            let words = self.allocated(&self.tallies);
            for own in overlapping(number, places, places_in(words)) {
                self.cover_place(SharedPlace::numbered(words, own), shared, now);
            }
        }
        if paused_until > now {
            let pauses = self.allocated(&self.pauses);
            for own in overlapping(number, places, pauses.len()) {
                pauses[own].fetch_max(paused_until.0, Relaxed);
            }
        }
    }
}
