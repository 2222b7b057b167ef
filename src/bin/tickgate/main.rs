//! The `tickgate` command: measures the limiters, and shows what a policy does to traffic.
//!
//! Each command yields figures for JSON and a [`view::Document`] for the terminal and the page.

mod args;
mod compare;
mod given;
mod input;
mod output;
mod replay;
mod run;
mod simulate;
mod spread;
mod trace;
mod tune;
mod view;

use std::process::ExitCode;

use clap::Parser;

use crate::args::Command;

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Compare(args) => compare::main(&args),
        Command::Replay(args) => replay::main(&args),
        Command::Simulate(args) => simulate::main(&args),
        Command::Tune(args) => tune::main(&args),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    output::complain("error", &format!("{error:#}"));
    ExitCode::FAILURE
}
