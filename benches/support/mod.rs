//! Runs a decision on pinned threads under criterion, and prints ratios to a peer at the end.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub(crate) mod pairs;

use std::{
    fmt,
    hint::{black_box, spin_loop},
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use criterion::Criterion;

/// Calls between two looks at the stop flag.
const BATCH: u64 = 128;
const LATENCY_SAMPLES: usize = 1_000_000;

/// Each thread's call. Left to itself, the compiler inlines one row's closure and not another's,
/// which moves a ratio by a fifth from build to build.
#[macro_export]
macro_rules! inlined {
    ($call:expr) => {
        move || {
            #[inline(always)]
            move || $call
        }
    };
}

/// Runs `work` on `threads` pinned threads that start together.
fn on_threads<T: Send>(threads: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let ready = AtomicUsize::new(0);
    let run = |index: usize| {
        if let Some(core) = cores.get(index) {
            core_affinity::set_for_current(*core);
        }
        ready.fetch_add(1, Relaxed);
        while ready.load(Relaxed) < threads {
            spin_loop();
        }
        work()
    };
    thread::scope(|scope| {
        let handles: Vec<_> = (0..threads).map(|index| scope.spawn(move || run(index))).collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).collect()
    })
}

/// Lets a benchmark's closures borrow `value` for the rest of the run.
pub(crate) fn keep<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// SplitMix64's output function: a bijection that turns a counter into random-looking keys.
pub(crate) fn scramble(n: u64) -> u64 {
    let n = (n ^ (n >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let n = (n ^ (n >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    n ^ (n >> 31)
}

pub(crate) fn seed() -> u64 {
    static SEEDS: AtomicU64 = AtomicU64::new(1);
    scramble(SEEDS.fetch_add(1, Relaxed))
}

/// Calls `call` with random numbers below `bound`, in a new order each time that it is made.
pub(crate) fn at_random<T>(bound: usize, call: impl Fn(usize) -> T) -> impl FnMut() -> T {
    let mut state = seed();
    #[inline(always)]
    move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        call((((state >> 32) * bound as u64) >> 32) as usize)
    }
}

struct Row {
    name: String,
    /// The time that so many calls take.
    run: Box<dyn FnMut(u64) -> Duration>,
    remark: Box<dyn Fn() -> String>,
}

/// Rows that are compared with the first of them.
pub(crate) struct Group {
    name: String,
    threads: usize,
    rounds: usize,
    turn: Duration,
    has_floor: bool,
    rows: Vec<Row>,
}

impl Group {
    pub(crate) fn new(name: &str, threads: usize) -> Self {
        Self {
            name: name.into(),
            threads,
            rounds: 101,
            turn: Duration::from_millis(3),
            has_floor: false,
            rows: Vec::new(),
        }
    }

    fn title(&self) -> String {
        format!("{}/{}-thread", self.name, self.threads)
    }

    /// For rows that need a while to warm the caches after another's turn.
    pub(crate) fn with_long_turns(self) -> Self {
        Self { rounds: 11, turn: Duration::from_millis(250), ..self }
    }

    /// The first row is work that all rows do. It is subtracted, and the second row is the peer.
    pub(crate) fn beyond_first_row(self) -> Self {
        Self { has_floor: true, ..self }
    }

    /// Adds a row that times its own calls.
    pub(crate) fn timed(&mut self, name: &str, run: impl FnMut(u64) -> Duration + 'static) {
        self.rows.push(Row {
            name: name.into(),
            run: Box::new(run),
            remark: Box::new(String::new),
        });
    }

    /// Adds a decision, which is timed over all threads. `caller` makes one thread's closure.
    pub(crate) fn decide<T, E, F: FnMut() -> Result<T, E>>(
        &mut self,
        name: &str,
        caller: impl Fn() -> F + Sync + 'static,
    ) {
        let (caller, threads) = (keep(caller), self.threads);
        self.rows.push(Row {
            name: name.into(),
            run: Box::new(move |calls| throughput(threads, calls, caller)),
            remark: Box::new(move || sample(threads, caller).to_string()),
        });
    }

    /// Criterion times one row after another, so a neighbour's load can fall on one and miss its
    /// peer. Here the rows take turns, and a ratio is the median of those within each round.
    fn ratios(&mut self, kept: &mut Vec<Ratio>) -> String {
        let runs = self.rows.iter_mut().map(|row| &mut *row.run as Run<'_>);
        let mut nanos = take_turns(runs.collect(), self.rounds, self.turn);
        let mut unit = "ns a call".to_owned();
        if self.has_floor {
            let (row, floor) = (self.rows.remove(0), nanos.remove(0));
            for own in &mut nanos {
                own.iter_mut().zip(&floor).for_each(|(own, floor)| *own -= floor);
            }
            unit += &format!(" beyond the {:.0} of {}", median(floor), row.name);
        }
        let peer = &self.rows[0].name;
        let mut table = format!("\n{}: {unit}, and throughput over that of {peer}\n", self.title());
        for (row, own) in self.rows.iter().zip(&nanos) {
            let ratio = median_ratio(&nanos[0], own);
            kept.push(Ratio { group: self.name.clone(), row: row.name.clone(), ratio });
            let (name, own, remark) = (&row.name, median(own.clone()), (row.remark)());
            table += &format!("  {name:<32} {own:>9.2} {ratio:>8.2}x  {remark}\n");
        }
        table
    }
}

/// Makes so many calls, and returns the time that they took.
type Run<'a> = &'a mut dyn FnMut(u64) -> Duration;

/// Gives each of `runs` a `turn` in each round, and returns the nanoseconds a call of all its turns.
fn take_turns(mut runs: Vec<Run<'_>>, rounds: usize, turn: Duration) -> Vec<Vec<f64>> {
    let mut nanos = vec![Vec::new(); runs.len()];
    let mut calls = vec![100; runs.len()];
    for _ in 0..rounds {
        for ((run, nanos), calls) in runs.iter_mut().zip(&mut nanos).zip(&mut calls) {
            let each = run(*calls).as_secs_f64() / *calls as f64;
            *calls = (turn.as_secs_f64() / each).ceil() as u64;
            nanos.push(each * 1e9);
        }
    }
    nanos
}

/// The median over all rounds of the peer's time divided by our own.
fn median_ratio(peer: &[f64], own: &[f64]) -> f64 {
    median(peer.iter().zip(own).map(|(peer, own)| peer / own).collect())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A row's throughput over its peer's, at one count of threads.
struct Ratio {
    group: String,
    row: String,
    ratio: f64,
}

pub(crate) struct Suite {
    criterion: Criterion,
    tables: String,
    ratios: Vec<Ratio>,
}

impl Suite {
    pub(crate) fn new() -> Self {
        let criterion = Criterion::default()
            .warm_up_time(Duration::from_millis(100))
            .measurement_time(Duration::from_millis(400))
            .sample_size(20)
            .nresamples(2_000)
            .configure_from_args();
        Self { criterion, tables: String::new(), ratios: Vec::new() }
    }

    /// Measures the group with criterion and, if the command line selected any of it, in turns.
    pub(crate) fn run(&mut self, mut group: Group) {
        let (title, mut selected) = (group.title(), false);
        for Row { name, run, .. } in &mut group.rows {
            self.criterion.bench_function(&format!("{title}/{name}"), |bencher| {
                selected = true;
                bencher.iter_custom(&mut *run);
            });
        }
        if selected {
            self.tables += &group.ratios(&mut self.ratios);
        }
    }

    pub(crate) fn finish(self) {
        print!("{}", self.tables);
    }

    /// Ends with a line for each group, which has the ratios of `rows` at each count of threads.
    pub(crate) fn finish_with_summary(self, heading: &str, rows: &[&str]) {
        print!("{}", self.tables);
        if self.ratios.is_empty() {
            return;
        }
        let print_line = |label: &str, cell: &dyn Fn(&str) -> String| {
            let cells: String = rows.iter().map(|row| format!("{:>17}", cell(row))).collect();
            println!("  {label:<44}{}", cells.trim_end());
        };
        println!("\n{heading}");
        print_line("", &|row| row.into());
        for group in self.ratios.chunk_by(|one, next| one.group == next.group) {
            print_line(&group[0].group, &|row| {
                let own = group.iter().filter(|it| it.row == row);
                own.map(|it| format!("{:.2}x", it.ratio)).collect::<Vec<_>>().join(", ")
            });
        }
    }
}

/// All threads stop when the first has done its share, so none is measured running alone.
fn throughput<T, F: FnMut() -> T>(
    threads: usize,
    calls: u64,
    caller: &(impl Fn() -> F + Sync),
) -> Duration {
    let stop = AtomicBool::new(false);
    let runs = on_threads(threads, || {
        let mut decide = caller();
        let (start, mut done) = (Instant::now(), 0);
        while done * (threads as u64) < calls && !stop.load(Relaxed) {
            for _ in 0..BATCH {
                black_box(decide());
            }
            done += BATCH;
        }
        stop.store(true, Relaxed);
        (start.elapsed(), done)
    });
    let elapsed = runs.iter().map(|run| run.0).max().unwrap();
    let done: u64 = runs.iter().map(|run| run.1).sum();
    elapsed.mul_f64(calls as f64 / done as f64).max(Duration::from_nanos(1))
}

/// What many calls have come to, when each was timed by itself.
struct Sample {
    /// The 99.9th percentile. It includes one read of the counter.
    tail: Duration,
    percent_passed: f64,
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p99.9 {:>5} ns, {:.1}% passed", self.tail.as_nanos(), self.percent_passed)
    }
}

fn sample<T, E, F: FnMut() -> Result<T, E>>(
    threads: usize,
    caller: &(impl Fn() -> F + Sync),
) -> Sample {
    let clock = quanta::Clock::new();
    let stop = AtomicBool::new(false);
    let runs = on_threads(threads, || {
        let mut decide = caller();
        let mut samples = Vec::with_capacity(LATENCY_SAMPLES);
        while samples.len() < LATENCY_SAMPLES && !stop.load(Relaxed) {
            let start = clock.raw();
            let passed = black_box(decide()).is_ok();
            samples.push((clock.raw().saturating_sub(start) as u32, passed));
        }
        stop.store(true, Relaxed);
        samples
    });
    let mut samples = runs.concat();
    samples.sort_unstable();
    let ticks = samples[samples.len() * 999 / 1000].0;
    let passed = samples.iter().filter(|sample| sample.1).count() as f64 / samples.len() as f64;
    Sample { tail: clock.delta(0, ticks.into()), percent_passed: passed * 100.0 }
}
