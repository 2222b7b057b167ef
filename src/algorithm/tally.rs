//! What is known of a key that has no slot, in terms that mean the same under every policy.

use super::{Kind, Rule};
use crate::base::{Nanos, Units};

/// A calendar's tally outlasts a step back of the wall clock by this, or by a 64th of a shorter window.
const LONGEST_STEP: Nanos = Nanos(900 * 1_000_000_000);

/// How long a calendar's tally outlasts a window of this `length`. A tally goes by the limiter's clock, and
/// the wall clock may step back, or drift by 1 in 4,096.
#[inline(always)]
pub(super) fn margin_of(length: Nanos) -> Nanos {
    Nanos(length.0 / 64).min(LONGEST_STEP).plus(Nanos(length.0 / 4_096))
}

/// A bound on some use: it is so many units at most, and none of them counts from `until` on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) units: Units,
    pub(crate) until: Nanos,
}

impl Tally {
    /// A shared word rounds the end of its tally up to a multiple of this span.
    pub(crate) const TICK: Nanos = Nanos(1_000_000);
}

/// All that a key may have used. The default is nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct SharedUse(pub(crate) [Tally; 2]);

impl SharedUse {
    /// This use, less any that is from a fixed window of `rule` which has closed by `now`. Its tally outlasts
    /// that window a little, and a key that inherited it would owe it for all of the next one.
    #[inline(always)]
    pub(crate) fn still_counted_by(self, rule: &Rule, now: Nanos) -> Self {
        if !matches!(rule.kind(), Kind::Fixed | Kind::Wall) || self.until() <= now {
            return self;
        }
        let length = rule.window();
        // The margin counts twice, since the last month may have been longer, and the wall clock
        // may have drifted.
        let margin = if rule.follows_wall() { margin_of(length).times(2) } else { Nanos::ZERO };
        let lingers_for = margin.plus(Tally::TICK).min(Nanos(length.0 / 2));
        let closed_by = rule.window_end(now).plus(lingers_for).since(length);
        Self(self.0.map(|tally| if tally.until < closed_by { Tally::default() } else { tally }))
    }

    /// The units that count at `time`.
    #[inline(always)]
    pub(crate) fn units_at(&self, time: Nanos) -> Units {
        let counting = |tally: Tally| if tally.until > time { tally.units } else { 0 };
        counting(self.0[0]).saturating_add(counting(self.0[1]))
    }

    /// Whether this use counts as much as `tally`, for as long.
    pub(crate) fn covers(&self, tally: Tally) -> bool {
        self.units_at(tally.until.since(Nanos(1))) >= tally.units
    }

    /// When the last of this use stops counting.
    #[inline(always)]
    pub(crate) fn until(&self) -> Nanos {
        self.0[0].until.max(self.0[1].until)
    }

    /// The first time from `since` on at which no more than `most` units count.
    #[inline(always)]
    pub(super) fn falls_to(&self, most: Units, since: Nanos) -> Nanos {
        let sooner = self.0[0].until.min(self.0[1].until);
        if self.units_at(since) <= most {
            since
        } else if self.units_at(sooner) <= most {
            sooner
        } else {
            self.until()
        }
    }

    /// The first time from `since` on at which `rule` has room for `cost`, or for all of its limit.
    #[inline(always)]
    pub(crate) fn fits_at(&self, rule: &Rule, cost: Units, since: Nanos) -> Nanos {
        let most = if rule.kind() == Kind::Leaky { 0 } else { rule.limit().saturating_sub(cost) };
        self.falls_to(most, since)
    }
}
