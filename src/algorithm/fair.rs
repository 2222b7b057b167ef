//! Fair shares of one token bucket: how much of it each key must leave for the others.
//!
//! All keys move along one line. A call moves its key forward by its cost over the key's weight. The *frontier*
//! is about the furthest point from which a call has started. A key that is far behind it has had less than the others,
//! and may empty the bucket. The nearer a key is to the frontier, the more it must leave.
//!
//! ```text
//!                   |<---- the key's allowance ---->|
//!   ----------------+-------------------------------+---------------->  the line
//!                   It is rested here.              The frontier is here.
//!   It must leave:  nothing          ...            3/8 of the burst  ...  5/8
//! ```
//!
//! Keys that ask for more than there is keep running into the frontier, so they all move at its speed. That
//! gives them units in proportion to their weights, whatever their costs. They also keep the bucket about half
//! full, and a key that asks for less finds that half ready for it.
//!
//! A key cannot save up more than its *allowance*. That is as far as the frontier has moved of late, which is a
//! share of about one burst. Where that would be less than a few of the key's own calls, it is those few calls.
//!
//! None of this applies while the bucket is nearly full: see [`is_plenty`].

use std::{cmp::Ordering, num::NonZeroU32};

use super::Rule;
use crate::base::{Nanos, Units};

/// A whole burst, at a weight of 1, moves a key by about 2 to this power. That leaves 40 bits above the
/// [`GRAIN`], which is one for each unit of the largest burst. The line wraps after 2^17 bursts.
const BURST_BITS: u32 = 47;
/// A [`Place`] keeps its point only to a multiple of this.
const GRAIN: Distance = 1 << 7;
/// No key gets further ahead of the frontier than these 256 bursts, whatever it is charged.
const MOST_AHEAD: Distance = 1 << (BURST_BITS + 8);
/// A key that is ahead of the frontier must leave more with each doubling of that distance, over so many doublings
/// up to a whole burst.
const DOUBLINGS: u32 = 32;
/// A key's allowance is at least so many of its own calls, and is then rounded up to a power of two. With fewer,
/// a quiet key whose calls come at random would be refused now and then. With more, keys that have just come would
/// go first for longer.
const SAVED_CALLS: Units = 5;
/// A flood of new keys moves the frontier as fast as so many keys would that never stop. Otherwise it
/// would stand still, and a key that had reached it would never pass again.
const KEYS_IN_A_FLOOD: Distance = 512;
/// The frontier moves only by steps of its recent moves over this, or more. Every busy thread reads it, so under a
/// fast rate it must not be written for each call.
const STEPS_OF_THE_FRONTIER: Distance = 256;
/// The frontier's recent moves are counted over the bucket's time to fill, or over this if it is longer.
const SHORTEST_MEMORY: Nanos = Nanos(500_000_000);

/// How large a key's share is, beside those of the others.
pub(crate) type Weight = NonZeroU32;

/// The weight that a user's number stands for. No key may starve, so 0 counts as 1.
#[inline(always)]
pub(crate) fn weight_of(number: u32) -> Weight {
    Weight::new(number).unwrap_or(Weight::MIN)
}

/// Whether a bucket that has so many units `left` after a call is too full for shares to matter. No key has to
/// leave that much, so such a call need not look at its key, and does not move it.
#[inline(always)]
pub(crate) fn is_plenty(left: Units, burst: Units) -> bool {
    left >= burst - burst / 4
}

/// A length on the line.
pub(crate) type Distance = u64;

/// A point on the line. The line wraps, so the later of two points is the one that is less than half a turn ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Point(pub(crate) u64);

impl Point {
    #[inline(always)]
    fn plus(self, distance: Distance) -> Self {
        Self(self.0.wrapping_add(distance))
    }

    #[inline(always)]
    fn minus(self, distance: Distance) -> Self {
        Self(self.0.wrapping_sub(distance))
    }

    /// How far forward it is from `other` to this point. That is nearly a whole turn if `other` is just ahead.
    #[inline(always)]
    pub(crate) fn after(self, other: Self) -> Distance {
        self.0.wrapping_sub(other.0)
    }
}

impl Ord for Point {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        self.after(*other).cast_signed().cmp(&0)
    }
}

