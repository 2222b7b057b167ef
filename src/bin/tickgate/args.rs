//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, value_parser};

use crate::{
    given::{GivenLimit, GivenPolicy},
    output::Output,
    simulate::Traffic,
    trace,
    tune::{Percent, Template},
};

/// Measures rate limiters, and shows what a policy does to traffic.
#[derive(Parser)]
#[command(name = "tickgate", version)]
pub(crate) enum Command {
    /// Show what each algorithm guarantees and costs, and which to pick
    Compare(CompareArgs),
    /// Run a recorded trace through policies
    #[command(after_help = trace::limits::summary())]
    Replay(ReplayArgs),
    /// Run built-in traffic through policies
    Simulate(SimulateArgs),
    /// Find the lowest limit that a recorded trace fits
    #[command(after_help = trace::limits::summary())]
    Tune(TuneArgs),
}

#[derive(Args)]
pub(crate) struct CompareArgs {
    /// Also show every kind of limiter at every count of threads, with latencies
    #[arg(long)]
    pub(crate) all: bool,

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
pub(crate) struct InputArgs {
    /// Files or folders of CSV, JSON or server logs, gzipped or not, that make one trace; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    pub(crate) files: Vec<PathBuf>,

    #[command(flatten)]
    pub(crate) options: trace::Options,

    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Args)]
pub(crate) struct ReplayArgs {
    /// A policy such as "token-bucket 10/s burst=20"; repeat it to compare several
    #[arg(long = "policy", value_name = "TEXT", required_unless_present = "limits")]
    pub(crate) policies: Vec<GivenPolicy>,

    /// A policy with its own optional key=COLUMN and cost=COLUMN; repeat it, and all apply together.
    /// With fair=COLUMN it is one total, which that column's values share fairly
    #[arg(long = "limit", value_name = "TEXT")]
    pub(crate) limits: Vec<GivenLimit>,

    #[command(flatten)]
    pub(crate) input: InputArgs,
}

#[derive(Args)]
pub(crate) struct TuneArgs {
    /// A policy with `?` for the number to find, such as "token-bucket ?/min"; repeat it for several
    /// [default: each algorithm]
    #[arg(long = "policy", value_name = "TEXT")]
    pub(crate) policies: Vec<Template>,

    /// The share of the requests that may be refused
    #[arg(long, value_name = "PERCENT", default_value = "1%")]
    pub(crate) refuse: Percent,

    #[command(flatten)]
    pub(crate) input: InputArgs,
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
