//! Counts of calls.

/// Counts of calls since a limiter was built. They are exact once no call is under way.
///
/// A wait counts once, when it ends. A caller who gives up is not counted, nor is a cost of 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub(crate) admitted: u64,
    pub(crate) refused: u64,
    pub(crate) would_refuse: u64,
    pub(crate) delayed: u64,
    pub(crate) degraded: u64,
    pub(crate) shared: u64,
    pub(crate) keys_forgotten: u64,
    pub(crate) keys_refused: u64,
    /// In parts of [`Stats::FULL`].
    pub(crate) fill: u64,
}

impl Stats {
    pub(crate) const FULL: u64 = 1_000_000;

    /// These counts of calls, with what is known of one more table.
    #[cfg(feature = "tower")]
    pub(crate) fn with_table(self, table: Self) -> Self {
        Self {
            shared: self.shared + table.shared,
            keys_forgotten: self.keys_forgotten + table.keys_forgotten,
            keys_refused: self.keys_refused + table.keys_refused,
            fill: self.fill.max(table.fill),
            ..self
        }
    }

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

    /// Requests that a layer let pass only because of a dry run. They count as neither admitted nor refused.
    #[must_use]
    pub fn would_refuse(&self) -> u64 {
        self.would_refuse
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

    /// Decisions that a full [`KeyedLimiter`](crate::KeyedLimiter) made on a limit that keys
    /// [share](crate::WhenFull::Share).
    #[must_use]
    pub fn shared(&self) -> u64 {
        self.shared
    }

    /// The keys of a [`KeyedLimiter`](crate::KeyedLimiter) that are in debt, over its `max_keys`. Above
    /// 1, new keys may find no room. In a [`FairLimiter`](crate::FairLimiter), these are the keys that are near their share or above it.
    /// In a table of over 2,000 keys it comes from a sample.
    #[must_use]
    pub fn table_fill(&self) -> f64 {
        self.fill as f64 / Self::FULL as f64
    }

    /// Times that a full [`KeyedLimiter`](crate::KeyedLimiter) forgot a key that was in debt, or a
    /// [`FairLimiter`](crate::FairLimiter) a busy one.
    #[must_use]
    pub fn keys_forgotten(&self) -> u64 {
        self.keys_forgotten
    }

    /// Times that a full [`KeyedLimiter`](crate::KeyedLimiter) had no room for a new key.
    #[must_use]
    pub fn keys_refused(&self) -> u64 {
        self.keys_refused
    }

    /// Sets the counters `tickgate_<count>_total` and the gauge `tickgate_table_fill` of the `metrics`
    /// recorder, with `name` as their only label, `limit`. Call it on a timer or before a scrape; decisions never
    /// touch a recorder. Versions 0.24 and 0.25 of `metrics` each have their own, and it reaches both.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(&self, name: &str) {
        for (counter, value) in [
            ("tickgate_admitted_total", self.admitted),
            ("tickgate_refused_total", self.refused),
            ("tickgate_would_refuse_total", self.would_refuse),
            ("tickgate_delayed_total", self.delayed),
            ("tickgate_degraded_total", self.degraded),
            ("tickgate_shared_total", self.shared),
            ("tickgate_keys_forgotten_total", self.keys_forgotten),
            ("tickgate_keys_refused_total", self.keys_refused),
        ] {
            metrics::counter!(counter, "limit" => name.to_owned()).absolute(value);
            metrics_024::counter!(counter, "limit" => name.to_owned()).absolute(value);
        }
        metrics::gauge!("tickgate_table_fill", "limit" => name.to_owned()).set(self.table_fill());
        metrics_024::gauge!("tickgate_table_fill", "limit" => name.to_owned())
            .set(self.table_fill());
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
    WouldRefuse,
    /// The rest are counted beside how the call ended.
    Degraded,
    Shared,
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