impl PartialOrd for Point {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The frontier, as one decision sees it.
#[derive(Clone, Copy)]
pub(crate) struct Frontier {
    at: Point,
    /// How far it has moved of late.
    lately: Distance,
}

impl Frontier {
    /// A frontier that is `at` one point, and was at an `earlier` one about a [memory](Self::memory) ago.
    ///
    /// Where busy keys make large calls, it takes a `long_step` and then stands until each of them has had its call.
    /// A key with small calls must be able to spend that step for as long, however little of it is recent.
    #[inline(always)]
    pub(crate) fn new(at: Point, earlier: Point, long_step: Distance) -> Self {
        let moved = if at > earlier { at.after(earlier) } else { 0 };
        Self { at, lately: moved.max(2 * long_step.min(1 << BURST_BITS)) }
    }

    /// A move of the frontier by this leaves every key rested, unless it was charged above the burst.
    pub(crate) const FRESH_START: Distance = 2 << BURST_BITS;

    /// For how long a move of the frontier counts as recent, at most.
    pub(crate) fn memory(rule: &Rule) -> Nanos {
        rule.window().max(SHORTEST_MEMORY)
    }
}

/// What a cost comes to on the line.
#[derive(Clone, Copy)]
pub(crate) struct Stride {
    length: Distance,
    /// The least allowance of a key that makes such calls.
    allowance: Distance,
}

impl Stride {
    #[inline(always)]
    pub(crate) fn new(cost: Units, weight: Weight, burst: Units) -> Self {
        let shift = BURST_BITS.saturating_sub(Units::BITS - burst.leading_zeros());
        let length_of =
            |units: Units| (units.min(MOST_AHEAD >> shift) << shift) / Distance::from(weight.get());
        let length = length_of(cost).max(1).next_multiple_of(GRAIN);
        // Most costs are small, and so need no second division.
        let is_small = cost.saturating_mul(SAVED_CALLS) <= burst;
        Self { length, allowance: if is_small { length * SAVED_CALLS } else { length_of(burst) } }
    }

    /// How far this call moves the frontier if it is a new key's first.
    pub(crate) fn of_a_flood(self) -> Distance {
        self.length.div_ceil(KEYS_IN_A_FLOOD)
    }
}

/// All that is kept of one key, in 63 bits. Zero stands for a key that is not known.
///
/// ```text
///  62                                              6 5                          0
/// | the key's point, without its 7 lowest bits      | log2 of its own allowance  |
/// ```
///
/// A key is never further ahead of the frontier than that allowance. So one that seems to be has been away for
/// over half a turn of the line, and is rested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place(pub(crate) u64);

/// Where a key is, as seen from the frontier.
#[derive(Clone, Copy)]
enum Offset {
    Unknown,
    Behind(Distance),
    Ahead(Distance),
}

impl Place {
    pub(crate) const UNKNOWN: Self = Self(0);
    const ALLOWANCE_MASK: u64 = GRAIN / 2 - 1;

    /// The point is rounded down, and the allowance up.
    #[inline(always)]
    fn new(point: Point, allowance: Distance) -> Self {
        let log = allowance.max(GRAIN).next_power_of_two().ilog2();
        Self((point.0 / 2) & !Self::ALLOWANCE_MASK | u64::from(log))
    }

    #[inline(always)]
    fn point(self) -> Point {
        Point((self.0 & !Self::ALLOWANCE_MASK) * 2)
    }

    #[inline(always)]
    fn own_allowance(self) -> Distance {
        1 << (self.0 & Self::ALLOWANCE_MASK)
    }

    #[inline(always)]
    fn offset(self, frontier: Frontier) -> Offset {
        let ahead = self.point().after(frontier.at);
        if self == Self::UNKNOWN {
            Offset::Unknown
        } else if ahead <= self.own_allowance() {
            Offset::Ahead(ahead)
        } else {
            Offset::Behind(frontier.at.after(self.point()))
        }
    }

    /// How many units of a `burst` the key must leave in the bucket.
    #[inline(always)]
    pub(crate) fn leaves(self, frontier: Frontier, burst: Units) -> Units {
        // No policy has a larger burst, but `unlimited` has the largest number as its limit.
        let burst = burst.min(1 << BURST_BITS);
        let at_the_frontier = burst * 3 / 8;
        match self.offset(frontier) {
            // In a flood of new keys, this is what is left for those that were there before.
            Offset::Unknown => burst / 32,
            Offset::Behind(behind) => {
                let allowance = self.own_allowance().max(frontier.lately);
                part_of(at_the_frontier, allowance.saturating_sub(behind), allowance)
            }
            // Of the keys that are ahead, the nearest goes first, so the frontier moves in small steps. The scale must
            // be a fixed one. One that followed the frontier's speed would feed back into it, and make it swing.
            Offset::Ahead(ahead) => {
                let doublings =
                    Distance::BITS - (ahead >> (BURST_BITS - DOUBLINGS)).leading_zeros();
                at_the_frontier
                    + burst * Units::from(doublings.min(DOUBLINGS)) / Units::from(4 * DOUBLINGS)
            }
        }
    }

