//! A limit for each address in actix-web, on the feature `http`.
//!
//! `cargo run --example actix --features http`, and then `curl -i 127.0.0.1:8080`

use std::{error::Error, net::IpAddr};

use actix_web::{
    App, HttpResponse, HttpServer,
    body::{BoxBody, MessageBody},
    dev::{ServiceRequest, ServiceResponse},
    error::ErrorInternalServerError,
    http::header::HeaderName,
    middleware::{Next, from_fn},
    web::{self, Data},
};
use tickgate::{
    KeyedLimiter,
    http::{ClientIp, ResponseHeaders},
};

struct Limit {
    clients: KeyedLimiter<IpAddr>,
    client_ip: ClientIp,
    headers: ResponseHeaders,
}

impl Limit {
    fn new(policy: &str) -> Result<Data<Self>, Box<dyn Error>> {
        let clients = KeyedLimiter::new(policy.parse()?, 100_000)?;
        let (client_ip, headers) = (ClientIp::new(), ResponseHeaders::new("default"));
        Ok(Data::new(Self { clients, client_ip, headers }))
    }
}

async fn rate_limit(
    limit: Data<Limit>,
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<BoxBody>> {
    let peer = request.peer_addr().ok_or_else(|| ErrorInternalServerError("no peer address"))?;
    let decision = limit.clients.key(&limit.client_ip.key(peer.ip())).check(1);
    let mut response = if decision.is_admitted() {
        next.call(request).await?.map_into_boxed_body()
    } else {
        request.into_response(HttpResponse::TooManyRequests().body("Too many requests"))
    };
    for (name, value) in limit.headers.of(&decision) {
        response.headers_mut().append(HeaderName::from_static(name), value.parse()?);
    }
    Ok(response)
}

fn routes(limit: Data<Limit>) -> impl FnOnce(&mut web::ServiceConfig) {
    let scope = web::scope("").wrap(from_fn(rate_limit)).default_service(web::to(async || "ok\n"));
    |app| _ = app.app_data(limit).service(scope)
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // Made outside the closure, which runs once for each worker, so that all share one limit.
    let limit = Limit::new("5/min")?;
    let server = HttpServer::new(move || App::new().configure(routes(limit.clone())));
    Ok(server.bind("127.0.0.1:8080")?.run().await?)
}

#[actix_web::test]
async fn each_address_has_its_limit_and_is_told_of_it() {
    use actix_web::test::{TestRequest, call_service, init_service};

    let app = init_service(App::new().configure(routes(Limit::new("2/d").unwrap()))).await;
    let mut seen = Vec::new();
    for peer in ["192.0.2.1:1", "192.0.2.1:2", "192.0.2.1:3", "192.0.2.2:1"] {
        let request = TestRequest::get().peer_addr(peer.parse().unwrap()).to_request();
        let response = call_service(&app, request).await;
        let state = response.headers().get("ratelimit").unwrap().to_str().unwrap();
        let has_retry = response.headers().contains_key("retry-after");
        seen.push((response.status().as_u16(), state.contains(";r=1"), has_retry));
    }
    assert_eq!(
        seen,
        [(200, true, false), (200, false, false), (429, false, true), (200, true, false)]
    );
}
