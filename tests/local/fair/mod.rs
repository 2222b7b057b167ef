//! One total that keys share.

mod floods;
mod operations;
mod shares;
mod tenants;
#[cfg(feature = "tokio")]
mod waiting;

use tickgate::{FairLimiter, ManualClock};

use crate::policy;

type Total = FairLimiter<usize, ManualClock>;

fn total(text: &str, max_keys: usize) -> (Total, ManualClock) {
    let clock = ManualClock::new();
    (FairLimiter::builder(policy(text), max_keys).clock(clock.clone()).build().unwrap(), clock)
}