    /// The point from which the key's next call starts. What it has saved beyond its allowance is lost.
    #[inline(always)]
    pub(crate) fn start(self, frontier: Frontier, stride: Stride) -> Point {
        let allowance = self.allowance_with(stride).max(frontier.lately);
        match self.offset(frontier) {
            // With all of it, keys that come and go would get much more than those that stay.
            Offset::Unknown => frontier.at.minus(allowance / 2),
            Offset::Behind(behind) => frontier.at.minus(behind.min(allowance)),
            Offset::Ahead(_) => self.point(),
        }
    }

    /// The key's own allowance once it has made a call of this `stride`. It shrinks only by halves, so that a
    /// key's small calls do not use up what it has saved for its large ones.
    #[inline(always)]
    fn allowance_with(self, stride: Stride) -> Distance {
        stride.allowance.next_power_of_two().max(self.own_allowance() / 2)
    }

    /// What a call comes to. The `frontier` is as it was before that.
    #[inline(always)]
    pub(crate) fn after(self, frontier: Frontier, stride: Stride, charging: Charging) -> Moved {
        let start = self.start(frontier, stride);
        let is_past_the_frontier =
            start > frontier.at.plus(frontier.lately / STEPS_OF_THE_FRONTIER);
        let frontier_to = (charging == Charging::Passed && is_past_the_frontier).then_some(start);
        let frontier_then = frontier_to.unwrap_or(frontier.at);
        let end = start.plus(stride.length).min(frontier_then.plus(MOST_AHEAD));
        let ahead = if end > frontier_then { end.after(frontier_then) } else { 0 };
        Moved { place: Self::new(end, self.allowance_with(stride).max(ahead)), frontier_to }
    }

    /// The key's place once it has given back the cost of a `stride`.
    pub(crate) fn without(self, stride: Stride) -> Self {
        if self == Self::UNKNOWN {
            return self;
        }
        Self::new(self.point().minus(stride.length), self.own_allowance())
    }

    /// How far the key is behind the frontier. It is zero for one that is ahead.
    #[inline]
    pub(crate) fn lag(self, frontier: Frontier) -> Distance {
        match self.offset(frontier) {
            Offset::Unknown => Distance::MAX,
            Offset::Behind(behind) => behind,
            Offset::Ahead(_) => 0,
        }
    }

    /// Whether the key has used over three quarters of its allowance. To forget any other key gives it little, since
    /// a new key starts with half. A key of a flood has made one call, and so is not busy.
    #[inline]
    pub(crate) fn is_busy(self, frontier: Frontier) -> bool {
        self.lag(frontier) < self.own_allowance().max(frontier.lately) / 4
    }
}

/// What a call does to its key and to the frontier.
pub(crate) struct Moved {
    pub(crate) place: Place,
    /// Where the frontier must be moved to, before that place is stored.
    pub(crate) frontier_to: Option<Point>,
}

/// How a cost has come to be charged to a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Charging {
    /// The bucket had room for it. That shows that no key behind it wanted the units, so the frontier follows.
    Passed,
    /// It is recorded whether or not it fits, and the frontier stays.
    Recorded,
}

/// `units` times `part` over `whole`, about. A float is exact enough for that, and divides faster than 128 bits do.
#[inline(always)]
fn part_of(units: Units, part: Distance, whole: Distance) -> Units {
    // All three are below 2^63, and a signed number is converted in one instruction.
    let [units, part, whole] = [units, part, whole].map(|number| number.cast_signed() as f64);
    ((units * part / whole) as i64).cast_unsigned()
}

/// What the other keys of a fair limiter mean for one key's decision.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    /// See [`Place::leaves`].
    pub(crate) leaves: Units,
    /// The cost of another key's waiter, if that comes before this key.
    pub(crate) waiter_ahead: Units,
    /// Whether any key has waiters.
    pub(crate) anybody_waits: bool,
}

impl Standing {
    /// How many units must be left beside a `cost`. A full bucket admits any cost, or it would spill.
    #[inline(always)]
    pub(crate) fn leaves_beside(self, cost: Units, burst: Units) -> Units {
        self.leaves.min(burst.saturating_sub(cost))
    }

    /// The largest cost that the key can take from a bucket that has so many units `in_all`.
    #[inline(always)]
    pub(super) fn available(self, in_all: Units, burst: Units) -> Units {
        match in_all.saturating_sub(self.waiter_ahead) {
            left if left == burst => burst,
            left => left.saturating_sub(self.leaves),
        }
    }
}
