//! A policy compiled to the few numbers that its algorithm needs.

use super::{
    Admission, Demand, Ledger, bucket::Bucket, fixed_window::FixedWindow,
    leaky_bucket::LeakyBucket, sliding_window::SlidingWindow, switch::Switch,
    token_bucket::TokenBucket, windows::Windows,
};
use crate::{
    decision::Denied,
    policy::{Algorithm, Policy},
    units::{Nanos, Owed, Units, Word},
};

/// Counts a limiter's policy changes, so that a ticket from before one is not honoured after it.
pub(crate) type Edition = u32;

/// A rule as the words that a store keeps in atomics.
pub(crate) type Packed = [u64; 4];

/// Which algorithm a rule runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Token,
    Leaky,
    Fixed,
    Sliding,
    Switch,
}

impl Kind {
    /// `kind as u8` for the rule whose first packed word is `tag`.
    #[inline(always)]
    pub(crate) fn code_in(tag: u64) -> u8 {
        (tag >> 8) as u8
    }

    /// The inverse of `kind as u8`.
    #[inline(always)]
    pub(crate) fn from_code(code: u8) -> Self {
        match code {
            0 => Self::Token,
            1 => Self::Leaky,
            2 => Self::Fixed,
            3 => Self::Sliding,
            _ => Self::Switch,
        }
    }

    fn tag(self, shift: u32, edition: Edition) -> u64 {
        u64::from(shift) + ((self as u64) << 8) + (u64::from(edition) << 32)
    }
}

/// A cost that fits only without the shards' holds meets this wait. Such holds belong to threads
/// that are between two steps, so the wait is about one turn of the scheduler.
const HOLDS_CLEAR_IN: Nanos = Nanos(100_000);

#[derive(Clone, Copy)]
pub(crate) struct Rule {
    /// Also in `tag`. Hot paths make this copy a constant, which removes every dispatch.
    kind: Kind,
    /// The shift in the lowest byte, the kind in the next, and the edition from bit 32.
    tag: u64,
    limit: Units,
    /// A bucket's slope, a window's reciprocal, or a switch's `opens_in`.
    scale: u64,
    /// A bucket's inverse slope, or a window's period.
    span: u64,
    /// Not packed: see `SlidingWindow::newest`.
    newest: Nanos,
}

/// Evaluates `$body` with `$name` bound to the rule's algorithm. The buckets share a ledger, so
/// the caller says how to wrap each.
macro_rules! dispatch {
    ($rule:ident, $token:expr, $leaky:expr, |$name:ident| $body:expr) => {
        match $rule.kind {
            Kind::Token => {
                let $name = $token($rule.bucket());
                $body
            }
            Kind::Leaky => {
                let $name = $leaky($rule.bucket());
                $body
            }
            Kind::Fixed => {
                let $name = $rule.fixed();
                $body
            }
            Kind::Sliding => {
                let $name = $rule.sliding();
                $body
            }
            Kind::Switch => {
                let $name = Switch { opens_in: Nanos($rule.scale), window: Nanos($rule.span) };
                $body
            }
        }
    };
}

macro_rules! admission {
    ($rule:ident.$($call:tt)*) => {
        dispatch!($rule, TokenBucket, LeakyBucket, |algorithm| algorithm.$($call)*)
    };
}

macro_rules! ledger {
    ($rule:ident.$($call:tt)*) => {
        dispatch!($rule, Bucket::from, Bucket::from, |algorithm| algorithm.$($call)*)
    };
}

impl Rule {
    pub(crate) fn new(policy: &Policy, edition: Edition) -> Self {
        let limit = policy.limit();
        let (kind, shift, scale, span) = match (policy.algorithm(), policy.rate()) {
            (Algorithm::Unlimited, _) => (Kind::Switch, 0, Nanos::ZERO.0, 0),
            (_, None) => (Kind::Switch, 0, Nanos::NEVER.0, 0),
            (algorithm, Some(rate)) if algorithm.is_window() => {
                let windows = Windows::new(Nanos::saturating_from(rate.period()));
                let kind =
                    if algorithm == Algorithm::FixedWindow { Kind::Fixed } else { Kind::Sliding };
                (kind, windows.shift, windows.reciprocal, windows.period.0)
            }
            (algorithm, Some(rate)) => {
                let bucket = Bucket::new(rate, limit);
                let kind =
                    if algorithm == Algorithm::TokenBucket { Kind::Token } else { Kind::Leaky };
                (kind, bucket.shift, bucket.slope, bucket.inverse)
            }
        };
        Self::unpack([kind.tag(shift, edition), limit, scale, span])
    }

    /// This rule for a key that cannot be stored for another `wait`.
    pub(crate) fn shut_for(&self, wait: Nanos) -> Self {
        Self::unpack([Kind::Switch.tag(0, 0), self.limit, wait.0.max(1), self.window().0])
    }

    pub(crate) fn pack(&self) -> Packed {
        [self.tag, self.limit, self.scale, self.span]
    }

