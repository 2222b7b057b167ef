//! Counts of calls.

/// Counts of calls since a limiter was built. They are exact once no call is under way.
///
/// A wait counts once, when it ends. A caller who gives up is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub(crate) admitted: u64,
    pub(crate) refused: u64,
    pub(crate) delayed: u64,
    pub(crate) degraded: u64,
    pub(crate) keys_forgotten: u64,
    pub(crate) keys_refused: u64,
}

impl Stats {
    /// Calls that passed, at once or with a delay.
    #[must_use]
    pub fn admitted(&self) -> u64 {
        self.admitted
    }

    /// Calls that were refused.
    #[must_use]
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// Admitted calls that had to wait.
    #[must_use]
    pub fn delayed(&self) -> u64 {
        self.delayed
    }

    /// Calls, admitted or refused, that were [decided in an outage](crate::Decision::is_degraded).
    #[must_use]
    pub fn degraded(&self) -> u64 {
        self.degraded
    }

    /// Times that a full [`KeyedLimiter`](crate::KeyedLimiter) forgot a key that was in debt.
    #[must_use]
    pub fn keys_forgotten(&self) -> u64 {
        self.keys_forgotten
    }

    /// Times that a full [`KeyedLimiter`](crate::KeyedLimiter) had no room for a new key.
    #[must_use]
    pub fn keys_refused(&self) -> u64 {
        self.keys_refused
    }

    /// Sets the counters `tickgate_<count>_total` of the `metrics` recorder, with `name` as their
    /// only label, `limit`. Call it on a timer or before a scrape; decisions never touch a recorder.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(&self, name: &str) {
        for (counter, value) in [
            ("tickgate_admitted_total", self.admitted),
            ("tickgate_refused_total", self.refused),
            ("tickgate_delayed_total", self.delayed),
            ("tickgate_degraded_total", self.degraded),
            ("tickgate_keys_forgotten_total", self.keys_forgotten),
            ("tickgate_keys_refused_total", self.keys_refused),
        ] {
            metrics::counter!(counter, "limit" => name.to_owned()).absolute(value);
        }
    }
}

/// How a call ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Counted {
    Admitted,
    /// Admitted after a wait.
    Delayed,
    Refused,
    /// It was counted as admitted, and then another of its limits refused it.
    Undone,
    /// The rest are counted beside how the call ended.
    Degraded,
    KeyForgotten,
    KeyRefused,
}

impl Counted {
    pub(crate) const KINDS: usize = Self::KeyRefused as usize + 1;

    #[inline(always)]
    pub(crate) fn of(admitted: bool, delayed: bool) -> Self {
        match (admitted, delayed) {
            (true, false) => Self::Admitted,
            (true, true) => Self::Delayed,
            (false, _) => Self::Refused,
        }
    }
}
