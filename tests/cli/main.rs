//! The `tickgate` command, run as a user runs it.

#![cfg(feature = "cli")]

mod calendar;
mod compare;
mod faults;
mod files;
mod formats;
mod joint;
mod kinds;
mod logs;
mod output;
mod replay;
mod simulate;
mod tune;

use std::{
    io::Write,
    process::{Command, Output, Stdio},
    thread,
};

use flate2::{Compression, write::GzEncoder};
use serde_json::Value;

fn tickgate(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tickgate"));
    command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// What a finished command wrote.
struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    fn text(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        &self.stdout
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    /// A panic exits with 101.
    #[track_caller]
    fn assert_fails_with(&self, parts: &[&str]) {
        assert!(matches!(self.code, Some(1 | 2)), "{parts:?}: {:?} {}", self.code, self.stderr);
        assert_eq!(self.stdout, "");
        for part in parts {
            assert!(self.stderr.contains(part), "no `{part}` in: {}", self.stderr);
        }
    }
}

fn run(args: &[&str]) -> Ran {
    tickgate(args).output().unwrap().into()
}

/// Replays `trace` from standard input.
fn replay(trace: impl AsRef<[u8]>, args: &[&str]) -> Ran {
    let mut child = tickgate(&["replay", "-"]).args(args).stdin(Stdio::piped()).spawn().unwrap();
    let (mut stdin, trace) = (child.stdin.take().unwrap(), trace.as_ref());
    thread::scope(|scope| {
        // A command that refuses its input stops reading, so the write may fail.
        scope.spawn(move || stdin.write_all(trace).is_ok());
        child.wait_with_output().unwrap().into()
    })
}

/// The JSON of a replay under one policy.
#[track_caller]
fn figures(trace: impl AsRef<[u8]>, policy: &str, args: &[&str]) -> Value {
    replay(trace, &[&["--json", "--policy", policy], args].concat()).json()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
