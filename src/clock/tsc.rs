use std::{fs, num::NonZeroU64, sync::LazyLock};

use super::{Clock, OsClock};

/// Fractional bits of the nanoseconds in a tick. An x86 counter ticks faster than once a
/// nanosecond, so all 64 can be used and the product needs no shift. Arm counters are slower.
const SCALE_BITS: u32 = if cfg!(target_arch = "x86_64") { 64 } else { 32 };
/// The ticks over which the calibration is sampled: more than its precision.
const SAMPLE_BITS: u32 = 32;

const CLOCKSOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

static COUNTER: LazyLock<quanta::Clock> = LazyLock::new(quanta::Clock::new);
static SCALE: LazyLock<Option<NonZeroU64>> = LazyLock::new(calibrate);
static FALLBACK: LazyLock<OsClock> = LazyLock::new(OsClock::new);

/// `quanta` asks only CPUID. Linux also watches the counter, and drops it when cores disagree.
fn kernel_trusts_counter() -> bool {
    !cfg!(all(target_os = "linux", target_arch = "x86_64"))
        || fs::read_to_string(CLOCKSOURCE).is_ok_and(|source| source.trim() == "tsc")
}

/// Nanoseconds a tick, with `SCALE_BITS` fractional bits, if the counter is sound.
fn calibrate() -> Option<NonZeroU64> {
    let nanos =
        u128::from(kernel_trusts_counter().then(|| &*COUNTER)?.delta_as_nanos(0, 1 << SAMPLE_BITS));
    // Ticks of exactly 1 ns mean that `quanta` found no counter.
    let scale = (nanos != 1 << SAMPLE_BITS).then_some(nanos << (SCALE_BITS - SAMPLE_BITS))?;
    NonZeroU64::new(scale.try_into().ok()?)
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

/// The default clock: the processor's time-stamp counter, or [`OsClock`] where that is not sound.
///
/// The first one in a process calibrates the counter, which takes about a millisecond and at most
/// 200 ms. It drifts from other clocks by some parts in a million, so do not mix their instants.
#[derive(Clone, Copy, Debug)]
pub struct TscClock {
    /// See [`calibrate`].
    scale: Option<NonZeroU64>,
}

impl TscClock {
    /// The counter if this machine's is sound, and otherwise the OS clock.
    #[must_use]
    pub fn new() -> Self {
        if SCALE.is_some() { Self { scale: *SCALE } } else { Self::fallback() }
    }

    fn fallback() -> Self {
        // Initialised here, so that no decision can wait for it.
        LazyLock::force(&FALLBACK);
        Self { scale: None }
    }

    /// Whether this reads the counter. If not, it reads the OS clock.
    #[must_use]
    pub fn uses_tsc(&self) -> bool {
        self.scale.is_some()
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
    fn now_nanos(&self) -> u64 {
        match self.scale {
            Some(scale) => ((u128::from(ticks()) * u128::from(scale.get())) >> SCALE_BITS) as u64,
            None => fallback_nanos(),
        }
    }
}

#[cold]
fn fallback_nanos() -> u64 {
    FALLBACK.now_nanos()
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::time::Instant;

    use super::*;

    /// The clock's span lies between two spans of the OS clock, however long the thread stalls.
    #[test]
    fn the_counter_and_the_fallback_count_nanoseconds() {
        assert!(!TscClock::fallback().uses_tsc());
        for clock in [TscClock::new(), TscClock::fallback()] {
            let (outer, start, inner) = (Instant::now(), clock.now_nanos(), Instant::now());
            clock.sleep_until(start + 5_000_000);
            let (inner, end, outer) = (inner.elapsed(), clock.now_nanos(), outer.elapsed());
            let span = u128::from(end - start);
            assert!(span >= 4_950_000 && span * 100 >= inner.as_nanos() * 99, "{span}");
            assert!(span * 99 <= outer.as_nanos() * 100, "{span}");
        }
    }
}
