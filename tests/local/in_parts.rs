//! A cost of any size, taken piece by piece.

use tickgate::Limiter;

use crate::*;

#[test]
fn a_cost_far_above_the_limit_takes_as_long_as_the_policy_needs() {
    // How long 10,000 units take, in ms.
    for (text, takes) in [
        ("1000/s burst=64", 9_936),
        ("1000/s burst=1", 9_999),
        ("1000/s burst=20000", 0),
        ("leaky-bucket 1000/s capacity=1", 9_999),
        ("leaky-bucket 1000/s capacity=20000", 9_990),
        ("fixed-window 1000/s", 9_000),
        ("fixed-window 1000/s start=first", 9_000),
        ("sliding-window 1000/s", 9_999),
        ("rolling-window 1000/s", 9_000),
        ("unlimited", 0),
    ] {
        on_each_limiter!(text, |limiter, clock| {
            assert_eq!(limiter.acquire_in_parts_blocking(10_000), Ok(()));
            let took = clock.now().as_millis();
            assert!((takes..=takes + takes / 50).contains(&took), "{text} took {took} ms");
        });
    }
}

#[test]
fn it_charges_just_its_cost() {
    let limiter = Limiter::with_clock(policy("fixed-window 1000/h"), ManualClock::new());
    for cost in [0, 300, 2_450] {
        limiter.acquire_in_parts_blocking(cost).unwrap();
    }
    assert_eq!(limiter.available(), 250);
}

#[cfg(feature = "tokio")]
mod in_tasks {
    use futures::future::join;
    use tickgate::{Limiter, Reason, TokioClock};
    use tokio::time::{Instant, sleep, timeout};

    use crate::*;

    fn disk() -> Limiter<TokioClock> {
        Limiter::with_clock(policy("200MB/s burst=4MB"), TokioClock::new())
    }

    #[tokio::test(start_paused = true)]
    async fn others_get_their_turns_between_its_pieces() {
        let (disk, start) = (disk(), Instant::now());
        let small = async {
            for _ in 0..10 {
                sleep(millis(13)).await;
                timeout(millis(12), disk.acquire_n(4_000)).await.unwrap().unwrap();
            }
        };
        assert_eq!(join(disk.acquire_in_parts(64_000_000), small).await.0, Ok(()));
        assert!((millis(300)..millis(303)).contains(&start.elapsed()), "{:?}", start.elapsed());
    }

    #[tokio::test(start_paused = true)]
    async fn it_survives_a_smaller_burst_and_fails_only_when_closed() {
        let (disk, start) = (disk(), Instant::now());
        let change_after = async |span, text| {
            sleep(span).await;
            disk.set_policy(policy(text)).unwrap();
        };
        let shrink = change_after(millis(105), "100MB/s burst=100kB");
        assert_eq!(join(disk.acquire_in_parts(64_000_000), shrink).await.0, Ok(()));
        // 25 MB are earned by the change, and the other 39 MB at half the rate.
        assert!((millis(490)..millis(510)).contains(&start.elapsed()), "{:?}", start.elapsed());

        let (ended, ()) =
            join(disk.acquire_in_parts(u64::MAX), change_after(secs(1), "closed")).await;
        assert_eq!(ended.unwrap_err().reason(), Reason::Closed);

        disk.set_policy(policy("1/s")).unwrap();
        let start = Instant::now();
        let (ended, ()) =
            join(disk.acquire_in_parts(u64::MAX), change_after(secs(1), "unlimited")).await;
        assert!(ended.is_ok() && start.elapsed() < millis(1_002));
    }

    #[tokio::test(start_paused = true)]
    async fn dropping_it_charges_only_the_pieces_that_were_granted() {
        let disk = disk();
        assert!(timeout(millis(105), disk.acquire_in_parts(64_000_000)).await.is_err());
        // The last piece was granted after 100 ms, and what has been earned since is there.
        assert_eq!((disk.waiting(), disk.available()), (0, 1_000_000));
    }

    #[tokio::test(start_paused = true)]
    async fn it_can_run_in_a_task_of_its_own() {
        let disk = std::sync::Arc::new(disk());
        let task = tokio::spawn(async move { disk.acquire_in_parts(5_000_000).await });
        assert_eq!(task.await.unwrap(), Ok(()));
    }
}
