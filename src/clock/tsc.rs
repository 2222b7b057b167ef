use std::{fs, num::NonZeroU64, sync::LazyLock};

use super::{
    Clock, OsClock, raw, system_time,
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
static SCALE: LazyLock<Option<NonZeroU64>> = LazyLock::new(|| {
    // Ticks of exactly 1 ns mean that `quanta` found no counter.
    let has_counter =
        cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) && kernel_trusts_counter();
    let is_sound = has_counter && COUNTER.delta_as_nanos(0, 1 << 32) != 1 << 32;
    is_sound.then(|| calibrate(ticks, raw::now))?
});
pub(super) static OS: LazyLock<OsClock> = LazyLock::new(OsClock::new);
#[cfg(not(loom))]
static WATCH: Watch = Watch::new();
/// Loom's atomics cannot be made at compile time.
#[cfg(loom)]
static WATCH: LazyLock<Watch> = LazyLock::new(Watch::default);

/// `quanta` asks only CPUID. Linux also watches the counter, and drops it when cores disagree.
fn kernel_trusts_counter() -> bool {
    !cfg!(all(target_os = "linux", target_arch = "x86_64"))
        || fs::read_to_string(CLOCKSOURCE).is_ok_and(|source| source.trim() == "tsc")
}

/// Nanoseconds a tick, with `SCALE_BITS` fractional bits.
///
/// `quanta`'s own figure can be off by 1 in 1,000, when its thread is interrupted between reading the
/// two clocks. Here each reading of the OS clock lies between two of the counter, so the error is known.
fn calibrate(ticks: impl Fn() -> u64, os: impl Fn() -> Nanos) -> Option<NonZeroU64> {
    let sample = |_| {
        let (before, time, after) = (ticks(), os(), ticks());
        (after.abs_diff(before) / 2 + 1, before.midpoint(after), time)
    };
    let best = || (0..32).map(sample).min();
    let (first_doubt, first_tick, start) = best()?;
    loop {
        let (doubt, tick, end) = best()?;
        let (ticked, span) = (tick.saturating_sub(first_tick), end.since(start));
        if ticked / PRECISION >= first_doubt + doubt || span > LONGEST_CALIBRATION {
            let scale = (u128::from(span.0) << SCALE_BITS).checked_div(ticked.into())?;
            return NonZeroU64::new(scale.try_into().ok()?);
        }
    }
}

/// What `quanta` reads. Its own function is not inlined, and without the call a refusal takes 4% less.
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
        Nanos(OS.now_nanos())
    }

    fn wall(&self) -> Nanos {
        system_time()
    }
}

/// The default clock: the processor's time-stamp counter, or [`OsClock`] where that is not sound.
///
/// The first one in a process calibrates the counter to within 20 parts in a million, which takes a few
/// milliseconds. It follows no time daemon, so it drifts from other clocks: do not mix their instants. If the counter ever
/// falls back, as it may after a suspend, time goes on by the OS clock.
#[derive(Clone, Copy, Debug)]
pub struct TscClock {
    /// See [`calibrate`].
    scale: Option<NonZeroU64>,
}

impl TscClock {
    /// The counter if this machine's is sound, and otherwise the OS clock.
    #[must_use]
    pub fn new() -> Self {
        // Initialised here, so that no decision can wait for it.
        LazyLock::force(&OS);
        Self { scale: *SCALE }
    }

    /// Whether this reads the counter. If not, it reads the OS clock.
    #[inline]
    #[must_use]
    pub fn uses_tsc(&self) -> bool {
        self.scale.is_some() && !WATCH.has_failed()
    }

    #[cold]
    fn read_slowly(self) -> u64 {
        self.scale.map_or_else(|| OS.now_nanos(), |scale| WATCH.check(&Machine(scale)).0)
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

impl Clock for TscClock {
    #[inline]
    fn is_monotonic(&self) -> bool {
        true
    }

    #[inline]
    fn as_tsc(&self) -> Option<Self> {
        Some(*self)
    }

    #[inline(always)]
    fn now_nanos(&self) -> u64 {
        match self.scale.map(counter) {
            Some(reading) if WATCH.expects(reading) => reading.0,
            _ => self.read_slowly(),
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::{cell::Cell, time::Instant};

    use super::*;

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
