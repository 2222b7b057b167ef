//! A policy compiled to the few numbers that its algorithm needs.

use super::{
    Pace, State,
    bucket::Bucket,
    count::{Count, RETRY},
    first_window::FirstWindow,
    fixed_window::FixedWindow,
    rolling_window::RollingWindow,
    sliding_window::SlidingWindow,
    windows::{HeadStart, MovedEdges, Wall, WallReading, Windows},
};
use crate::{
    base::{Nanos, Units, Word},
    policy::{
        Algorithm, Calendar, Edges, GRAINS, Policy, SLOPE_BITS, Scale, ShortRate, Window,
        WindowStart, slice_of,
    },
};

/// Which algorithm a rule runs. It is so wide that a [`Rule`] has no padding.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum Kind {
    Token,
    Leaky,
    Fixed,
    Sliding,
    /// A fixed window with `start=first`.
    First,
    /// A fixed window on the wall clock.
    Wall,
    Rolling,
    /// Permits that are out.
    Count,
    /// `unlimited` or `closed`, which record nothing.
    Switch,
}

impl Kind {
    /// The inverse of `kind as u64`. A table would put a load before every decision's jump.
    #[inline(always)]
    fn from_code(code: u64) -> Self {
        match code {
            0 => Self::Token,
            1 => Self::Leaky,
            2 => Self::Fixed,
            3 => Self::Sliding,
            4 => Self::First,
            5 => Self::Wall,
            6 => Self::Rolling,
            7 => Self::Count,
            8.. => Self::Switch,
        }
    }

    #[inline]
    fn of(policy: &Policy) -> Self {
        match (policy.algorithm(), policy.edges().start) {
            (Algorithm::TokenBucket, _) => Self::Token,
            (Algorithm::LeakyBucket, _) => Self::Leaky,
            (Algorithm::FixedWindow, WindowStart::Creation) => Self::Fixed,
            (Algorithm::FixedWindow, WindowStart::First) => Self::First,
            (Algorithm::FixedWindow, WindowStart::Utc | WindowStart::Date(_)) => Self::Wall,
            (Algorithm::SlidingWindow, _) => Self::Sliding,
            (Algorithm::RollingWindow, _) => Self::Rolling,
            (Algorithm::InFlight, _) => Self::Count,
            (Algorithm::Unlimited | Algorithm::Closed, _) => Self::Switch,
        }
    }
}

/// A policy as it lies in atomics. The factor and the span are those of its [`Scale`].
///
/// From its lowest bit, the head has 4 bits of kind and 2 of switch, then a byte each for the shift
/// and the grain, and 40 bits of limit. A switch keeps the numbers of the limit before it, because
/// they give the recorded use its meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Packed {
    pub(crate) head: u64,
    pub(crate) factor: u64,
    pub(crate) span: u64,
}

impl Packed {
    /// No policy packs to this.
    pub(crate) const NONE: Self = Self { head: 0, factor: 0, span: 0 };
    const KIND: u64 = 0b1111;
    const UNLIMITED: u64 = 1 << 4;
    const CLOSED: u64 = 1 << 5;
    const SWITCH: u64 = Self::UNLIMITED | Self::CLOSED;

    #[inline]
    pub(crate) fn of(policy: &Policy) -> Self {
        let switch = |bit| Self { head: Kind::Switch as u64 | bit, ..Self::NONE };
        match Rule::new(policy) {
            rule if !rule.is_switch() => rule.pack(),
            rule => switch(if rule.limit == 0 { Self::CLOSED } else { Self::UNLIMITED }),
        }
    }

    #[inline(always)]
    pub(crate) fn is_none(self) -> bool {
        self.head == 0
    }

    /// What is stored once `next` has replaced this.
    pub(crate) fn followed_by(self, next: Self) -> Self {
        match next.switch_bits() {
            0 => next,
            switch => Self { head: self.head & !Self::SWITCH | switch, ..self },
        }
    }

    /// Zero if there is no switch.
    #[inline]
    pub(crate) fn switch_bits(self) -> u64 {
        self.head & Self::SWITCH
    }

    #[inline(always)]
    pub(crate) fn is_unlimited(self) -> bool {
        self.switch_bits() == Self::UNLIMITED
    }

