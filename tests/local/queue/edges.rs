//! Who is woken, who fails and when, and reservations among waiters.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::Wake,
};

use super::*;

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Polls `wait`, which must not end, and returns whether it has been woken since.
fn watched<F: Future>(wait: &mut Pin<Box<F>>) -> impl Fn() -> bool + use<F> {
    let flag = Arc::new(Flag::default());
    let waker = Waker::from(Arc::clone(&flag));
    assert!(wait.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    move || flag.0.load(Relaxed)
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_moves_to_another_task_is_woken_there() {
    on_each_queue!("1/h", |limiter, _, _| {
        limiter.try_acquire().unwrap();
        let mut wait = Box::pin(limiter.acquire());
        let (before, after) = (watched(&mut wait), watched(&mut wait));
        limiter.refund(1);
        assert_eq!((before(), after()), (false, true));
    });
}

#[tokio::test(start_paused = true)]
async fn a_raise_wakes_all_whose_timers_are_now_late() {
    on_each_queue!("1/h", |limiter, _, owner| {
        limiter.try_acquire().unwrap();
        let mut waits = [(); 5].map(|()| Box::pin(limiter.acquire()));
        let woken = waits.each_mut().map(watched);
        owner.set_policy(policy("1/s")).unwrap();
        assert_eq!(woken.map(|is_woken| is_woken()), [true; 5]);
    });
}

#[tokio::test(start_paused = true)]
async fn after_a_charge_a_waiter_fails_when_it_is_first_or_out_of_time() {
    on_each_queue!("1/s", |limiter, start, _| {
        limiter.try_acquire().unwrap();
        let waits = [3, 100, 5].map(|most| limiter.acquire_within(1, secs(most)));
        let ends = spawn(start, waits);
        sleep(millis(1)).await;
        limiter.charge(10);
        assert_eq!(ends.await, [Err(1_000), Ok(11_000), Err(5_000)]);
    });
}

#[tokio::test(start_paused = true)]
async fn a_short_pause_and_a_longer_one_both_reach_those_who_wait() {
    on_each_queue!("fixed-window 1/s", |limiter, start, _| {
        limiter.try_acquire().unwrap();
        let waits = [1_000, 5_000].map(|most| limiter.acquire_within(1, millis(most)));
        let ends = spawn(start, waits);
        sleep(millis(995)).await;
        limiter.pause(millis(15));
        sleep(millis(2)).await;
        limiter.pause(secs(10));
        assert_eq!(ends.await, [Err(995), Err(997)]);
    });
}

#[tokio::test(start_paused = true)]
async fn a_rolling_windows_retry_time_counts_those_who_wait() {
    on_each_queue!("rolling-window 2/s", |limiter, _, _| {
        limiter.try_acquire().unwrap();
        advance(millis(300)).await;
        limiter.try_acquire().unwrap();
        let mut queue = Vec::new();
        for expected in [1_000, 1_700, 2_000, 2_700] {
            queue.push(joined(limiter.acquire()));
            assert_eq!(wait(limiter.try_acquire()), Some(millis(expected)));
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_rolling_window_gets_back_a_turn_that_nobody_heard_of() {
    on_each_queue!("rolling-window 3/s", |limiter, _, _| {
        limiter.try_acquire_n(3).unwrap();
        let unheard = joined(limiter.acquire_n(2));
        limiter.refund(2);
        assert_eq!((limiter.waiting(), limiter.available()), (0, 0));
        drop(unheard);
        assert_eq!(limiter.available(), 2);
    });
}

#[tokio::test(start_paused = true)]
async fn a_reservation_comes_after_a_pause_and_before_the_queue() {
    on_each_queue!("1/s", |limiter, start, _| {
        limiter.pause(secs(10));
        let waiter = spawn(start, [limiter.acquire()]);
        tokio::task::yield_now().await;
        assert_eq!(limiter.reserve(1, FOREVER).unwrap().delay(), secs(10));
        assert_eq!(waiter.await, [Ok(11_000)]);
    });
}

#[tokio::test(start_paused = true)]
async fn reservations_and_waiters_share_a_leaky_buckets_capacity() {
    on_each_queue!("leaky-bucket 1/s capacity=3", |limiter, _, _| {
        limiter.try_acquire().unwrap();
        let _waiter = joined(limiter.acquire());
        assert_eq!(limiter.reserve(1, FOREVER).unwrap().delay(), secs(1));
        assert_eq!(wait(limiter.reserve(1, FOREVER)), Some(secs(1)));
    });
}

#[tokio::test(start_paused = true)]
async fn a_reservation_shuts_nothing_when_the_queue_has_left() {
    on_each_queue!("10/s", |limiter, _, _| {
        limiter.try_acquire_n(10).unwrap();
        let queue: Vec<_> = (0..1_000).map(|_| joined(limiter.acquire())).collect();
        assert_eq!(limiter.reserve(1, FOREVER).unwrap().delay(), millis(100));
        drop(queue);
        let mut passed = 0;
        for _ in 0..990 {
            advance(millis(100)).await;
            passed += drain(|| limiter.try_acquire());
        }
        assert_eq!(passed, 989);
    });
}
