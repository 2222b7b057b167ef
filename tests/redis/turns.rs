//! Nobody starves: not a large cost, not a combined request, and not another process.

use tickgate::{AnyCombined, Limiter, Reason};
use tokio::time::timeout;

use crate::{combined::named, *};

/// Runs `large` while `small` is called over and over by `callers` tasks.
async fn beside<T>(callers: usize, small: impl AsyncFn(), large: impl Future<Output = T>) -> T {
    let crowd = join_all((0..callers).map(async |_| {
        loop {
            small().await;
        }
    }));
    let large = async {
        sleep(ms(50)).await;
        timeout(PATIENCE, large).await.expect("it starves")
    };
    tokio::select! { output = large => output, _ = crowd => unreachable!() }
}

#[tokio::test]
async fn a_large_combined_cost_gets_its_turn() {
    let server = Server::start();
    let process = || {
        let client = server.client();
        (named(&client, "wide", "10000/s"), named(&client, "narrow", "1000/s burst=400"))
    };
    let ((wide, narrow), (other_wide, other_narrow)) = (process(), process());
    let local = Limiter::new("1000/s burst=400".parse().unwrap());
    let both = |wide: &RedisLimiter<str>, narrow: &RedisLimiter<str>, cost| {
        let (wide, narrow) = (wide.clone(), narrow.clone());
        async move {
            AnyCombined::new([wide.key("k").claim(cost), narrow.key("k").claim(cost)])
                .acquire()
                .await
                .unwrap()
        }
    };
    let large = || both(&wide, &narrow, 300);
    beside(3, async || both(&wide, &narrow, 20).await, large()).await;
    beside(3, async || narrow.key("k").acquire_n(20).await.unwrap(), large()).await;
    beside(3, async || _ = narrow.key("k").try_acquire_n(2).await, large()).await;
    beside(3, async || both(&other_wide, &other_narrow, 20).await, large()).await;
    let mixed = AnyCombined::new([wide.key("k").claim(300), local.claim(300).into()]);
    beside(3, async || local.acquire_n(20).await.unwrap(), mixed.acquire()).await.unwrap();
    // Both kinds of limit are busy at once.
    let mixed = AnyCombined::new([narrow.key("k").claim(300), local.claim(300).into()]);
    let small = async || _ = tokio::join!(local.acquire_n(20), narrow.key("k").acquire_n(20));
    beside(3, small, mixed.acquire()).await.unwrap();
}

#[tokio::test]
async fn a_combined_waiter_stands_only_where_it_must_and_obeys_a_change() {
    let server = Server::start();
    let client = server.client();
    let (shared, own) = (named(&client, "shared", "100/s"), named(&client, "own", "1/h"));
    own.try_acquire("k").await.unwrap();
    let request = AnyCombined::new([shared.key("all").claim(100), own.key("k").claim(1)]);
    assert_eq!(request.acquire_within(PATIENCE).await.unwrap_err().index(), 1);
    let meanwhile = async |change: &str| {
        until(async || own.key("k").waiting() == 1).await;
        assert_eq!(shared.key("all").waiting(), 0);
        own.set_policy(change.parse().unwrap()).unwrap();
    };
    let (refused, ()) = tokio::join!(request.acquire(), meanwhile("closed"));
    assert_eq!(refused.unwrap_err().reason(), Reason::Closed);
    own.set_policy("1/h".parse().unwrap()).unwrap();
    assert_eq!(tokio::join!(request.acquire(), meanwhile("5/h")).0, Ok(()));
    assert_eq!(own.usage("k").await.map(|it| (it.remaining(), it.waiting())), Ok((3, 0)));
}

#[tokio::test]
async fn one_key_with_two_policies_is_refused() {
    let server = Server::start();
    let limiter = limiter(&server.client(), "10/s");
    let daily = limiter.key_with("k", "100/d".parse().unwrap()).unwrap();
    let request = AnyCombined::new([limiter.key("k").claim(1), daily.claim(1)]);
    for denied in [request.try_acquire().await, request.acquire().await].map(Result::unwrap_err) {
        assert_eq!((denied.index(), denied.reason()), (1, Reason::TwoPolicies));
    }
    assert_eq!(server.keys(), [""; 0]);
}

#[tokio::test]
async fn processes_take_turns_under_every_algorithm() {
    let server = Server::start();
    let windows =
        ["sliding-window", "rolling-window", "fixed-window"].map(|it| format!("{it} 40/100ms"));
    for policy in windows.iter().map(String::as_str).chain(["fixed-window 40/100ms start=first"]) {
        let [small, large] = [(); 2].map(|()| limiter(&server.client(), policy));
        let thrice = async {
            for _ in 0..3 {
                large.key("k").acquire_n(30).await.unwrap();
            }
        };
        beside(4, async || small.key("k").acquire().await.unwrap(), thrice).await;
    }
}

#[tokio::test]
async fn a_leaky_buckets_capacity_is_for_all_processes() {
    let server = Server::start();
    let both = [(); 2].map(|()| limiter(&server.client(), "leaky-bucket 1/h capacity=10"));
    let crowd = join_all((0..40).map(|index| both[index % 2].key("k").acquire()));
    let count = async || {
        let refused = || both.iter().map(|it| it.stats().refused()).sum::<u64>();
        until(async || refused() >= 30).await;
        (refused(), both.iter().map(|it| it.key("k").waiting()).sum::<usize>())
    };
    tokio::select! { counts = count() => assert_eq!(counts, (30, 9)), _ = crowd => unreachable!() }
    // Those who have left hold nothing.
    let other = limiter(&server.client(), "leaky-bucket 1/h capacity=10");
    until(async || other.usage("k").await.unwrap().reset_after().as_secs() <= 3_600).await;
}

#[test]
fn the_place_of_a_process_that_has_stopped_lapses() {
    let server = Server::start();
    let [stopped, other] = [(); 2].map(|()| limiter(&server.client(), "10/300d"));
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (idle, mut large) = (runtime(), Box::pin(stopped.key("k").acquire_n(10)));
    idle.block_on(async {
        stopped.try_acquire("k").await.unwrap();
        until(async || timeout(ms(0), &mut large).await.is_ok() || stopped.key("k").waiting() == 1)
            .await;
    });
    runtime().block_on(until(async || other.try_acquire_n("k", 9).await.is_ok()));
}

#[tokio::test]
async fn a_pause_holds_under_unlimited() {
    let mut server = Server::start();
    let limiter = limiter(&server.client(), "10/s");
    let unlimited = |key| limiter.key_with(key, tickgate::Policy::unlimited()).unwrap();
    limiter.key("k").pause(Duration::from_secs(3_600)).await.unwrap();
    let reasons = async || {
        [unlimited("k").check(1).await, unlimited("other").check(99).await].map(|it| it.reason())
    };
    assert_eq!(reasons().await, [Some(Reason::Paused), None]);
    limiter.set_policy(tickgate::Policy::unlimited()).unwrap();
    assert_eq!(limiter.key("k").check(1).await.reason(), Some(Reason::Paused));
    server.kill();
    assert_eq!(reasons().await, [Some(Reason::Paused), None]);
}