    /// See [`State::switch`](super::State::switch).
    #[inline]
    pub(crate) fn switch(bits: u64) -> Option<Nanos> {
        (bits != 0).then_some(if bits == Self::CLOSED { Nanos::NEVER } else { Nanos::ZERO })
    }

    #[inline(always)]
    pub(crate) fn kind_in_force(self) -> Kind {
        Kind::from_code(self.head & (Self::KIND | Self::SWITCH))
    }

    /// Whether this is a rule of that `kind`, with no switch over it.
    #[inline(always)]
    pub(crate) fn is_in_force(self, kind: Kind) -> bool {
        self.head & (Self::KIND | Self::SWITCH) == kind as u64
    }

    /// The rule that records use, also while a switch is in force.
    #[inline(always)]
    pub(crate) fn rule(self) -> Rule {
        self.rule_of(Kind::from_code(self.head & Self::KIND))
    }

    /// The same for a caller that knows the `kind`. As a constant, it removes every dispatch.
    #[inline(always)]
    pub(crate) fn rule_of(self, kind: Kind) -> Rule {
        let Self { head, factor, span } = self;
        let scale = Scale {
            shift: (head >> 8) as u32 % 256,
            grain: (head >> 16) as u32 % 256,
            factor,
            span,
        };
        Rule::from_parts(kind, head >> 24, scale)
    }

    /// The inverse of [`Packed::of`], given the rate as the policy spelled it.
    pub(crate) fn policy(self, rate: ShortRate) -> Policy {
        let rule = self.rule();
        let from = |start| (Algorithm::FixedWindow, Edges::from(start));
        let (algorithm, edges) = match rule.kind {
            Kind::Token => (Algorithm::TokenBucket, Edges::DEFAULT),
            Kind::Leaky => (Algorithm::LeakyBucket, Edges::DEFAULT),
            Kind::Fixed => from(WindowStart::Creation),
            Kind::Sliding => (Algorithm::SlidingWindow, Edges::DEFAULT),
            Kind::First => from(WindowStart::First),
            Kind::Wall => (Algorithm::FixedWindow, rule.scale.wall_edges()),
            Kind::Rolling => (Algorithm::RollingWindow, Edges::DEFAULT),
            Kind::Count => (Algorithm::InFlight, Edges::DEFAULT),
            Kind::Switch if self.switch_bits() == Self::CLOSED => return Policy::closed(),
            Kind::Switch => return Policy::unlimited(),
        };
        Policy::from_parts(algorithm, rate, rule.limit, edges, rule.scale)
    }
}

