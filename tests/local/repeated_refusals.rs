//! A thread that floods a limiter on the default clock is given its last refusal again. That must end
//! with whatever ends the refusal.

use std::{thread, time::Instant};

use tickgate::Limiter;

use crate::*;

fn flood(limiter: &Limiter) {
    assert!((0..20_000).all(|_| limiter.try_acquire().is_err()));
}

#[test]
fn the_call_after_any_change_sees_it() {
    let changes: [fn(&Limiter); 3] = [
        |limiter| limiter.refund(1),
        |limiter| {
            limiter.set_policy(policy(&limiter.policy().to_string().replace("5", "9"))).unwrap()
        },
        |limiter| limiter.set_policy(Policy::unlimited()).unwrap(),
    ];
    for text in ["5/h", "fixed-window 5/h", "rolling-window 5/h"] {
        for change in changes {
            let limiter = Limiter::new(policy(text));
            limiter.try_acquire_n(5).unwrap();
            flood(&limiter);
            thread::scope(|scope| _ = scope.spawn(|| change(&limiter)));
            assert_eq!(limiter.try_acquire(), Ok(()), "{text}");
        }
    }
}

#[test]
fn a_smaller_cost_and_another_limiter_get_their_own_answers() {
    let [limiter, other] = [(); 2].map(|()| Limiter::new(policy("5/h")));
    limiter.try_acquire_n(4).unwrap();
    assert!((0..20_000).all(|_| limiter.try_acquire_n(2).is_err()));
    assert_eq!((other.try_acquire_n(2), limiter.try_acquire()), (Ok(()), Ok(())));
}

/// Only the real clock has ticks. A slow machine makes this test weaker, and cannot make it fail.
#[test]
fn no_call_is_refused_once_its_wait_has_passed() {
    let limiter = Limiter::new(policy("1/60ms"));
    limiter.try_acquire().unwrap();
    // The two clocks may differ a little.
    let due = Instant::now() + millis(61);
    loop {
        let is_due = Instant::now() >= due;
        if limiter.try_acquire().is_ok() {
            return;
        }
        assert!(!is_due);
    }
}
