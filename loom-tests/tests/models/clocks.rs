//! What stands in for a reading of a clock: the wall clock's offset, and a refusal that is repeated.

use loom_tests::{Model, Race};

use super::{TOKEN, Timed, exact, policy};
use crate::{
    Clock, Limiter, ManualClock,
    base::Nanos,
    clock::{
        Tick,
        watch::{Sources, Watch},
    },
    engine::short::Flood,
};

const SECOND: u64 = 1_000_000_000;

/// A watch, the counter that it watches, and how far the wall clock is ahead of that.
#[derive(Default)]
struct Watched {
    watch: Watch,
    counter: ManualClock,
    lead: ManualClock,
}

impl Sources for Watched {
    fn counter(&self) -> Nanos {
        Nanos(self.counter.now_nanos())
    }

    fn os(&self) -> Nanos {
        self.counter()
    }

    fn wall(&self) -> Nanos {
        Nanos(self.lead.now_nanos() + self.counter.now_nanos())
    }
}

impl Watched {
    /// The wall clock's lead in seconds, as a decision would find it.
    fn lead(&self) -> u64 {
        let reading = self.counter();
        let now = if self.watch.expects(reading) { reading } else { self.watch.check(self) };
        (self.watch.wall_at(now).0 - now.0) / SECOND
    }

    /// The wall clock steps, and then a second passes.
    fn step_to(&self, lead: u64) {
        self.lead.set(Nanos(lead * SECOND).duration());
        self.counter.advance(Nanos(SECOND).duration());
    }
}

fn stepped_to(lead: u64) -> Watched {
    let watched = Watched::default();
    watched.step_to(lead);
    watched
}

/// A thread that finds the other's reading noted finds the step too.
pub fn a_noted_reading_brings_its_offset() -> Model {
    Race::new(|| stepped_to(7))
        .thread(Watched::lead)
        .thread(Watched::lead)
        .at_end(Watched::lead)
        .outcomes(&["7, 7 => 7"])
}

/// The first thread may stall with an offset from before the second step.
pub fn an_old_offset_overwrites_no_new_one() -> Model {
    Race::new(|| stepped_to(7))
        .action(Watched::lead)
        .thread(|watched| {
            watched.step_to(70);
            watched.lead()
        })
        .at_end(Watched::lead)
        .outcomes(&["done, 70 => 70"])
        .preemptions(2)
}

type Flooded = Timed<Limiter<ManualClock>>;

/// Remembers a refusal and asks for it again, all within one tick. It reports the wait in minutes.
fn flood(limiter: &Flooded, after: impl FnOnce()) -> String {
    let (flood, tick) = (Flood::new(), Tick(0));
    flood.begin_run(limiter.store.as_dyn(), 1, Some(tick));
    after();
    match flood.repeat(limiter.store.as_dyn(), 1, || tick) {
        Some(denied) => (denied.wait.0 / (60 * SECOND)).to_string(),
        None => "asks".to_owned(),
    }
}

/// An answer is remembered with the word that gave it, so none outlives a refund that has returned.
pub fn a_repeated_refusal_against_a_refund() -> Model {
    Race::new(|| exact(TOKEN, "1/h").after(|limiter| limiter.try_acquire()))
        .thread(|limiter| flood(limiter, || {}))
        .action(|limiter| limiter.refund(1))
        .at_end(|limiter| flood(limiter, || {}))
        .outcomes(&["60, done => asks", "asks, done => asks"])
}

/// No answer outlives its policy. The first thread's own change comes after it has remembered.
pub fn a_repeated_refusal_against_changes() -> Model {
    let change = |limiter: &Flooded, rate| limiter.set_policy(policy(TOKEN, rate)).unwrap();
    Race::new(|| exact(TOKEN, "1/h").after(|limiter| limiter.try_acquire()))
        .thread(move |limiter| flood(limiter, || change(limiter, "2/h burst=1")))
        .action(move |limiter| change(limiter, "4/h burst=1"))
        .at_end(|limiter| flood(limiter, || {}))
        .outcomes(&["asks, done => 30", "asks, done => 15"])
        .preemptions(1)
}
