//! A limiter on a real clock, in a test that has paused Tokio's time.
//!
//! A sleep then takes no real time, and a waiter would spin until its turn had really come. So the
//! limiter's time skips what Tokio's has skipped. Outside such tests, Tokio's time is the real one.

use std::time::Instant;

use super::Claims;
use crate::{engine::AnyStore, units::Nanos};

fn stores(claims: Claims<'_>) -> impl Iterator<Item = &AnyStore<'_>> {
    claims.distinct().map(|(_, claim)| claim.limit.store)
}

/// The times at the start of a sleep.
pub(super) struct Watch {
    real: Instant,
    tokio: tokio::time::Instant,
    /// Each limiter's time, and the reading of its clock.
    limiters: Vec<(Nanos, Nanos)>,
}

impl Watch {
    pub(super) fn start(claims: Claims<'_>) -> Self {
        // Tokio's is read last here and first below, so a stall cannot make it look ahead.
        let real = Instant::now();
        let limiters = stores(claims).map(|it| (it.now(), Nanos(it.clock().now_nanos()))).collect();
        Self { real, limiters, tokio: tokio::time::Instant::now() }
    }

    pub(super) fn catch_up(&self, claims: Claims<'_>) {
        let tokio = self.tokio.elapsed();
        if tokio <= 2 * self.real.elapsed() {
            return;
        }
        for (store, &(time, reading)) in stores(claims).zip(&self.limiters) {
            // A manual clock has ticked less than the real time, and one that follows Tokio's more.
            let ticked = Nanos(store.clock().now_nanos()).since(reading).duration();
            let real = self.real.elapsed();
            if (real / 2..=2 * real).contains(&ticked) {
                store.skip(time.plus(Nanos::saturating_from(tokio)).since(store.now()));
            }
        }
    }
}
