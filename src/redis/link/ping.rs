//! Checks that decisions would work: that the user has the rights, and that no server evicts keys.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use futures_util::future::try_join_all;
use redis::{FromRedisValue, InfoDict, Value};

use super::{common::Common, connector::Connector, router::Router};
use crate::{
    policy::{Policy, Rate},
    redis::{
        RedisError, RedisErrorKind, lock,
        namespace::{DEFAULT_PREFIX, Name, namespace},
        order::{Address, RemoteOp},
        program::Program,
    },
    table::KeyHash,
};

/// A ping tries the keys of so many limiters at most.
const MAX_PROBES: usize = 16;

/// A script that returns `INFO memory`. It asks for the right first, so that a user without it leaves no
/// denial in the server's log.
const MEMORY: &str = "#!lua flags=no-writes\nlocal _, may = pcall(redis.acl_check_cmd, 'INFO')\n\
    return may == true and redis.call('INFO', 'memory') or ''";

/// The namespaces of a client's limiters. A ping tries one key in each.
#[derive(Default)]
pub(super) struct Probes(Mutex<BTreeSet<String>>);

impl Probes {
    pub(super) fn add(&self, namespace: &str) {
        let mut namespaces = lock(&self.0);
        if namespaces.len() < MAX_PROBES {
            namespaces.insert(namespace.to_owned());
        }
    }

    pub(super) async fn ping(
        &self,
        router: &Arc<Router>,
        common: &Common,
    ) -> Result<(), RedisError> {
        let key = self.try_keys(router).await?;
        let primaries = router.primaries().await?;
        let checks = primaries.iter().map(|node| check_server(node.connector(), &key));
        if let Err(error) = try_join_all(checks).await {
            common.record_error(&error);
            return Err(error);
        }
        Ok(())
    }

    /// Charges and resets a key in each namespace, and returns the full name of the last key.
    async fn try_keys(&self, router: &Arc<Router>) -> Result<String, RedisError> {
        let mut namespaces = lock(&self.0).clone();
        let has_no_limiter = namespaces.is_empty();
        if has_no_limiter {
            namespaces.insert(namespace(DEFAULT_PREFIX, "ping")?);
        }
        let mut last_key = String::new();
        for namespace in &namespaces {
            let address = probe_address(namespace)?;
            last_key = [&*address.program.prefix, &address.name.stored].concat();
            match charge_and_reset(router, &address).await {
                // The limiters to come may have another prefix, and rights for that alone.
                Err(error) if has_no_limiter && is_about_keys(&error) => {}
                result => result?,
            }
        }
        Ok(last_key)
    }
}

/// The key in `namespace` that a ping tries.
fn probe_address(namespace: &str) -> Result<Address, RedisError> {
    let policy = Policy::token_bucket(Rate::per_second(1), 1).map_err(RedisError::invalid)?;
    let program = Arc::new(Program::new((namespace, 0), policy, None, false));
    Ok(Address { hash: KeyHash::KEYLESS, name: Name::plain(":!ping").into(), program })
}

async fn charge_and_reset(router: &Arc<Router>, address: &Address) -> Result<(), RedisError> {
    router.send_one(address, RemoteOp::Charge(1)).await?;
    router.send_one(address, RemoteOp::Reset).await?;
    Ok(())
}

fn is_about_keys(error: &RedisError) -> bool {
    error.kind() == RedisErrorKind::PermissionDenied && error.to_string().contains("key")
}

/// Fails if the server does not answer, or says that it evicts keys.
async fn check_server(connector: &Arc<Connector>, key: &str) -> Result<(), RedisError> {
    connector.send(&redis::cmd("PING")).await?;

    let mut ask_for_memory = redis::cmd("EVAL");
    if connector.is_proxy() {
        // A proxy needs a key, by which it chooses the server.
        ask_for_memory.arg(MEMORY).arg(1).arg(key);
    } else {
        ask_for_memory.arg(MEMORY).arg(0);
    }
    let memory = connector.send(&ask_for_memory).await;
    let Some(policy) = memory.ok().and_then(evicting_policy) else { return Ok(()) };
    let problem = format!(
        "{} has the `maxmemory-policy` {policy:?}, so it evicts keys when it is full, which \
         refills limits and ends pauses: set it to `noeviction`",
        connector.name()
    );
    Err(RedisError::new(RedisErrorKind::Server, problem))
}

/// The `maxmemory-policy` in the output of `INFO memory`, if the server can evict keys under it.
fn evicting_policy(memory: Value) -> Option<String> {
    let info = InfoDict::from_redis_value(memory).ok()?;
    let max_memory: u64 = info.get("maxmemory")?;
    let policy: String = info.get("maxmemory_policy")?;
    (max_memory > 0 && policy != "noeviction").then_some(policy)
}