    #[inline]
    pub(crate) fn unpack([tag, limit, scale, span]: Packed) -> Self {
        Self {
            kind: Kind::from_code(Kind::code_in(tag)),
            tag,
            limit,
            scale,
            span,
            newest: Nanos::ZERO,
        }
    }

    /// This rule, which the caller knows to be of `kind`.
    #[inline(always)]
    pub(crate) fn known_as(self, kind: Kind) -> Self {
        debug_assert!(self.kind == kind);
        Self { kind, ..self }
    }

    /// Supplies the limiter's newest window, if this rule needs it.
    #[inline(always)]
    pub(crate) fn with_newest(self, newest: impl FnOnce() -> Nanos) -> Self {
        if self.kind == Kind::Sliding { Self { newest: newest(), ..self } } else { self }
    }

    /// The value that `newest` must be raised to before a word is written at `now`, if any.
    #[inline(always)]
    pub(crate) fn newer_window(&self, now: Nanos) -> Option<Nanos> {
        (self.kind == Kind::Sliding)
            .then(|| self.sliding().newest_after(now))
            .filter(|start| *start > self.newest)
    }

    #[inline]
    pub(crate) fn limit(&self) -> Units {
        self.limit
    }

    #[inline]
    pub(crate) fn edition(&self) -> Edition {
        (self.tag >> 32) as Edition
    }

    /// Whether this is `unlimited` or `closed`.
    pub(crate) fn is_switch(&self) -> bool {
        self.kind == Kind::Switch
    }

    /// Whether units may be set aside now and spent at any later time.
    #[inline]
    pub(crate) fn can_lease(&self) -> bool {
        !matches!(self.kind, Kind::Leaky | Kind::Switch)
    }

    #[inline]
    fn shift(&self) -> u32 {
        self.tag as u32 % u64::BITS
    }

    #[inline]
    fn bucket(&self) -> Bucket {
        Bucket { limit: self.limit, shift: self.shift(), slope: self.scale, inverse: self.span }
    }

    #[inline]
    fn windows(&self) -> Windows {
        Windows { period: Nanos(self.span), reciprocal: self.scale, shift: self.shift() }
    }

    #[inline]
    fn fixed(&self) -> FixedWindow {
        FixedWindow { limit: self.limit, windows: self.windows() }
    }

    #[inline]
    fn sliding(&self) -> SlidingWindow {
        SlidingWindow { limit: self.limit, windows: self.windows(), newest: self.newest }
    }

    /// Checks what every algorithm assumes of a demand.
    #[inline]
    pub(super) fn demand(&self, cost: Units, held: Units) -> Result<Demand, Denied> {
        match self.limit.checked_sub(cost) {
            Some(spare) if held <= spare => Ok(Demand { cost, held }),
            Some(_) => Err(Denied::ask_again(HOLDS_CLEAR_IN)),
            None => Err(Denied::NEVER),
        }
    }

    #[inline(always)]
    pub(super) fn take(&self, word: Word, now: Nanos, demand: Demand) -> Result<Word, Denied> {
        admission!(self.take(word, now, demand))
    }

    #[inline(always)]
    pub(super) fn reserve(
        &self,
        word: Word,
        now: Nanos,
        demand: Demand,
        max_wait: Nanos,
    ) -> Result<(Word, Nanos), Denied> {
        admission!(self.reserve(word, now, demand, max_wait))
    }

    #[inline]
    pub(super) fn available(&self, word: Word, now: Nanos) -> Units {
        admission!(self.available(word, now))
    }

    pub(super) fn clears_in(&self, word: Word, now: Nanos) -> Nanos {
        admission!(self.clears_in(word, now))
    }

    #[inline]
    pub(super) fn charge(&self, word: Word, now: Nanos, cost: Units) -> Word {
        ledger!(self.charge(word, now, cost))
    }

    pub(super) fn refund(&self, word: Word, now: Nanos, units: Units) -> Word {
        ledger!(self.refund(word, now, units))
    }

    #[inline(always)]
    pub(super) fn owed(&self, word: Word, now: Nanos) -> Owed {
        ledger!(self.owed(word, now))
    }

    #[inline]
    pub(super) fn rests_in(&self, word: Word, now: Nanos) -> Nanos {
        ledger!(self.rests_in(word, now))
    }

    #[inline]
    pub(super) fn window(&self) -> Nanos {
        ledger!(self.window())
    }

    /// The word under `next` that has used what `word` has used under `self`.
    pub(crate) fn convert(&self, word: Word, now: Nanos, next: &Self) -> Word {
        let same_windows = self.kind == next.kind && self.span == next.span;
        match next.kind {
            Kind::Switch => word,
            Kind::Token | Kind::Leaky => next.bucket().owing(self.owed(word, now), now),
            Kind::Fixed if same_windows => self.fixed().resized(word, now, &next.fixed()),
            Kind::Sliding if same_windows => self.sliding().rolled(word, now),
            _ => next.charge(Word::REST, now, self.owed(word, now).rounded_up().min(next.limit)),
        }
    }
}
