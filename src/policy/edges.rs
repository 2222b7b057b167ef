//! Where one fixed window ends and the next begins.

use super::StartDate;

/// Where the windows of a [fixed window](crate::Policy::fixed_window_from) begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WindowStart {
    /// They follow each other from the limiter's creation, and in Redis from the Unix epoch.
    #[default]
    Creation,
    /// `start=first`: a window opens with the first request that finds none open. It may end late
    /// by 1/1,000 of the period, or by 1 ms.
    First,
    /// `start=utc`: they follow each other from the Unix epoch, on the
    /// [wall clock](crate::Clock::unix_nanos). Whole weeks begin on Mondays.
    Utc,
    /// `start=2026-01-31`: on the wall clock, with one edge at that instant.
    Date(StartDate),
}

/// Where a fixed window's edges lie. The other algorithms have the default.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Edges {
    pub(crate) start: WindowStart,
    /// Whether the windows are calendar months. Those start at `Utc` or at a date.
    pub(crate) is_monthly: bool,
}

impl Edges {
    pub(crate) const DEFAULT: Self = Self::from(WindowStart::Creation);

    pub(crate) const fn from(start: WindowStart) -> Self {
        Self { start, is_monthly: false }
    }

    /// These edges, with no regard for their date.
    pub(super) fn undated(self) -> Self {
        match self.start {
            WindowStart::Date(_) => Self { start: WindowStart::Utc, ..self },
            WindowStart::Creation | WindowStart::First | WindowStart::Utc => self,
        }
    }
}
