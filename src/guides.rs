//! Compiles and runs the examples in the README and in `docs/`, as doctests.

#[doc = include_str!("../README.md")]
struct Readme;

#[doc = include_str!("../docs/algorithms.md")]
struct Algorithms;

#[doc = include_str!("../docs/choosing.md")]
struct Choosing;

#[doc = include_str!("../docs/keys.md")]
struct Keys;

#[doc = include_str!("../docs/migrating.md")]
struct Migrating;

#[cfg(all(feature = "tokio", feature = "serde"))]
#[doc = include_str!("../docs/operations.md")]
struct Operations;

#[cfg(all(feature = "tokio", feature = "tower"))]
#[doc = include_str!("../docs/http.md")]
struct Http;

#[cfg(all(feature = "redis", feature = "tower"))]
#[doc = include_str!("../docs/redis.md")]
struct Redis;
