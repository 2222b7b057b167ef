//! What all connections of one client share.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use super::endpoint::Endpoint;
use crate::redis::{RedisError, lock};

/// The client's timeout, and what its connections have found out.
pub(super) struct Common {
    /// How long one round trip may take, including any wait for the connection.
    pub(super) timeout: Duration,
    last_error: Mutex<Option<RedisError>>,
    /// It is accessed with Relaxed, because nothing is published through it.
    is_sharded: AtomicBool,
}

impl Common {
    pub(super) fn new(endpoint: &Endpoint, timeout: Duration) -> Self {
        let is_cluster = matches!(endpoint, Endpoint::Cluster(_));
        Self { timeout, last_error: Mutex::default(), is_sharded: AtomicBool::new(is_cluster) }
    }

    /// Whether keys may lie on different servers, as they do in a cluster or behind a proxy. A script
    /// must then keep to one key.
    pub(super) fn is_sharded(&self) -> bool {
        self.is_sharded.load(Relaxed)
    }

    pub(super) fn set_sharded(&self, is_sharded: bool) {
        self.is_sharded.store(is_sharded, Relaxed);
    }

    pub(super) fn last_error(&self) -> Option<RedisError> {
        lock(&self.last_error).clone()
    }

    /// Keeps `error` for the user to read. A call that only has to be split by key is no fault.
    pub(super) fn record_error(&self, error: &RedisError) {
        if !error.is_split {
            *lock(&self.last_error) = Some(error.clone());
        }
    }
}
