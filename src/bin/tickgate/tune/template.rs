//! What `tune` is asked: a policy with a gap, and the share that it may refuse.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use rust_decimal::{Decimal, prelude::ToPrimitive};
use tickgate::PolicyError;

use crate::given::GivenPolicy;

/// What stands for a template's `?`.
pub(super) type Value = u64;

/// A policy's text with `?` for a whole number. Several stand for the same one.
#[derive(Clone)]
pub(crate) struct Template(pub(super) String);

impl Template {
    pub(super) fn with(&self, value: Value) -> Result<GivenPolicy, PolicyError> {
        self.0.replace('?', &value.to_string()).parse()
    }
}

impl FromStr for Template {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            text.contains('?'),
            "it has no `?`: put one for the number to find, as in \"token-bucket ?/min\""
        );
        let template = Self(text.into());
        let [one, two] = [template.with(1)?.policy, template.with(2)?.policy];
        ensure!(
            one.rate().map(|rate| rate.period()) == two.rate().map(|rate| rate.period())
                && one.window_start() == two.window_start(),
            "the `?` is in the period or its start: put it for the count or the burst"
        );
        Ok(template)
    }
}

/// A share of the requests, in percent.
#[derive(Clone, Copy)]
pub(crate) struct Percent(pub(super) Decimal);

impl Percent {
    /// Rounded down.
    pub(super) fn of(self, requests: usize) -> u64 {
        (self.0 * Decimal::from(requests) / Decimal::ONE_HUNDRED).to_u64().unwrap_or(0)
    }
}

impl FromStr for Percent {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digits = text.trim().strip_suffix('%');
        let number = digits.unwrap_or(text).trim().replace(',', ".").parse().ok();
        let number: Decimal = number
            .filter(|number| (Decimal::ZERO..=Decimal::ONE_HUNDRED).contains(number))
            .context("write a share from 0% to 100%, such as 0.5%")?;
        ensure!(
            digits.is_some() || number.is_zero(),
            "it may be a percentage or a fraction: write it with `%`"
        );
        Ok(Self(number.normalize()))
    }
}
