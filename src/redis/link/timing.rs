//! How long the link waits, and how it counts a wait.

use std::{pin::pin, time::Duration};

use tokio::time::timeout;

use crate::base::Nanos;

/// The pause after the first failed attempt to connect. It doubles after each further one.
pub(super) const FIRST_RETRY: Duration = Duration::from_millis(25);
/// The longest pause between two attempts to connect.
pub(in crate::redis) const LAST_RETRY: Nanos = Nanos(1_000_000_000);
/// An attempt to connect gets at least this long: it takes several round trips.
pub(super) const MIN_CONNECT_TIME: Duration = Duration::from_secs(2);
/// How often a server is pinged, and how often a sentinel is asked for the primary.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);

/// The output of `work`, if it comes within `span`. The time is counted in four parts, so a stall of our
/// own runtime uses up one of them, and is not blamed on Redis.
pub(super) async fn within<T>(span: Duration, work: impl Future<Output = T>) -> Option<T> {
    const PARTS: u32 = 4;
    let mut work = pin!(work);
    for _ in 0..PARTS {
        if let Ok(output) = timeout(span / PARTS, &mut work).await {
            return Some(output);
        }
    }
    None
}
