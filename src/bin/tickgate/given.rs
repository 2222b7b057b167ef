//! Policies and limits with their text as typed, by which a script finds their results.

use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use tickgate::{FairLimiter, Policy, PolicyError};

use crate::trace::View;

pub(crate) const ALGORITHMS: [&str; 5] =
    ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "rolling-window"];

#[derive(Clone)]
pub(crate) struct GivenPolicy {
    pub(crate) text: String,
    pub(crate) policy: Policy,
}

impl FromStr for GivenPolicy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        Ok(Self { text: text.into(), policy: text.parse()? })
    }
}

/// A policy with its own `key=` or `fair=`, and `cost=`.
#[derive(Clone)]
pub(crate) struct GivenLimit {
    pub(crate) given: GivenPolicy,
    pub(crate) view: View,
    /// If the limit is one total that is shared fairly, the column whose values share it.
    pub(crate) fair_by: Option<String>,
}

impl FromStr for GivenLimit {
    type Err = Error;

    /// A column's name may have spaces, so it runs to the next option.
    fn from_str(text: &str) -> Result<Self> {
        const GAPS: [char; 4] = [' ', '\t', ',', ';'];
        let option_start = |(equals, _)| {
            let before = text[..equals].trim_end();
            before.rfind(GAPS).map_or(0, |gap| gap + 1)
        };
        let mut edges: Vec<usize> =
            [0].into_iter().chain(text.match_indices('=').map(option_start)).collect();
        edges.push(text.len());

        let (mut policy, mut view) = (String::new(), View::default());
        let mut fair_by = None;
        for part in edges.windows(2).map(|edges| &text[edges[0]..edges[1]]) {
            let (name, value) = part.split_once('=').unwrap_or_default();
            let column = match &*name.trim().to_lowercase() {
                "key" => &mut view.key,
                "cost" => &mut view.cost,
                "fair" => &mut fair_by,
                _ => {
                    policy.push_str(part);
                    continue;
                }
            };
            ensure!(column.is_none(), "it has `{}=` twice", name.trim());
            *column = Some(value.trim_matches(GAPS).trim_matches(['"', '\'']).into());
        }
        let policy = policy.trim_matches(GAPS).parse()?;
        if let Some(column) = &fair_by {
            ensure!(!column.is_empty(), "`fair=` needs the column whose values share the limit");
            ensure!(
                view.key.as_ref().is_none_or(String::is_empty),
                "give `key=` for a limit each or `fair=` for one total, not both: repeat --limit to have the two"
            );
            FairLimiter::<u32>::new(policy, 1)?;
        }
        Ok(Self { given: GivenPolicy { text: text.into(), policy }, view, fair_by })
    }
}
