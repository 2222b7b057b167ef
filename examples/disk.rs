//! Threads share a disk's 200 MB/s. Reads weigh 9 and compaction 1, and a controller changes the rate each second.
//!
//! `cargo run --release --example disk` runs for about 13 s, and prints what each got. It touches no real disk.

use std::{
    error::Error,
    io::{self, Write},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use tickgate::{FairLimiter, Policy, PolicyError, Rate, Throttled};

type Bytes = u64;
type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

const MB: Bytes = 1_000_000;
const BURST: Bytes = 4 * MB;
const SMALLEST_REQUEST: Bytes = 4_000;
const LARGEST_REQUEST: Bytes = 64 * MB;
const SECOND: Duration = Duration::from_secs(1);
/// What the controller allows in each second. A real one would go by the disk's latency.
const RATES: [Bytes; 6] = [200 * MB, 150 * MB, 250 * MB, 100 * MB, 300 * MB, 200 * MB];

fn policy(rate: Bytes) -> Result<Policy, PolicyError> {
    Policy::token_bucket(Rate::new(rate, SECOND), BURST)
}

struct Disk {
    bandwidth: FairLimiter<str>,
    read: AtomicU64,
    compacted: AtomicU64,
    is_over: AtomicBool,
}

impl Disk {
    /// Waits until the disk may read so many `bytes`. They may be far more than the burst.
    fn read(&self, bytes: Bytes) -> Outcome<()> {
        self.bandwidth.key("reads").weight(9).acquire_in_parts_blocking(bytes)?;
        self.read.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Writes without a break. `Throttled` passes each piece on as soon as it is paid for.
    fn compact(&self, seed: u64) -> Outcome<()> {
        let mut file =
            Throttled::new(CountingFile(&self.compacted), self.bandwidth.key("compaction"));
        let zeros = vec![0; LARGEST_REQUEST as usize];
        for bytes in self.requests(seed, LARGEST_REQUEST) {
            file.write_all(&zeros[..bytes as usize])?;
        }
        Ok(())
    }

    fn read_without_a_break(&self, seed: u64) -> Outcome<()> {
        self.requests(seed, LARGEST_REQUEST).try_for_each(|bytes| self.read(bytes))
    }

    /// Reads up to 64 kB about each millisecond, and prints how long that has had to wait.
    fn read_lightly(&self) -> Outcome<()> {
        let mut waits = Vec::new();
        for bytes in self.requests(0, 64_000) {
            let asked = Instant::now();
            self.read(bytes)?;
            waits.push(asked.elapsed());
            thread::sleep(Duration::from_millis(1));
        }
        waits.sort();
        let p99 = waits[waits.len() * 99 / 100];
        println!("  99% of {} reads waited for {p99:.1?} at most", waits.len());
        Ok(())
    }

    /// The sizes of one thread's requests, until the run is over. Each order of magnitude is as likely as another.
    fn requests(&self, seed: u64, largest: Bytes) -> impl Iterator<Item = Bytes> {
        let mut random = fastrand::Rng::with_seed(seed);
        let doublings = largest.div_ceil(SMALLEST_REQUEST).next_power_of_two().ilog2();
        let size = move || (SMALLEST_REQUEST << random.u32(0..=doublings)).min(largest);
        std::iter::repeat_with(size).take_while(|_| !self.is_over.load(Relaxed))
    }

    /// Sets each of the rates for a second, and returns how many bytes they have allowed.
    fn control(&self) -> Outcome<f64> {
        let mut budget = 0.0;
        for rate in RATES {
            self.bandwidth.set_policy(policy(rate)?)?;
            let since = Instant::now();
            thread::sleep(SECOND);
            budget += rate as f64 * since.elapsed().as_secs_f64();
        }
        Ok(budget)
    }
}

/// Stands in for a file, and only counts what is written.
struct CountingFile<'a>(&'a AtomicU64);

impl Write for CountingFile<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.fetch_add(bytes.len() as Bytes, Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Runs two threads of compaction beside so many `busy_readers`, or beside light reads if there are none.
fn run(busy_readers: u64) -> Outcome<()> {
    let disk = &Disk {
        bandwidth: FairLimiter::new(policy(RATES[0])?, 2)?,
        read: AtomicU64::new(0),
        compacted: AtomicU64::new(0),
        is_over: AtomicBool::new(false),
    };
    thread::scope(|scope| {
        let mut threads =
            Vec::from_iter((0..2).map(|seed| scope.spawn(move || disk.compact(seed))));
        for seed in 2..2 + busy_readers {
            threads.push(scope.spawn(move || disk.read_without_a_break(seed)));
        }
        if busy_readers == 0 {
            threads.push(scope.spawn(|| disk.read_lightly()));
        }
        let budget = disk.control();
        disk.is_over.store(true, Relaxed);
        let (ended, mut budget) = (Instant::now(), budget?);
        let compacted = disk.compacted.load(Relaxed) as f64;
        println!("  compaction got {:.1}% of the budget", 100.0 * compacted / budget);

        // The requests that are under way end at the last rate.
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))?;
        budget += RATES[RATES.len() - 1] as f64 * ended.elapsed().as_secs_f64();
        let moved = (disk.read.load(Relaxed) + disk.compacted.load(Relaxed)) as f64;
        println!("  {:.0} MB moved: {:.1}% of the budget", moved / 1e6, 100.0 * moved / budget);
        Ok(())
    })
}

fn main() -> Outcome<()> {
    println!("Light reads, while compaction takes all that it can:");
    run(0)?;
    println!("Four threads of reads that take all that they can too:");
    run(4)
}
