//! `cargo run --example gateway --features tower,redis -- examples/plans.txt`, and then
//! `curl -i -X POST -H 'x-api-key: key-of-acme' -H 'x-max-tokens: 500' 127.0.0.1:8080/complete`

#[path = "gateway/setup.rs"]
pub(crate) mod setup;

use std::{sync::Arc, time::Duration};

use axum::middleware::{Next, from_fn_with_state};
use axum::{Extension, Router, extract::Request, http::StatusCode, response::*, routing::post};
use setup::*;
use tickgate::{Policy, http::*};

const BAD_KEYS: &str = "rolling-window 5/15min";
const PACE: &str = "50/s burst=1";

fn routes(gateway: Arc<Gateway>, store: &Store) -> Fallible<Router> {
    let limit = |name, default: &str, of: fn(&Plan) -> Policy| -> Fallible<RateLimitLayer> {
        let layer = RateLimitLayer::keyed(store.limiter(name, default)?, tenant());
        Ok(layer.name(name).policy(move |request| plan_of(request).map(of)))
    };
    let streams = store.in_flight("streams", 1)?.in_flight_limit(|it| Some(plan_of(it)?.streams));
    let tokens = limit("tokens", "1000/min", |plan| plan.tokens)?;
    let tokens = tokens.and(limit("quota", "fixed-window 1000/month", |plan| plan.quota)?);
    let tokens = tokens.cost(|request| estimate(request.headers())).expose_charge(true);
    let limits = limit("requests", "10/min", |plan| plan.requests)?.and(tokens).and(streams);
    let routes = Router::new().route("/complete", post(complete)).layer(limits);
    Ok(routes.layer(from_fn_with_state(Arc::clone(&gateway), authenticate)).with_state(gateway))
}

async fn authenticate(gateway: Shared, peer: Peer, mut request: Request, next: Next) -> Response {
    let address = ClientIp::new().key(peer.ip());
    let bad_keys = gateway.bad_keys.key(&address);
    let standing = bad_keys.check(0).await;
    if standing.remaining() == 0 {
        return come_back(StatusCode::TOO_MANY_REQUESTS, Some(standing.reset_after()));
    }
    let Some(plan) = gateway.plan(request.headers()) else {
        if bad_keys.check(1).await.remaining() == 0 {
            bad_keys.pause(Duration::from_secs(3_600)).await.unwrap_or_else(warn);
        }
        return StatusCode::UNAUTHORIZED.into_response();
    };
    request.extensions_mut().insert(plan);
    next.run(request).await
}

async fn complete(gateway: Shared, Extension(charge): Extension<Charge>) -> Response {
    // Whenever the response ends, also by a hang-up, the estimate becomes the tokens that were sent.
    let mut meter = Meter::new(move |tokens| {
        let charges = ["tokens", "quota"].map(|name| charge.named(name));
        charges.into_iter().flatten().for_each(|charge| charge.correct(tokens));
    });
    let pace = gateway.pace.key("model");
    loop {
        if let Err(denied) = pace.acquire_within(1, Duration::from_secs(10)).await {
            return come_back(StatusCode::SERVICE_UNAVAILABLE, denied.retry_after());
        }
        let response = gateway.call_model().await;
        match retry_after(&response) {
            Some(wait) => pace.pause(wait).await.unwrap_or_else(warn),
            None => return response.map(|body| stream_of(body, move |text| meter.count(text))),
        }
    }
}