impl State {
    /// A key's own policy. A bucket's slope is so fine that it gives the count back, up to 17 digits.
    pub(crate) fn own_policy(&self) -> Option<Policy> {
        let (own, rule) = (self.extras.own, &self.rule);
        let count = |period: Nanos| match rule.is_bucket() {
            true => {
                (u128::from(rule.scale.factor) * u128::from(period.0))
                    >> (rule.shift() + SLOPE_BITS - 40)
            }
            false => u128::from(rule.limit) << 40,
        };
        (!own.is_none()).then(|| own.policy(self.extras.own_period.rate(count)))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Rule {
    kind: Kind,
    limit: Units,
    scale: Scale,
    /// Not packed: `SlidingWindow::newest`, or `Wall::present`.
    newest: Nanos,
    /// Not packed: see [`Rule::move_edges`].
    head_start: HeadStart,
    /// Not packed: `Wall::reading`.
    wall: WallReading,
    /// Not packed: when the present window opened, on the wall clock.
    wall_opening: Nanos,
}

impl Rule {
    pub(super) const CLOSED: Self =
        Self::from_parts(Kind::Switch, 0, Scale::switch(Nanos::NEVER, Nanos::ZERO));

    #[inline]
    pub(crate) fn new(policy: &Policy) -> Self {
        Self::from_parts(Kind::of(policy), policy.limit(), policy.scale())
    }

    #[inline(always)]
    const fn from_parts(kind: Kind, limit: Units, scale: Scale) -> Self {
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

    /// It must be a limit's.
    #[inline]
    pub(super) fn pack(&self) -> Packed {
        let Scale { shift, grain, factor, span } = self.scale;
        let low = grain << 16 | shift << 8 | self.kind as u32;
        Packed { head: self.limit << 24 | u64::from(low), factor, span }
    }

    /// What decides in place of this rule, under a [`State::switch`](super::State::switch).
    pub(super) fn switched(&self, opens_in: Nanos) -> Self {
        let (limit, window) = match opens_in {
            Nanos::ZERO => (Units::MAX, Nanos::ZERO),
            Nanos::NEVER => (0, Nanos::ZERO),
            _ => (self.limit, self.window()),
        };
        Self::from_parts(Kind::Switch, limit, Scale::switch(opens_in, window))
    }

    /// Says that a word was written at `time`. A sliding window needs to know of the latest.
    #[inline(always)]
    pub(crate) fn written_at(&mut self, time: Nanos) {
        if self.kind == Kind::Sliding {
            let windows = self.windows();
            if windows.age_at(time) >= self.newest.plus(self.period()) {
                self.newest = Nanos(windows.index(time) * self.period().0);
            }
        }
    }

    /// Whether it cuts the limiter's own time into windows, or into the ticks of one.
    #[inline(always)]
    pub(crate) fn has_own_edges(&self) -> bool {
        matches!(self.kind, Kind::Fixed | Kind::Sliding | Kind::First | Kind::Rolling)
    }

    /// Moves those edges. That is how a restored limiter gets the edges of the one that it continues.
    #[inline(always)]
    pub(crate) fn move_edges(&mut self, moved: MovedEdges) {
        let steps = match self.kind {
            Kind::First => self.first().grains,
            Kind::Rolling => self.rolling().slices,
            _ => self.steps_of(self.period()),
        };
        self.head_start = steps.head_start_for(moved);
    }

    /// What a key with `start=first` goes by once it has shared a limit, until it is next idle.
    ///
    /// Nobody knows any more when its window opened. A rolling window holds wherever that was, if each use
    /// counts for a grain longer, as a window with `start=first` may last.
    pub(crate) fn logged(&self) -> Self {
        let scale = Scale { grain: self.scale.grain + 1, ..Scale::rolling(self.period()) };
        Self { kind: Kind::Rolling, scale, ..*self }
    }

    /// Whether it is such a rule.
    pub(crate) fn is_logged_first(&self) -> bool {
        self.kind == Kind::Rolling && self.scale.grain > 0
    }

    /// The start of the window that holds `time`. This rule must be a window's.
    #[inline(always)]
    pub(crate) fn window_start(&self, time: Nanos) -> Nanos {
        self.windows().start(self.windows().index(time))
    }

    /// The end of that window.
    #[inline(always)]
    pub(super) fn window_end(&self, time: Nanos) -> Nanos {
        self.windows().start(self.windows().index(time) + 1)
    }

    /// Supplies the wall clock, which read `wall` at `now`. `newest` is the latest
    /// [`Rule::wall_opening`] under which any word was written. After a step back over one edge, that
    /// window stays the present one until it has ended.
    #[inline(always)]
    pub(crate) fn set_wall(&mut self, now: Nanos, wall: Nanos, newest: Nanos) {
        self.newest = wall;
        if newest > wall && !self.is_wrong_date(newest) {
            self.newest = newest;
        }
        let window = Window::holding(self.newest, self.scale);
        self.wall_opening = window.opening;
        self.wall = WallReading {
            offset: wall.0 as i64 - now.0 as i64,
            index: window.index,
            closes_at: Nanos(now.0 + (window.closing.0 - wall.0)),
        };
    }

    /// Whether `wall` lies beyond the next window, so that the clock which read it was wrong.
    #[inline(always)]
    pub(crate) fn is_wrong_date(&self, wall: Nanos) -> bool {
        #[cold]
        fn is_beyond_the_next(scale: Scale, wall: Nanos, present: Nanos) -> bool {
            let calendar = Calendar::of(scale);
            calendar.holding(wall) > calendar.holding(present) + 1
        }
        wall > self.newest && is_beyond_the_next(self.scale, wall, self.newest)
    }

    /// When the present window opened, on the wall clock.
    #[inline(always)]
    pub(crate) fn wall_opening(&self) -> Nanos {
        self.wall_opening
    }

    /// Whether `word` may have been written on a wrong date.
    #[inline(always)]
    pub(crate) fn doubts(&self, word: Word, now: Nanos) -> bool {
        self.follows_wall() && self.fixed().may_be_far_ahead(word, now)
    }

    /// What a correction needs to find a charge that was made at `at`, under this rule.
    pub(crate) fn stamp(&self, at: Nanos) -> Nanos {
        if self.follows_wall() { self.newest } else { at }
    }

    #[inline]
    pub(crate) fn limit(&self) -> Units {
        self.limit
    }

    /// It must be a window's.
    pub(super) fn with_limit(self, limit: Units) -> Self {
        Self { limit, ..self }
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    #[inline]
    pub(crate) fn decides_as(&self, other: &Self) -> bool {
        self.limit == other.limit && self.counts_as(other)
    }

    /// Whether the two differ in their limit at most.
    #[inline]
    pub(crate) fn counts_as(&self, other: &Self) -> bool {
        (self.kind, self.scale) == (other.kind, other.scale)
    }

    /// Whether `Policy::check_change` is sure to allow `next`, if both are limits.
    #[inline]
    pub(crate) fn can_become(&self, next: &Self) -> bool {
        self.kind == next.kind && (self.is_bucket() || self.period() == next.period())
    }

    /// A bucket's rate, as so many units in so many nanoseconds. It is rounded up in its 61st bit.
    #[cfg(feature = "http")]
    pub(crate) fn slope(&self) -> Option<(u128, u128)> {
        self.is_bucket().then(|| self.bucket().rate())
    }

    #[inline]
    pub(crate) fn is_switch(&self) -> bool {
        self.kind == Kind::Switch
    }

    #[inline]
    pub(crate) fn is_bucket(&self) -> bool {
        matches!(self.kind, Kind::Token | Kind::Leaky)
    }

    /// Whether a wait that it names is only a suggestion.
    #[inline]
    pub(crate) fn counts_permits(&self) -> bool {
        self.kind == Kind::Count
    }

    /// The least that a `wait` which it has named can be.
    pub(crate) fn least_of(&self, wait: Nanos) -> Nanos {
        if self.counts_permits() && wait != Nanos::NEVER { Nanos::ZERO } else { wait }
    }

    /// How many permits may be waited for.
    pub(crate) fn max_waiting(&self) -> Units {
        if self.counts_permits() { self.scale.span } else { Units::MAX }
    }

    #[inline(always)]
    pub(super) fn count(&self) -> Count {
        Count { limit: self.limit }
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
        !matches!(self.kind, Kind::Leaky | Kind::Switch)
    }

    /// Whether units may be spent without a look at the clock, and be charged later. The others
    /// need the time of each use: to space it, to log it, or to open a window with it.
    pub(crate) fn allows_leases(&self) -> bool {
        matches!(self.kind, Kind::Token | Kind::Fixed | Kind::Sliding | Kind::Wall)
    }

    /// A window's.
    #[inline]
    fn period(&self) -> Nanos {
        Nanos(self.scale.span)
    }

    /// A switch's.
    #[inline]
    pub(super) fn opens_in(&self) -> Nanos {
        Nanos(self.scale.factor)
    }

    #[inline]
    fn shift(&self) -> u32 {
        self.scale.shift % u64::BITS
    }

    #[inline(always)]
    pub(super) fn bucket(&self) -> Bucket {
        let (is_leaky, Scale { factor, span, .. }) = (self.kind == Kind::Leaky, self.scale);
        Bucket { is_leaky, limit: self.limit, shift: self.shift(), slope: factor, inverse: span }
    }

    #[inline(always)]
    fn windows(&self) -> Windows {
        let mut windows = self.steps_of(self.period());
        if self.follows_wall() {
            windows.wall =
                Some(Wall { scale: self.scale, present: self.newest, reading: self.wall });
        }
        windows
    }

    /// `period` is what the factor divides by.
    #[inline]
    fn steps_of(&self, period: Nanos) -> Windows {
        let (reciprocal, shift) = (self.scale.factor, self.shift());
        Windows { period, reciprocal, shift, head_start: self.head_start, wall: None }
    }

    #[inline(always)]
    pub(super) fn first(&self) -> FirstWindow {
        let grain = GRAINS[self.scale.grain as usize % GRAINS.len()];
        FirstWindow { limit: self.limit, period: self.period(), grains: self.steps_of(grain) }
    }

    #[inline(always)]
    pub(super) fn rolling(&self) -> RollingWindow {
        let slices = self.steps_of(slice_of(self.period()));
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

    /// The rate that it sustains.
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
            Kind::Switch => Nanos::ZERO,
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
