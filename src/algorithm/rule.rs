//! A policy compiled to the few numbers that its algorithm needs.

use super::{
    Kind, Pace,
    bucket::Bucket,
    count::{Count, RETRY},
    first_window::FirstWindow,
    fixed_window::FixedWindow,
    rolling_window::RollingWindow,
    sliding_window::SlidingWindow,
    windows::{HeadStart, Wall, WallReading, Windows},
};
use crate::{
    base::{Nanos, Units},
    policy::{GRAINS, Policy, Scale, slice_of},
};

/// The kind, the limit and the scale come from the policy, and are stored as a
/// [`Packed`](super::Packed). The other fields depend on the time. They start at zero, and the
/// engine fills them in for each decision, with the methods of `edges.rs` and `wall_clock.rs`.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    kind: Kind,
    limit: Units,
    pub(super) scale: Scale,
    /// The latest time that the rule knows of: see [`SlidingWindow::newest`] and [`Wall::present`].
    pub(super) newest: Nanos,
    /// How far a restore has moved the edges of the windows: see [`Rule::move_edges`].
    pub(super) head_start: HeadStart,
    /// The reading of the wall clock that [`Rule::set_wall`] has supplied.
    pub(super) wall: WallReading,
    /// When the present window opened, on the wall clock.
    pub(super) wall_opening: Nanos,
}

impl Rule {
    pub(super) const CLOSED: Self =
        Self::from_parts(Kind::Override, 0, Scale::of_override(Nanos::NEVER, Nanos::ZERO));

    #[inline]
    pub(crate) fn new(policy: &Policy) -> Self {
        Self::from_parts(Kind::of(policy), policy.limit(), policy.scale())
    }

    #[inline(always)]
    pub(super) const fn from_parts(kind: Kind, limit: Units, scale: Scale) -> Self {
        Self {
            kind,
            limit,
            scale,
            newest: Nanos::ZERO,
            head_start: 0,
            wall: WallReading::NONE,
            wall_opening: Nanos::ZERO,
        }
    }

    /// The rule that a key with `start=first` goes by once it has shared a limit, until it is next
    /// idle.
    ///
    /// Nobody knows any more when its window opened. A rolling window holds wherever that was, if
    /// each use counts for a grain longer, as a window with `start=first` may last.
    pub(crate) fn logged(&self) -> Self {
        let scale = Scale { grain: self.scale.grain + 1, ..Scale::rolling(self.period()) };
        Self { kind: Kind::Rolling, scale, ..*self }
    }

    /// Whether this rule was made by [`Rule::logged`].
    pub(crate) fn is_logged_first(&self) -> bool {
        self.kind == Kind::Rolling && self.scale.grain > 0
    }

    #[inline]
    pub(crate) fn limit(&self) -> Units {
        self.limit
    }

    /// This rule with another limit. Call it only for a window, since a bucket's limit is bound up
    /// with its scale.
    pub(super) fn with_limit(self, limit: Units) -> Self {
        Self { limit, ..self }
    }

