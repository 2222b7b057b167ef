//! One limit in Redis with no keys.

use tickgate::{AnyCombined, Limiter};

use crate::*;

/// The limiter of one process, with a client of its own.
fn keyless(server: &Server, policy: &str) -> RedisLimiter<()> {
    RedisLimiter::keyless(&server.client(), "upstream", policy.parse().unwrap()).unwrap()
}

#[tokio::test]
async fn two_clients_share_the_one_limit_and_can_reset_it() {
    let server = Server::start();
    let [here, there] = [(); 2].map(|()| keyless(&server, "5/300d"));
    here.without_key().try_acquire_n(3).await.unwrap();
    assert_eq!(there.without_key().try_acquire_up_to(9).await, 2);
    assert!(here.without_key().try_acquire().await.is_err());
    assert_eq!(server.keys().len(), 1);

    there.without_key().reset().await.unwrap();
    assert_eq!(here.without_key().available().await, Ok(5));
}

#[tokio::test]
async fn the_unit_key_is_the_same_limit() {
    let server = Server::start();
    let limiter = keyless(&server, "5/300d");
    limiter.key(&()).try_acquire_n(2).await.unwrap();
    limiter.without_key().try_acquire().await.unwrap();
    assert_eq!(limiter.key(&()).available().await, Ok(2));
    assert_eq!(limiter.without_key().available().await, Ok(2));
}

#[cfg(feature = "tower")]
#[tokio::test]
async fn a_layer_over_it_takes_from_the_same_limit() {
    use tickgate::http::RateLimitLayer;
    use tower::{Layer, ServiceExt, service_fn};

    let server = Server::start();
    let service = RateLimitLayer::new(keyless(&server, "3/300d")).layer(service_fn(async |_| {
        Ok::<_, std::convert::Infallible>(http::Response::new(String::new()))
    }));
    let status = async || service.clone().oneshot(http::Request::new(())).await.unwrap().status();
    let limiter = keyless(&server, "3/300d");
    assert_eq!(status().await, 200);
    assert_eq!(limiter.without_key().try_acquire_up_to(9).await, 2);
    assert_eq!(status().await, 429);
}

#[tokio::test]
async fn a_caller_can_wait_for_it() {
    let server = Server::start();
    let limiter = keyless(&server, "1/h burst=1");
    let limit = limiter.without_key();
    limit.try_acquire().await.unwrap();
    let (waited, ()) = tokio::join!(limit.acquire(), async {
        // The unit key has the same queue.
        until(async || limiter.key(&()).waiting() == 1).await;
        limit.refund(1).await.unwrap();
    });
    assert_eq!(waited, Ok(()));
    assert_eq!((limit.available().await, limiter.stats().delayed()), (Ok(0), 1));
}

#[tokio::test]
async fn it_can_be_one_of_several_limits() {
    let server = Server::start();
    let upstream = keyless(&server, "5/300d");
    let per_user = limiter(&server.client(), "10/300d");
    let local = Limiter::new("10/300d".parse().unwrap());
    let call = AnyCombined::new([
        per_user.key("k").claim(1),
        upstream.without_key().claim(2),
        upstream.key(&()).claim(1),
        local.claim(1).into(),
    ]);
    call.try_acquire().await.unwrap();
    assert_eq!(call.try_acquire().await.unwrap_err().index(), 1);
    assert_eq!(upstream.without_key().available().await, Ok(2));
    assert_eq!((per_user.key("k").available().await, local.available()), (Ok(9), 9));
}
