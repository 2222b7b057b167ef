//! What a fair limiter keeps for each key: its place, and any pause or waiters.

use std::cmp::Reverse;

use crossbeam_utils::CachePadded;

use super::{
    frontier::FrontierCell,
    next_waiter::{NextWaiter, NextWaiterCell},
    usable_burst::UsableBurst,
};
use crate::{
    algorithm::{Charging, Distance, Frontier, Place, Point, Standing, Stride},
    base::{
        Nanos, Units,
        sync::{AtomicU64, Ordering::Relaxed},
    },
    table::{KeyHash, Shape, Value, Values, Worth},
};

pub(crate) struct Shares {
    /// The [`Place`] of each key. A key keeps its slot until the table is full, since only the table can tell a
    /// flood of new keys from many old ones.
    places: Values,
    /// Admissions may write it, so it must not share a cache line with what every decision reads.
    pub(super) frontier: CachePadded<FrontierCell>,
    pub(super) usable_burst: UsableBurst,
    /// When the pause of each key ends.
    pauses: Values,
    /// No pause ends later than this, so afterwards no decision need look. Relaxed: `pauses` has its own ordering, and
    /// a decision that finds this too low has come before that pause.
    last_pause_ends: AtomicU64,
    /// The sum of the costs that wait, for each key.
    queued: Values,
    pub(super) next_waiter: NextWaiterCell,
    max_keys: usize,
}

/// What has become of the table when a key was charged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Charged {
    AllKept,
    /// The key is new, and has got the slot of a busy one.
    OneForgotten,
}

impl Shares {
    /// `None` means that there is no memory.
    pub(crate) fn new(shape: Shape, max_keys: usize) -> Option<Self> {
        // Most limiters have few keys with a pause or with waiters.
        let small = Shape { first_blocks: 1, ..shape };
        Some(Self {
            places: Values::new(shape)?,
            frontier: CachePadded::default(),
            usable_burst: UsableBurst::whole(),
            pauses: Values::new(small)?,
            last_pause_ends: AtomicU64::new(0),
            queued: Values::new(small)?,
            next_waiter: NextWaiterCell::default(),
            max_keys,
        })
    }

    /// The place of `key`, and the frontier. They must be loaded in that order.
    #[inline(always)]
    pub(crate) fn place_of(&self, key: KeyHash) -> (Place, Frontier) {
        let place = Place(self.places.get(key));
        (place, self.frontier.load())
    }

    /// The standing of `key` in a total with that `burst`, if nobody waits.
    #[inline(always)]
    pub(in crate::engine) fn standing(&self, key: KeyHash, burst: Units) -> Standing {
        let (place, frontier) = self.place_of(key);
        Standing {
            leaves: place.leaves(frontier, self.usable_burst.of(burst)),
            ..Standing::default()
        }
    }

    /// The point from which the next call of `key` would start.
    pub(in crate::engine) fn start_of(&self, key: KeyHash, stride: Stride) -> Point {
        let (place, frontier) = self.place_of(key);
        place.start(frontier, stride)
    }

    /// Moves `key` forward, for a cost that the total has just been charged.
    #[inline(always)]
    pub(super) fn charge(&self, key: KeyHash, stride: Stride, charging: Charging) -> Charged {
        let step = |place: Value| {
            let moved = Place(place).after(self.frontier.load(), stride, charging);
            if let Some(point) = moved.frontier_to {
                // If the swap then fails, the key has moved on, and its next start is later still.
                self.frontier.move_to(point);
            }
            moved.place.0
        };
        let update = self.places.update_by(key, step, |place| self.worth_of(Place(place)));
        if Place(update.old) == Place::UNKNOWN {
            self.frontier.move_by(stride.of_a_flood());
        }
        if matches!(update.evicted, Worth::Much(_)) {
            Charged::OneForgotten
        } else {
            Charged::AllKept
        }
    }

    /// A full table forgets the key that is furthest behind. So a flood frees no key that has had a lot.
    #[inline]
    fn worth_of(&self, place: Place) -> Worth<Reverse<Distance>> {
        let frontier = self.frontier.load();
        if place == Place::UNKNOWN {
            Worth::Nothing
        } else if place.is_busy(frontier) {
            Worth::Much(Reverse(place.lag(frontier)))
        } else {
            Worth::Little(Reverse(place.lag(frontier)))
        }
    }

    /// Moves `key` back, for a cost that it has given back.
    pub(super) fn give_back(&self, key: KeyHash, stride: Stride) {
        self.places.update(key, |place| Place(place).without(stride).0);
    }

    /// Forgets what `key` has used, and ends its pause.
    pub(super) fn reset(&self, key: KeyHash) {
        self.places.update(key, |_| Place::UNKNOWN.0);
        self.pauses.update(key, |_| 0);
    }

    /// When the pause of `key` ends. That is no later than `now` if it has none.
    #[inline(always)]
    pub(in crate::engine) fn paused_until(&self, key: KeyHash, now: Nanos) -> Nanos {
        let may_be_paused = now.0 < self.last_pause_ends.load(Relaxed);
        if may_be_paused { self.look_up_pause(key) } else { Nanos::ZERO }
    }

    #[inline(never)]
    fn look_up_pause(&self, key: KeyHash) -> Nanos {
        Nanos(self.pauses.get(key))
    }

    /// Pauses `key`, unless it is paused for longer. A full table forgets the pause that ends first.
    pub(super) fn pause(&self, key: KeyHash, until: Nanos, now: Nanos) {
        self.last_pause_ends.fetch_max(until.0, Relaxed);
        let worth = |end: Value| if Nanos(end) <= now { Worth::Nothing } else { Worth::Much(end) };
        self.pauses.update_by(key, |end| end.max(until.0), worth);
    }

    pub(super) fn queued(&self, key: KeyHash) -> Units {
        self.queued.get(key)
    }

    pub(super) fn set_queued(&self, key: KeyHash, units: Units) {
        self.queued.update(key, |_| units.min(Values::MAX));
    }

    pub(crate) fn set_next_waiter(&self, next: Option<NextWaiter>) {
        self.next_waiter.store(next);
    }

    /// How many keys are busy, judging by about `sample` slots, and how many there is room for.
    pub(in crate::engine) fn fill(&self, sample: usize) -> (usize, usize) {
        let is_busy = |place| Place(place).is_busy(self.frontier.load());
        (self.places.estimate(sample, is_busy), self.max_keys)
    }
}
