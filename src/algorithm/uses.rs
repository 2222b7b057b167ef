//! Use in a form that outlives a limiter.

use super::Pace;
use crate::base::{Nanos, Owed, Units};

/// So many units, and how long until the last of them stops counting. What they do until then
/// depends on the algorithm: a bucket earns them back evenly, a fixed window in whole limits, and a
/// sliding one lets them fade in their last period.
#[derive(Clone, Copy)]
pub(crate) struct Use {
    pub(crate) units: Units,
    pub(crate) ends_in: Nanos,
}

/// What a state's uses do not say. Few states have any of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    /// Beside its uses, the state has so many units [set aside](super::aside).
    SetAside { units: Owed, lapses_in: Nanos, fastest: Pace },
    /// A window's count is no overdraft: it lies in that window alone, also where it is above the limit.
    Dated,
    /// A key with `start=first` [goes by a log](super::Rule::logged).
    Logged,
}
