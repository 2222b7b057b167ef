//! No use of the client waits without end, and its cap still holds.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};

use super::*;

/// A body with so many `pieces`, each of which takes a `gap`.
fn slow_body(pieces: usize, gap: Duration) -> Response<reqwest::Body> {
    let frames = stream::iter(0..pieces).then(move |_| async move {
        sleep(gap).await;
        Ok::<_, Infallible>(Frame::data(Bytes::from_static(b"x")))
    });
    Response::new(reqwest::Body::wrap(StreamBody::new(frames)))
}

#[tokio::test]
async fn pages_of_any_size_can_be_sent_together_and_read_afterwards() {
    for size in [2, 8 << 20] {
        let site = Site::of(Router::new().fallback(async move || vec![b'x'; size])).await;
        let client = HostLimits::new("1000/s".parse().unwrap(), 4, 10).unwrap().client(direct());
        let (client, url) = (client.unwrap(), format!("http://{}/page", site.0));
        let sending = join_all((0..9).map(|_| client.get(&url).send()));
        for response in timeout(millis(60_000), sending).await.unwrap() {
            let response = response.unwrap();
            assert_eq!(
                (response.url().as_str(), response.content_length()),
                (&*url, Some(size as u64))
            );
            assert_eq!(response.bytes().await.unwrap().len(), size);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn bodies_that_are_being_read_count_against_the_cap() {
    let client = mocked(&limits("1000/s", 2), |_| async { slow_body(3, millis(5_000)) });
    let start = Instant::now();
    let fetch = async |_| {
        let response = client.get(URL).send().await.unwrap();
        // The caller opens a file for the body.
        sleep(millis(50)).await;
        response.bytes().await.unwrap();
        start.elapsed().as_secs()
    };
    assert_eq!(join_all((0..5).map(fetch)).await, [15, 15, 30, 30, 45]);
}

#[tokio::test(start_paused = true)]
async fn bodies_that_are_read_under_a_limit_on_bandwidth_count_against_the_cap() {
    let client = mocked(&limits("1000/s", 2), |_| async {
        let pieces =
            [400_000; 3].map(|len| Ok::<_, Infallible>(Frame::data(Bytes::from(vec![0; len]))));
        Response::new(reqwest::Body::wrap(StreamBody::new(stream::iter(pieces))))
    });
    let bandwidth = Limiter::with_clock("100kB/s".parse().unwrap(), TokioClock::new());
    let open = AtomicU64::new(0);
    let fetch = async |_| {
        let mut response = client.get(URL).send().await.unwrap();
        assert!(open.fetch_add(1, Relaxed) < 2);
        while let Some(piece) = response.chunk().await.unwrap() {
            bandwidth.acquire_in_parts(piece.len() as u64).await.unwrap();
        }
        open.fetch_sub(1, Relaxed);
    };
    join_all((0..6).map(fetch)).await;
}

#[tokio::test(start_paused = true)]
async fn a_body_counts_again_when_its_reader_comes_back_and_never_waits_for_that() {
    let client = mocked(&limits("1000/s", 1), |_| async { slow_body(2, millis(5_000)) });
    let [first, second] = [client.get(URL).send().await, client.get(URL).send().await];
    let start = Instant::now();
    let (first, second, third) =
        tokio::join!(first.unwrap().bytes(), second.unwrap().bytes(), async {
            client.get(URL).send().await.unwrap();
            start.elapsed()
        });
    assert_eq!((first.unwrap().len(), second.unwrap().len(), third), (2, 2, millis(10_000)));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_left_half_read_holds_nobody_up_for_long() {
    let client = mocked(&limits("1000/s", 1), |_| async { slow_body(9, millis(5_000)) });
    let mut between_pieces = client.get(URL).send().await.unwrap();
    between_pieces.chunk().await.unwrap();
    let mut given_up = timeout(millis(1_500), client.get(URL).send()).await.unwrap().unwrap();
    assert!(timeout(millis(100), given_up.chunk()).await.is_err());
    timeout(millis(1_500), client.get(URL).send()).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_call_inside_a_loop_over_buffered_calls_gets_through() {
    let client = mocked(&limits("10/s burst=1", 2), |_| async {
        sleep(millis(300)).await;
        ok()
    });
    let mut pages = stream::iter(0..20).map(|_| client.get(URL).send()).buffered(10);
    let crawl = async {
        let mut count = 0;
        // Nobody polls the other nine while the inner call is made.
        while let Some(page) = pages.next().await {
            page.unwrap().bytes().await.unwrap();
            client.get(URL).send().await.unwrap();
            count += 1;
        }
        count
    };
    assert_eq!(timeout(millis(60_000), crawl).await, Ok(20));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_never_answered_does_not_keep_the_last_of_an_allowance() {
    let client = mocked(&limits("1000/s", 8), |request| async move {
        if request.url().path() == "/hang" {
            std::future::pending::<()>().await;
        }
        response(200, &[("ratelimit", "limit=9, remaining=1, reset=30")])
    });
    client.get(URL).send().await.unwrap();
    let start = Instant::now();
    tokio::select! {
        biased;
        _ = client.get(format!("{URL}hang")).send() => panic!("it is never answered"),
        next = client.get(URL).send() => drop(next.unwrap()),
    }
    assert_eq!(start.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_cannot_end_in_time_fails_at_once() {
    let limits = limits("100/s", 1);
    let client = mocked(&limits, |_| async { ok() });
    let impatient = mocked(&limits.clone().max_wait(millis(1_000)), |_| async { ok() });
    limits.limiter().key(HOST).pause(millis(60_000));
    let start = Instant::now();
    // The first call has the only permit, and waits for the end of the pause.
    let (patient, ()) = tokio::join!(client.get(URL).send(), async {
        for call in [client.get(URL).timeout(millis(1_000)), impatient.get(URL)] {
            let denied = denial(call.send().await);
            assert_eq!(
                (denied.reason(), denied.retry_after()),
                (Reason::Paused, Some(millis(59_010)))
            );
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
    });
    assert_eq!((patient.unwrap().status().as_u16(), start.elapsed().as_secs()), (200, 60));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_covers_the_wait_for_a_permit_and_what_is_left_of_it_the_call() {
    let seen = Arc::new(AtomicU64::new(0));
    let client = mocked(&limits("100/s", 1), {
        let seen = Arc::clone(&seen);
        move |request| {
            seen.store(request.timeout().map_or(0, Duration::as_secs), Relaxed);
            async {
                sleep(millis(3_000)).await;
                ok()
            }
        }
    });
    let start = Instant::now();
    let call = async |seconds| {
        let result = client.get(URL).timeout(Duration::from_secs(seconds)).send().await;
        (result.is_ok(), start.elapsed().as_secs())
    };
    assert_eq!(join_all([60, 2, 10].map(call)).await, [(true, 3), (false, 2), (true, 6)]);
    assert_eq!(seen.load(Relaxed), 7);
}

#[tokio::test(start_paused = true)]
async fn callers_who_give_up_leave_nothing_behind() {
    let limits = limits("1/s burst=1", 3);
    let client = mocked(&limits, |_| async { slow_body(9, millis(5_000)) });
    let fetch = async |patience| {
        let call = async { client.get(URL).send().await.unwrap().bytes().await };
        timeout(millis(patience), call).await.unwrap_err()
    };
    join_all((0..50).map(|index| fetch(100 + 37 * index))).await;
    sleep(millis(1_000)).await;

    let start = Instant::now();
    let fetch = async |_| {
        let response = client.get(URL).send().await.unwrap();
        let began = start.elapsed().as_millis();
        response.bytes().await.unwrap();
        began
    };
    assert_eq!(join_all((0..4).map(fetch)).await, [0, 1_000, 2_000, 45_000]);
}

#[tokio::test(start_paused = true)]
async fn a_cap_of_nothing_and_a_cost_that_never_fits_are_errors() {
    let closed = mocked(&limits("100/s", 0), |_| async { ok() });
    assert_eq!(denial(closed.get(URL).send().await).retry_after(), None);
    let costly = mocked(&limits("100/s", 1).cost(|_, _| 101), |_| async { ok() });
    assert_eq!(denial(costly.get(URL).send().await).reason(), Reason::TooLarge);
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_does_not_keep_a_hosts_only_call() {
    let client = mocked(&limits("1000/s", 8), |request| async move {
        sleep(millis(if request.url().path() == "/poll" { 600_000 } else { 0 })).await;
        response(200, &[("ratelimit", "limit=1, remaining=0, reset=1")])
    });
    client.get(URL).send().await.unwrap();
    tokio::spawn(client.get(format!("{URL}poll")).send());
    sleep(millis(1_500)).await;
    timeout(millis(1_000), client.get(URL).send()).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn hundreds_of_stalled_calls_hold_another_up_only_briefly() {
    let client = mocked(&limits("1000/s", 4), |_| async {
        sleep(millis(10)).await;
        ok()
    });
    let mut stalled = stream::iter(0..500).map(|_| client.get(URL).send()).buffer_unordered(500);
    stalled.next().await;
    timeout(millis(1_500), client.get(URL).send()).await.unwrap().unwrap();
    assert_eq!(stalled.filter(|page| std::future::ready(page.is_ok())).count().await, 499);
}

#[tokio::test(start_paused = true)]
async fn calls_wait_for_room_in_a_leaky_bucket() {
    let client = mocked(&limits("leaky-bucket 1/s", 4), |_| async { response(200, &[("a", "b")]) });
    let start = Instant::now();
    let responses = join_all((0..12).map(|_| client.get(URL).send())).await;
    assert_eq!((responses.iter().flatten().count(), start.elapsed().as_secs()), (12, 11));
}

#[tokio::test(start_paused = true)]
async fn those_who_wait_for_the_cap_count_against_a_timeout_too() {
    let client = mocked(&limits("1/s", 2), |_| async { ok() });
    let start = Instant::now();
    tokio::join!(join_all((0..19).map(|_| client.get(URL).send())), async {
        assert_eq!(
            denial(client.get(URL).timeout(millis(5_000)).send().await).reason(),
            Reason::Limit
        );
        assert_eq!(start.elapsed(), Duration::ZERO);
    });
}

#[tokio::test(start_paused = true)]
async fn the_same_limits_twice_are_an_error_and_a_retry_is_not() {
    struct Twice;

    #[async_trait::async_trait]
    impl Middleware for Twice {
        async fn handle(
            &self,
            request: reqwest::Request,
            extensions: &mut Extensions,
            next: Next<'_>,
        ) -> reqwest_middleware::Result<reqwest::Response> {
            let first = next.clone().run(request.try_clone().unwrap(), extensions);
            _ = timeout(millis(1), first).await;
            next.run(request, extensions).await
        }
    }

    let limits = limits("10/d", 1);
    let slow = || {
        Mock(|_| async {
            sleep(millis(5)).await;
            ok()
        })
    };
    let builder = || ClientBuilder::new(direct().build().unwrap());
    let retrying = builder().with(Twice).with(limits.clone()).with(slow()).build();
    retrying.get(URL).send().await.unwrap();
    assert_eq!(limits.limiter().key(HOST).available(), 8);
    let doubled = builder().with(limits.clone()).with(limits).with(slow()).build();
    assert!(doubled.get(URL).send().await.unwrap_err().to_string().contains("twice"));
}
