//! Limits for HTTP and gRPC.
//!
//! - To limit the requests to a service in axum, hyper or tonic, give any limiter to a `RateLimitLayer`
//!   (feature `tower`). See [the guide](crate::guide::http).
//! - In another framework, use the layer's parts, which depend on none (feature `http`). [`ClientIp`] turns an
//!   address into a key, and [`ResponseHeaders`] turns a decision into headers.
//! - To limit the calls that you make to others, use `HostLimits` (feature `reqwest`). See
//!   [outgoing calls](crate::guide::outgoing).

#[cfg(feature = "reqwest")]
mod client;
mod client_ip;
mod forwarded;
mod headers;
#[cfg(feature = "tower")]
mod layer;
mod quota;

#[cfg(feature = "reqwest")]
pub use self::client::{Allowance, HostLimits};
#[cfg(feature = "tower")]
pub use self::layer::{
    Charge, GlobalLimit, HeldPermits, KeyBy, KeyedLimit, Mode, Observation, RateLimit,
    RateLimitLayer, RefusalBody, RequestHead, ResponseBody, ResponseFuture,
};
pub use self::{
    client_ip::{ClientIp, ClientIpError},
    forwarded::ProxyHeader,
    headers::{HeaderStyle, ResponseHeaders},
};
