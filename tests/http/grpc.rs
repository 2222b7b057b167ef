//! A real tonic client and server.

use http::Version;
use tickgate::http::{ClientIp, KeyBy};
use tonic::{
    Code, Status,
    transport::{
        Channel, Server,
        server::{TcpConnectInfo, TcpIncoming},
    },
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::ServiceExt;

use crate::*;

/// The results of three calls through `layer`: the `ratelimit` metadata, or the status.
async fn calls(layer: RateLimitLayer) -> Vec<Result<String, Status>> {
    let (listener, site) = listen().await;
    let server =
        Server::builder().layer(layer).add_service(tonic_health::server::health_reporter().1);
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    let channel = Channel::from_shared(format!("http://{}", site.0)).unwrap().connect().await;
    let (mut client, mut results) = (HealthClient::new(channel.unwrap()), Vec::new());
    for _ in 0..3 {
        let reply = client.check(HealthCheckRequest::default()).await;
        results
            .push(reply.map(|ok| ok.metadata().get("ratelimit").unwrap().to_str().unwrap().into()));
    }
    results
}

#[tokio::test]
async fn a_refusal_is_resource_exhausted_whatever_http_clients_get() {
    let by = KeyBy::peer_with(ClientIp::new(), |request| {
        Some(request.extensions().get::<TcpConnectInfo>()?.remote_addr()?.ip())
    });
    let layer = RateLimitLayer::keyed(table("2/min"), by).refusal(|_, _| Response::new("<html>"));
    let results = calls(layer).await;
    assert_eq!(results[1].as_ref().unwrap(), "\"default\";r=0;t=30");
    let status = results[2].as_ref().unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::ResourceExhausted, "Too many requests"));
    assert_eq!(status.metadata().get("retry-after").unwrap(), "30");
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "30000");

    let never = calls(self::layer("2/min").cost(|_| 3)).await.remove(0).unwrap_err();
    assert_eq!(never.metadata().get("grpc-retry-pushback-ms").unwrap(), "-1");
}

#[tokio::test]
async fn a_missing_peer_is_an_internal_error_that_names_the_fix() {
    let by = KeyBy::peer_with(ClientIp::new(), |_| None);
    let status = calls(RateLimitLayer::keyed(table("2/min"), by)).await.remove(0).unwrap_err();
    assert!(status.code() == Code::Internal && status.message().contains("KeyBy::peer_with"));
}

#[tokio::test]
async fn grpc_web_over_http_1_gets_a_grpc_status() {
    let (listener, site) = listen().await;
    let server = Server::builder().accept_http1(true).layer(tonic_web::GrpcWebLayer::new());
    let server =
        server.layer(layer("1/min")).add_service(tonic_health::server::health_reporter().1);
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    for (status, text) in [("", "grpc-status:0"), ("8", "")] {
        let request = Request::post(format!("http://{}/grpc.health.v1.Health/Check", site.0));
        // One frame, which holds an empty message.
        let request =
            request.header("content-type", "application/grpc-web").body(Body::from(vec![0; 5]));
        let client = Client::builder(TokioExecutor::new()).build_http();
        let response = client.request(request.unwrap()).await.unwrap();
        assert_eq!((response.version(), response.status().as_u16()), (Version::HTTP_11, 200));
        assert_eq!(header(&response, "grpc-status"), status);
        assert!(header(&response, "content-type").starts_with("application/grpc-web"));
        let body = response.collect().await.unwrap().to_bytes();
        assert!(String::from_utf8_lossy(&body).contains(text));
    }
}

#[tokio::test]
async fn only_a_real_grpc_request_is_refused_with_a_200() {
    for (method, version, content_type, status) in [
        ("POST", Version::HTTP_2, "application/grpc+proto", 200),
        ("GET", Version::HTTP_2, "application/grpc", 429),
        ("POST", Version::HTTP_11, "application/grpc", 429),
        ("POST", Version::HTTP_2, "application/grpc-web", 429),
        ("POST", Version::HTTP_2, "application/json", 429),
    ] {
        let request = Request::builder().method(method).version(version);
        let request = request.header("content-type", content_type).body(Body::empty()).unwrap();
        let response = app().layer(layer("closed")).oneshot(request).await.unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(header(&response, "grpc-status"), if status == 200 { "8" } else { "" });
    }
}