    /// This token bucket, for a caller that must leave so many `units` in it. It is good only for taking a cost.
    #[inline(always)]
    pub(crate) fn with_less_burst(self, units: Units) -> Self {
        Self { limit: self.limit - units, ..self }
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    /// Whether the two rules give the same answers.
    #[inline]
    pub(crate) fn decides_as(&self, other: &Self) -> bool {
        self.limit == other.limit && self.counts_as(other)
    }

    /// Whether the two rules differ in their limit at most.
    #[inline]
    pub(crate) fn counts_as(&self, other: &Self) -> bool {
        (self.kind, self.scale) == (other.kind, other.scale)
    }

    /// Whether `Policy::check_change` is sure to allow `next`, if neither rule is `unlimited` or
    /// `closed`.
    #[inline]
    pub(crate) fn can_become(&self, next: &Self) -> bool {
        self.kind == next.kind && (self.is_bucket() || self.period() == next.period())
    }

    /// A bucket's rate, as so many units in so many nanoseconds. It is rounded up in its 61st bit.
    #[cfg(feature = "http")]
    pub(crate) fn slope(&self) -> Option<(u128, u128)> {
        self.is_bucket().then(|| self.bucket().rate())
    }

    /// Whether this rule stands for an [`Override`](super::Override), and so records nothing.
    #[inline]
    pub(crate) fn is_override(&self) -> bool {
        self.kind == Kind::Override
    }

    #[inline]
    pub(crate) fn is_bucket(&self) -> bool {
        matches!(self.kind, Kind::Token | Kind::Leaky)
    }

    /// Whether this is the rule of an `InFlight`. A wait that it names is only a suggestion.
    #[inline]
    pub(crate) fn counts_permits(&self) -> bool {
        self.kind == Kind::Count
    }

    /// How much of `wait` is sure to pass. Of a wait for a permit none is, since one may come back at once.
    pub(crate) fn sure_part_of(&self, wait: Nanos) -> Nanos {
        if self.counts_permits() && wait != Nanos::NEVER { Nanos::ZERO } else { wait }
    }

    /// How many permits may be waited for.
    pub(crate) fn max_waiting(&self) -> Units {
        if self.counts_permits() { self.scale.span } else { Units::MAX }
    }

    #[inline(always)]
    pub(crate) fn follows_wall(&self) -> bool {
        self.kind == Kind::Wall
    }

    /// Whether the word can hold a charge for a later time.
    pub(crate) fn can_reserve(&self) -> bool {
        matches!(self.kind, Kind::Token | Kind::Leaky | Kind::Fixed | Kind::Wall)
    }

    /// Whether units that are available now may go all together.
    pub(crate) fn allows_bursts(&self) -> bool {
        !matches!(self.kind, Kind::Leaky | Kind::Override)
    }

    /// Whether units may be spent without a look at the clock, and be charged later. The other
    /// algorithms need the time of each use: to space it, to log it, or to open a window with it.
    pub(crate) fn allows_leases(&self) -> bool {
        matches!(self.kind, Kind::Token | Kind::Fixed | Kind::Sliding | Kind::Wall)
    }

    /// The length of one window. Call it only for a rule that has windows.
    #[inline]
    pub(super) fn period(&self) -> Nanos {
        Nanos(self.scale.span)
    }

    /// How long until anything passes. Call it only for the rule of an override.
    #[inline]
    pub(super) fn opens_in(&self) -> Nanos {
        Nanos(self.scale.factor)
    }

    #[inline]
    pub(super) fn shift(&self) -> u32 {
        self.scale.shift % u64::BITS
    }

    #[inline(always)]
    pub(super) fn count(&self) -> Count {
        Count { limit: self.limit }
    }

    #[inline(always)]
    pub(super) fn bucket(&self) -> Bucket {
        Bucket {
            is_leaky: self.kind == Kind::Leaky,
            limit: self.limit,
            shift: self.shift(),
            slope: self.scale.factor,
            inverse: self.scale.span,
        }
    }

    #[inline(always)]
    pub(super) fn windows(&self) -> Windows {
        let mut windows = self.steps_of(self.period());
        if self.follows_wall() {
            windows.wall =
                Some(Wall { scale: self.scale, present: self.newest, reading: self.wall });
        }
        windows
    }

    /// Time, cut into steps of `period`. That must be the span which the scale's factor divides by.
    #[inline]
    pub(super) fn steps_of(&self, period: Nanos) -> Windows {
        Windows {
            period,
            reciprocal: self.scale.factor,
            shift: self.shift(),
            head_start: self.head_start,
            wall: None,
        }
    }

    #[inline(always)]
    pub(super) fn first(&self) -> FirstWindow {
        let grain = GRAINS[self.scale.grain as usize % GRAINS.len()];
        FirstWindow { limit: self.limit, period: self.period(), grains: self.steps_of(grain) }
    }

    #[inline(always)]
    pub(super) fn rolling(&self) -> RollingWindow {
        let slices = self.steps_of(slice_of(self.period()));
        // The rule of `Rule::logged` has the number of its grain plus one, and any other has zero.
        let period = match self.scale.grain as usize {
            0 => self.period(),
            logged => self.period().plus(GRAINS[(logged - 1) % GRAINS.len()]),
        };
        RollingWindow { limit: self.limit, period, slices }
    }

    #[inline(always)]
    pub(super) fn fixed(&self) -> FixedWindow {
        FixedWindow { limit: self.limit, windows: self.windows() }
    }

    #[inline(always)]
    pub(super) fn sliding(&self) -> SlidingWindow {
        SlidingWindow {
            limit: self.limit,
            windows: self.steps_of(self.period()),
            newest: self.newest,
        }
    }

    /// About how many units the policy yields in `span`, at most its limit.
    pub(crate) fn yield_in(&self, span: Nanos) -> Units {
        if self.is_bucket() {
            return self.bucket().earned_in(span).rounded_down().min(self.limit);
        }
        let window = self.window().max(span);
        (u128::from(self.limit) * u128::from(span.0) / u128::from(window.0)) as Units
    }

    /// The rate that this rule sustains.
    pub(super) fn pace(&self) -> Pace {
        if self.is_bucket() { self.bucket().pace() } else { Pace::of(self.limit, self.window()) }
    }

    /// How long `cost` may have to wait after others have taken all that there is.
    pub(crate) fn earns_in(&self, cost: Units) -> Nanos {
        match self.kind {
            Kind::Token | Kind::Leaky => self.bucket().time_for(cost.min(self.limit)),
            Kind::Fixed | Kind::First | Kind::Wall | Kind::Rolling => self.window(),
            Kind::Sliding => self.window().times(2),
            Kind::Count => RETRY,
            Kind::Override => Nanos::ZERO,
        }
    }

    /// The time in which the policy yields its limit.
    #[inline]
    pub(crate) fn window(&self) -> Nanos {
        match self.kind {
            Kind::Token | Kind::Leaky => self.bucket().time_for(self.limit),
            Kind::Count => Nanos::ZERO,
            _ => self.windows().length(),
        }
    }
}
