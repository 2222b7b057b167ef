//! Describes a race, and explores it.
//!
//! An outcome is a line of text: what each thread reports, in the order that they were listed,
//! then `=>` and what is found at the end. A model lists every outcome, and fails on one that is
//! missing as well as on one too many, so it cannot pass by exploring too little.

use std::{
    collections::BTreeSet,
    fmt::Display,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex},
};

use crate::threads;

/// How often a schedule may take the processor from a thread that could go on.
const PREEMPTIONS: usize = 3;
/// Atomic operations in one schedule. Loom panics beyond it, which catches a loop without end.
const MAX_BRANCHES: usize = 20_000;

type Role<S> = Arc<dyn Fn(&S) -> String + Send + Sync>;

/// Threads over a shared `S`, which is built anew for each schedule.
pub struct Race<S> {
    setup: Box<dyn Fn() -> S + Send + Sync>,
    threads: Vec<Role<S>>,
}

impl<S: 'static> Race<S> {
    /// `setup` runs as thread number 1, before any thread starts.
    pub fn new(setup: impl Fn() -> S + Send + Sync + 'static) -> Self {
        Self { setup: Box::new(setup), threads: Vec::new() }
    }

    /// Adds a thread. The first has the number 1, the second 2, and so on.
    pub fn thread<T: Display>(mut self, run: impl Fn(&S) -> T + Send + Sync + 'static) -> Self {
        let number = self.threads.len() + 1;
        self.threads.push(Arc::new(move |shared| {
            threads::set_number(number);
            run(shared).to_string()
        }));
        self
    }

    /// Adds a thread whose answer is of no interest. It reports `done`.
    pub fn action<T>(self, run: impl Fn(&S) -> T + Send + Sync + 'static) -> Self {
        self.thread(move |shared| {
            run(shared);
            "done"
        })
    }

    /// Ends the race: `look` runs as number 1 when all threads are done.
    pub fn at_end<T: Display>(self, look: impl Fn(&S) -> T + Send + Sync + 'static) -> Model {
        assert!(self.threads.len() > 1, "a race needs two threads");
        let threads = self.threads.len();
        let run = move |first| {
            let (reports, shared) = self.run(first);
            threads::set_number(1);
            format!("{} => {}", reports.join(", "), look(&shared))
        };
        Model { run: Arc::new(run), threads, preemptions: PREEMPTIONS, expected: BTreeSet::new() }
    }

    /// One schedule. Loom's main thread, which starts first, plays the thread `first`.
    fn run(&self, first: usize) -> (Vec<String>, Arc<S>) {
        let shared = Arc::new((self.setup)());
        let spawn = |role: &Role<S>| {
            let (role, shared) = (role.clone(), shared.clone());
            loom::thread::spawn(move || role(&shared))
        };
        let others = self.threads[first + 1..].iter().chain(&self.threads[..first]);
        let others: Vec<_> = others.map(spawn).collect();
        let mut reports = vec![self.threads[first](&shared)];
        reports.extend(others.into_iter().map(|thread| thread.join().unwrap()));
        reports.rotate_right(first);
        (reports, shared)
    }
}

/// A race and the outcomes that it must have.
#[must_use]
pub struct Model {
    run: Arc<dyn Fn(usize) -> String + Send + Sync>,
    threads: usize,
    preemptions: usize,
    expected: BTreeSet<String>,
}

/// Unwinds out of loom, which has no other way to stop early.
struct Found;

impl Model {
    pub fn outcomes(self, expected: &[&str]) -> Self {
        Self { expected: expected.iter().map(ToString::to_string).collect(), ..self }
    }

    /// Replaces the default bound. `LOOM_MAX_PREEMPTIONS` can raise it, and never lowers it.
    pub fn preemptions(self, preemptions: usize) -> Self {
        Self { preemptions, ..self }
    }

    /// Asserts that exactly the listed outcomes are reached.
    #[track_caller]
    pub fn check(self) {
        assert_eq!(self.explore(None), self.expected, "reached (left) and listed (right)");
    }

    /// Asserts that [`Model::check`] would fail, by reaching the outcome `wrong`.
    #[track_caller]
    pub fn fails_with(self, wrong: &'static str) {
        assert!(!self.expected.contains(wrong), "the model allows {wrong:?}");
        let reached = self.explore(Some(wrong));
        assert!(reached.contains(wrong), "{wrong:?} is not among {reached:#?}");
    }

    fn explore(&self, stop_at: Option<&'static str>) -> BTreeSet<String> {
        let mut loom = loom::model::Builder::new();
        // Loom counts an exhausted budget as a pass, so the environment may set none.
        (loom.max_duration, loom.max_permutations) = (None, None);
        loom.max_branches = MAX_BRANCHES;
        loom.preemption_bound = loom.preemption_bound.max(Some(self.preemptions));

        let reached = Arc::new(Mutex::new(BTreeSet::new()));
        // Loom can miss a race in which the thread that starts first only reads.
        for first in 0..self.threads {
            let (run, reached) = (self.run.clone(), reached.clone());
            let schedule = move || {
                let outcome = run(first);
                let is_last = stop_at == Some(&outcome);
                reached.lock().unwrap().insert(outcome);
                if is_last {
                    panic::resume_unwind(Box::new(Found));
                }
            };
            match panic::catch_unwind(AssertUnwindSafe(|| loom.check(schedule))) {
                Ok(()) => {}
                Err(payload) if payload.is::<Found>() => break,
                Err(payload) => panic::resume_unwind(payload),
            }
        }
        reached.lock().unwrap().clone()
    }
}
