//! A rule in the form in which atomics hold it.

use super::{Kind, OverrideBits, Rule};
use crate::policy::{Algorithm, Edges, Period, Policy, SLOPE_BITS, Scale, ShortRate, WindowStart};

const KIND_MASK: u64 = 0b1111;
const SHIFT_AT: u32 = 8;
const GRAIN_AT: u32 = 16;
const LIMIT_AT: u32 = 24;

/// A policy as three numbers. The factor and the span are those of its [`Scale`], and the head has
/// all the rest:
///
/// ```text
///  63      24 23   16 15    8 7    6     5          4      3    0
/// [  limit   | grain | shift | zero | closed | unlimited | kind ]
/// ```
///
/// When `unlimited` or `closed` replaces a limit, only its bit is set. The limit's numbers stay,
/// because they give the recorded use its meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Packed {
    pub(crate) head: u64,
    pub(crate) factor: u64,
    pub(crate) span: u64,
}

impl Packed {
    /// Stands for no policy, as for a key that has none of its own. No policy packs to this.
    pub(crate) const NONE: Self = Self { head: 0, factor: 0, span: 0 };

    #[inline]
    pub(crate) fn of(policy: &Policy) -> Self {
        let rule = Rule::new(policy);
        if !rule.is_override() {
            return Self::of_limit(&rule);
        }
        let bits = if rule.limit() == 0 { OverrideBits::CLOSED } else { OverrideBits::UNLIMITED };
        Self { head: Kind::Override as u64 | bits.0, ..Self::NONE }
    }

    /// Packs a `rule` that is not that of an override.
    #[inline]
    pub(super) fn of_limit(rule: &Rule) -> Self {
        let Scale { shift, grain, factor, span } = rule.scale;
        let low = (grain << GRAIN_AT) | (shift << SHIFT_AT) | rule.kind() as u32;
        Self { head: (rule.limit() << LIMIT_AT) | u64::from(low), factor, span }
    }

    #[inline(always)]
    pub(crate) fn is_none(self) -> bool {
        self.head == 0
    }

    /// What is stored once the policy `next` has replaced this one.
    pub(crate) fn followed_by(self, next: Self) -> Self {
        if !next.has_override() {
            return next;
        }
        Self { head: (self.head & !OverrideBits::MASK) | next.override_bits().0, ..self }
    }

    #[inline]
    pub(crate) fn override_bits(self) -> OverrideBits {
        OverrideBits(self.head & OverrideBits::MASK)
    }

    /// Whether the policy in force is `unlimited` or `closed`.
    #[inline(always)]
    pub(crate) fn has_override(self) -> bool {
        self.override_bits() != OverrideBits::NONE
    }

    #[inline(always)]
    pub(crate) fn is_unlimited(self) -> bool {
        self.override_bits() == OverrideBits::UNLIMITED
    }

    /// The kind that decides. Either bit of an override makes the code that of [`Kind::Override`].
    #[inline(always)]
    pub(crate) fn kind_in_force(self) -> Kind {
        Kind::from_code(self.head & (KIND_MASK | OverrideBits::MASK))
    }

    /// Whether this is a rule of that `kind`, with no override.
    #[inline(always)]
    pub(crate) fn is_in_force(self, kind: Kind) -> bool {
        self.head & (KIND_MASK | OverrideBits::MASK) == kind as u64
    }

    /// The rule that records use, also while an override decides.
    #[inline(always)]
    pub(crate) fn rule(self) -> Rule {
        self.rule_of(Kind::from_code(self.head & KIND_MASK))
    }

    /// [`Packed::rule`], for a caller that knows the `kind`. If that is a constant, the compiler
    /// removes every dispatch on it.
    #[inline(always)]
    pub(crate) fn rule_of(self, kind: Kind) -> Rule {
        let Self { head, factor, span } = self;
        let shift = (head >> SHIFT_AT) as u32 % 256;
        let grain = (head >> GRAIN_AT) as u32 % 256;
        Rule::from_parts(kind, head >> LIMIT_AT, Scale { shift, grain, factor, span })
    }

    /// [`Packed::policy`], given only the `period` of the rate and the `rule` that is in use.
    ///
    /// A bucket's slope is so fine that it gives the rate's count back, up to 17 digits.
    pub(super) fn policy_per(self, period: Period, rule: &Rule) -> Policy {
        // `Period::rate` takes a count that has so many fractional bits.
        const COUNT_BITS: u32 = 40;
        self.policy(period.rate(|span| {
            if rule.is_bucket() {
                let steps = u128::from(rule.scale.factor) * u128::from(span.0);
                steps >> (rule.shift() + SLOPE_BITS - COUNT_BITS)
            } else {
                u128::from(rule.limit()) << COUNT_BITS
            }
        }))
    }

    /// The inverse of [`Packed::of`], given the rate as the policy spelled it.
    pub(crate) fn policy(self, rate: ShortRate) -> Policy {
        let rule = self.rule();
        let from = |start| (Algorithm::FixedWindow, Edges::from(start));
        let (algorithm, edges) = match rule.kind() {
            Kind::Token => (Algorithm::TokenBucket, Edges::DEFAULT),
            Kind::Leaky => (Algorithm::LeakyBucket, Edges::DEFAULT),
            Kind::Fixed => from(WindowStart::Creation),
            Kind::Sliding => (Algorithm::SlidingWindow, Edges::DEFAULT),
            Kind::First => from(WindowStart::First),
            Kind::Wall => (Algorithm::FixedWindow, rule.scale.wall_edges()),
            Kind::Rolling => (Algorithm::RollingWindow, Edges::DEFAULT),
            Kind::Count => (Algorithm::InFlight, Edges::DEFAULT),
            Kind::Override if self.override_bits() == OverrideBits::CLOSED => {
                return Policy::closed();
            }
            Kind::Override => return Policy::unlimited(),
        };
        Policy::from_parts(algorithm, rate, rule.limit(), edges, rule.scale)
    }
}
