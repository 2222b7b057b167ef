//! The command line.

use std::{path::PathBuf, str::FromStr};

use clap::{Args, Parser, value_parser};
use tickgate::{Policy, PolicyError};

use crate::{output::Output, simulate::Traffic, trace};

/// Measures rate limiters, and shows what a policy does to traffic.
#[derive(Parser)]
#[command(name = "tickgate", version)]
pub(crate) enum Command {
    /// Measure each algorithm, plain and sharded, on real threads
    Compare(CompareArgs),
    /// Run a recorded trace through policies
    #[command(after_help = trace::limits::summary())]
    Replay(ReplayArgs),
    /// Run built-in traffic through policies
    Simulate(SimulateArgs),
}

#[derive(Args)]
pub(crate) struct CompareArgs {
    /// The most threads to measure [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1_024))]
    pub(crate) threads: Option<u16>,

    /// The time that all measurements share
    #[arg(long, value_name = "MS", default_value_t = 8_000)]
    #[arg(value_parser = value_parser!(u64).range(1..=3_600_000))]
    pub(crate) duration_ms: u64,

    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Args)]
pub(crate) struct ReplayArgs {
    /// CSV, JSON Lines or an access log, gzipped or not; `-` is standard input
    pub(crate) file: PathBuf,

    /// A policy such as "token-bucket 10/s burst=20"; repeat it to compare several
    #[arg(long = "policy", value_name = "TEXT", required = true)]
    pub(crate) policies: Vec<GivenPolicy>,

    #[command(flatten)]
    pub(crate) reading: trace::Options,

    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Args)]
pub(crate) struct SimulateArgs {
    /// A policy; repeat it to compare several. The traffic is scaled to the first
    #[arg(long = "policy", value_name = "TEXT", default_values = [
        "token-bucket 100/s burst=100",
        "leaky-bucket 100/s capacity=100",
        "fixed-window 100/s",
        "sliding-window 100/s",
    ])]
    pub(crate) policies: Vec<GivenPolicy>,

    /// A pattern of traffic; repeat it for several [default: all]
    #[arg(long, value_name = "NAME")]
    pub(crate) traffic: Vec<Traffic>,

    /// The seed of the random patterns
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(crate) seed: u64,

    #[command(flatten)]
    pub(crate) output: Output,
}

/// A policy with its text as typed, by which a script finds its result.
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
