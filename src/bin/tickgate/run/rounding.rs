//! Whether a result would hold if the times had not been rounded to whole seconds.

use std::time::Duration;

use anyhow::Result;
use tickgate::Policy;

use super::{Joint, Outcome, refusals};
use crate::{trace::Trace, view::text};

/// A limit that takes longer than this to fill earns under a tenth of itself in the second that is unknown.
const SLOW: Duration = Duration::from_secs(10);

/// It changes the times of `traces`, so it comes last.
pub(crate) fn rounding_warnings(
    traces: &mut [Trace],
    outcomes: &[&Outcome],
    joint: Option<&Joint>,
) -> Result<Vec<String>> {
    let joint_of = |outcome: &Outcome| joint.filter(|_| !outcome.limits.is_empty());
    let fills_in = |outcome: &Outcome, span| {
        let fills = |it: Policy| it.rate().is_some_and(|rate| rate.units_in(span) >= it.limit());
        joint_of(outcome).map_or(fills(outcome.rule), |joint| joint.policies().any(fills))
    };
    let (mut warnings, fast) = (Vec::new(), outcomes.iter().filter(|it| fills_in(it, SLOW)));
    if fast.clone().count() == 0 || !traces[0].has_whole_seconds() {
        return Ok(warnings);
    }
    traces.iter_mut().for_each(Trace::scatter);
    for outcome @ Outcome { label, calls, rule, .. } in fast {
        let alone = || Ok(refusals(&traces[0], *rule));
        let scattered = joint_of(outcome).map_or_else(alone, |joint| joint.refusals(traces))?;
        let larger = calls.denied.max(scattered);
        // Chance alone moves a count by about its root. Where a limit fills within a second, any
        // difference comes from the rounding.
        let is_blind = fills_in(outcome, Duration::from_millis(999));
        let chance = if is_blind { 0 } else { 2 * larger.isqrt() };
        if calls.denied.abs_diff(scattered) > chance.max(larger / 5) {
            let [refused, scattered] = [calls.denied, scattered].map(text::count);
            warnings.push(format!(
                "the times are whole seconds, which makes the result of {label} unreliable: it refuses \
                 {refused}, but {scattered} with each request at a random time in its second. Log \
                 milliseconds, or allow a larger burst"
            ));
        }
    }
    Ok(warnings)
}
