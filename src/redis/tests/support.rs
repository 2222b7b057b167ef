//! What the unit tests share with those in `tests/`.

#[path = "../../../tests/support/model.rs"]
pub(crate) mod model;
#[path = "../../../tests/support/random.rs"]
pub(crate) mod random;
#[path = "../../../tests/support/redis_server.rs"]
pub(crate) mod redis_server;

use crate::RedisClient;
