//! Times one call of ours and one of a peer in turns, and prints a line for the pair at once.

use std::{env, time::Duration};

use super::{median, median_ratio, sample, take_turns, throughput};

const ROUNDS: usize = 21;
/// It is long enough for a table to get back into the cache after the other one's turn.
const TURN: Duration = Duration::from_millis(25);
const THREADS: [usize; 2] = [1, 2];
const NAME_WIDTH: usize = 46;

/// A table of pairs. A first argument on the command line picks those whose name contains it.
pub(crate) struct Pairs {
    wanted: String,
}

impl Pairs {
    pub(crate) fn begin(heading: &str) -> Self {
        let wanted = env::args().nth(1).filter(|it| !it.starts_with('-')).unwrap_or_default();
        let columns = THREADS.map(|count| format!(" | {count} thread: ratio     ns   peer passed"));
        println!("\n{heading}\n{:NAME_WIDTH$}{}", "", columns.concat());
        Self { wanted }
    }

    /// Whether to spend time on preparing the pair called `name`.
    pub(crate) fn wants(&self, name: &str) -> bool {
        name.contains(&self.wanted)
    }

    /// Prints our throughput over the peer's. `ours` and `peer` each make one thread's call.
    pub(crate) fn time<A, B, T, U, E, F>(
        &self,
        name: &str,
        ours: impl Fn() -> A + Sync,
        peer: impl Fn() -> B + Sync,
    ) where
        A: FnMut() -> Result<T, E>,
        B: FnMut() -> Result<U, F>,
    {
        self.print(name, |threads| {
            let mut run_ours = |calls| throughput(threads, calls, &ours);
            let mut run_peer = |calls| throughput(threads, calls, &peer);
            let nanos = take_turns(vec![&mut run_ours, &mut run_peer], ROUNDS, TURN);
            (nanos, sample(threads, &ours).percent_passed)
        });
    }

    /// Prints the peer's 99.9th percentile over ours, so a higher ratio is better here too.
    pub(crate) fn time_tails<A, B, T, U, E, F>(
        &self,
        name: &str,
        ours: impl Fn() -> A + Sync,
        peer: impl Fn() -> B + Sync,
    ) where
        A: FnMut() -> Result<T, E>,
        B: FnMut() -> Result<U, F>,
    {
        self.print(name, |threads| {
            let (mut nanos, mut percent_passed) = (vec![Vec::new(); 2], 0.0);
            for _ in 0..ROUNDS / 2 {
                let own = sample(threads, &ours);
                nanos[0].push(own.tail.as_nanos() as f64);
                nanos[1].push(sample(threads, &peer).tail.as_nanos() as f64);
                percent_passed = own.percent_passed;
            }
            (nanos, percent_passed)
        });
    }

    /// `measure` returns our times and the peer's in each round, and the percentage of our calls that pass.
    fn print(&self, name: &str, measure: impl Fn(usize) -> (Vec<Vec<f64>>, f64)) {
        if !self.wants(name) {
            return;
        }
        let columns = THREADS.map(measure).map(|(nanos, passed)| {
            let ratio = median_ratio(&nanos[1], &nanos[0]);
            let [ours, peer] = [0, 1].map(|side| median(nanos[side].clone()));
            format!(" | {ratio:>14.2}x {ours:>6.1} {peer:>6.1} {passed:>5.0}%")
        });
        println!("{name:NAME_WIDTH$}{}", columns.concat());
    }
}
