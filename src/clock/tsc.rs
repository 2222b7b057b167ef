//! The default clock, which reads the processor's time-stamp counter.

use std::{fs, num::NonZeroU64, sync::LazyLock};

use super::{
    raw,
    system::{fix_monotonic_origin, monotonic_time, system_time},
    watch::{Sources, Watch},
};
use crate::base::Nanos;

/// Fractional bits of the nanoseconds in a tick. An x86 counter ticks faster than once a
/// nanosecond, so all 64 can be used and the product needs no shift. Arm counters are slower.
const SCALE_BITS: u32 = if cfg!(target_arch = "x86_64") { 64 } else { 32 };
/// Calibration ends when it is sure to one part in this, or else after `LONGEST_CALIBRATION`.
const PRECISION: u64 = 70_000;
const LONGEST_CALIBRATION: Nanos = Nanos(200_000_000);

const CLOCKSOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

static COUNTER: LazyLock<quanta::Clock> = LazyLock::new(quanta::Clock::new);
/// The result of [`calibrate`], if this machine has a sound counter.
static SCALE: LazyLock<Option<NonZeroU64>> =
    LazyLock::new(|| if has_sound_counter() { calibrate(ticks, raw::now) } else { None });
#[cfg(not(loom))]
static WATCH: Watch = Watch::new();
/// Loom's atomics cannot be made at compile time.
#[cfg(loom)]
static WATCH: LazyLock<Watch> = LazyLock::new(Watch::default);

fn has_sound_counter() -> bool {
    cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
        && kernel_trusts_counter()
        // Ticks of exactly 1 ns mean that `quanta` found no counter.
        && COUNTER.delta_as_nanos(0, 1 << 32) != 1 << 32
}

/// `quanta` asks only CPUID. Linux also watches the counter, and drops it when cores disagree.
fn kernel_trusts_counter() -> bool {
    !cfg!(all(target_os = "linux", target_arch = "x86_64"))
        || fs::read_to_string(CLOCKSOURCE).is_ok_and(|source| source.trim() == "tsc")
}

/// A reading of the OS clock, and where the counter stood at that moment.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CalibrationPoint {
    /// How far `tick` may be off. It comes first, so that the least point is the most exact.
    uncertainty: u64,
    tick: u64,
    time: Nanos,
}

/// Measures the nanoseconds in a tick, with `SCALE_BITS` fractional bits.
///
/// `quanta`'s own figure can be off by 1 in 1,000, when its thread is interrupted between reading the
/// two clocks. Here each reading of the OS clock lies between two of the counter, so the error is known.
fn calibrate(ticks: impl Fn() -> u64, os: impl Fn() -> Nanos) -> Option<NonZeroU64> {
    let measure = || {
        let before = ticks();
        let time = os();
        let after = ticks();
        let uncertainty = after.abs_diff(before) / 2 + 1;
        CalibrationPoint { uncertainty, tick: before.midpoint(after), time }
    };
    let best_of_several = || (0..32).map(|_| measure()).min();
    let start = best_of_several()?;
    loop {
        let end = best_of_several()?;
        let ticked = end.tick.saturating_sub(start.tick);
        let span = end.time.since(start.time);
        let is_precise = ticked / PRECISION >= start.uncertainty + end.uncertainty;
        if is_precise || span > LONGEST_CALIBRATION {
            let scale = (u128::from(span.0) << SCALE_BITS).checked_div(ticked.into())?;
            return NonZeroU64::new(scale.try_into().ok()?);
        }
    }
}

/// Reads the counter as `quanta` does. That crate's function is not inlined, and without the call a
/// refusal takes 4% less.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline]
fn ticks() -> u64 {
    COUNTER.raw()
}

#[inline(always)]
fn counter(scale: NonZeroU64) -> Nanos {
    Nanos(((u128::from(ticks()) * u128::from(scale.get())) >> SCALE_BITS) as u64)
}

/// This machine's clocks, with the scale of its counter.
struct Machine(NonZeroU64);

impl Sources for Machine {
    fn counter(&self) -> Nanos {
        counter(self.0)
    }

    fn os(&self) -> Nanos {
        monotonic_time()
    }

    fn wall(&self) -> Nanos {
        system_time()
    }
}

/// The default clock: the processor's time-stamp counter, or [`OsClock`](crate::OsClock) where that is not sound.
///
/// The first one in a process calibrates the counter to within 20 parts in a million, which takes a few
/// milliseconds. It follows no time daemon, so it drifts from other clocks: do not mix their instants. If the counter ever
/// falls back, as it may after a suspend, time goes on by the OS clock.
#[derive(Clone, Copy, Debug)]
pub struct TscClock {
    /// The result of [`calibrate`]. Without one, this reads the OS clock.
    scale: Option<NonZeroU64>,
}

impl TscClock {
    /// The counter if this machine's is sound, and otherwise the OS clock.
    #[must_use]
    pub fn new() -> Self {
        // Both are initialised here, so that no decision can wait for them.
        fix_monotonic_origin();
        Self { scale: *SCALE }
    }

    /// Whether this reads the counter. If not, it reads the OS clock.
    #[inline]
    #[must_use]
    pub fn uses_tsc(&self) -> bool {
        self.scale.is_some() && !WATCH.has_failed()
    }

    /// The time in nanoseconds.
    #[inline(always)]
    pub(super) fn read(&self) -> u64 {
        match self.scale.map(counter) {
            Some(reading) if WATCH.expects(reading) => reading.0,
            _ => self.read_slowly(),
        }
    }

    #[cold]
    fn read_slowly(self) -> u64 {
        match self.scale {
            Some(scale) => WATCH.check(&Machine(scale)).0,
            None => monotonic_time().0,
        }
    }

    /// The wall time at a `reading` that this clock has just given.
    #[inline(always)]
    pub(crate) fn wall_at(self, reading: u64) -> Nanos {
        if self.uses_tsc() { WATCH.wall_at(Nanos(reading)) } else { system_time() }
    }
}

impl Default for TscClock {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::{cell::Cell, time::Instant};

    use super::*;
    use crate::clock::Clock;

    /// The clock's span lies between two spans of the OS clock, however long the thread stalls.
    #[test]
    fn the_counter_and_the_fallback_count_nanoseconds() {
        let fallback = TscClock { scale: None };
        assert!(!fallback.uses_tsc());
        for clock in [TscClock::new(), fallback] {
            let (outer, start, inner) = (Instant::now(), clock.now_nanos(), Instant::now());
            clock.sleep_until(start + 5_000_000);
            let (inner, end, outer) = (inner.elapsed(), clock.now_nanos(), outer.elapsed());
            let span = u128::from(end - start);
            assert!(span >= 4_950_000 && span * 100 >= inner.as_nanos() * 99, "{span}");
            assert!(span * 99 <= outer.as_nanos() * 100, "{span}");
        }
    }

    #[test]
    fn calibration_is_within_20_parts_in_a_million_wherever_it_is_interrupted() {
        for every in 4..200 {
            let (nanos, calls) = (Cell::new(0), Cell::new(0));
            let read = || {
                calls.update(|calls| calls + 1);
                nanos.update(|it| it + if calls.get() % every == 0 { 1_000 * every } else { 25 });
                nanos.get()
            };
            let scale = calibrate(|| 3 * read(), || Nanos(read())).unwrap().get();
            let exact = ((1u128 << SCALE_BITS) / 3) as u64;
            assert!(scale.abs_diff(exact) <= exact / 50_000, "{every}");
        }
    }
}
