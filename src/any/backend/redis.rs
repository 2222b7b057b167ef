//! The Redis limiter, and the one that may be either.

use std::hash::Hash;

use super::{Answer, Backend, Handle, Outcome, Owned, Question, local};
use crate::{
    AnyLimiter, RedisLimiter,
    any::limiter::Inner,
    policy::{Policy, PolicyError},
    stats::Stats,
};

fn ask<K: Hash + ?Sized>(
    limiter: &RedisLimiter<K>,
    key: Option<&K>,
    &Question { cost, max_wait, may_sleep, wants_status }: &Question,
) -> Answer {
    let key = limiter.plain(key);
    match key.at_once(cost, max_wait, wants_status) {
        Some(decision) => Answer::Now(Outcome { decision, delayed: false }),
        None => Answer::Later(Box::pin(key.remote().ask(cost, max_wait, may_sleep))),
    }
}

fn own<K: Hash + ?Sized>(
    limiter: &RedisLimiter<K>,
    key: Option<&K>,
    policy: Option<Policy>,
) -> Result<Owned, PolicyError> {
    Ok(Owned::Redis(
        limiter.find(key, policy)?.remote(),
        tokio::runtime::Handle::try_current().ok(),
    ))
}

impl<K: Hash + ?Sized + 'static> Backend for RedisLimiter<K> {
    type Key = K;

    fn ask(this: &impl Handle<Self>, key: Option<&K>, question: &Question, answer: &mut Answer) {
        *answer = ask(this, key, question);
    }

    fn own(
        this: &impl Handle<Self>,
        key: Option<&K>,
        policy: Option<Policy>,
    ) -> Result<Owned, PolicyError> {
        own(this, key, policy)
    }
}

impl<K: Hash + ?Sized + 'static> Backend for AnyLimiter<K> {
    type Key = K;

    fn ask(this: &impl Handle<Self>, key: Option<&K>, question: &Question, answer: &mut Answer) {
        match &this.0 {
            Inner::Local(table) => local::decide(table, table.limit_of(key), question, answer),
            Inner::Redis(limiter) => *answer = ask(limiter, key, question),
        }
    }

    fn own(
        this: &impl Handle<Self>,
        key: Option<&K>,
        policy: Option<Policy>,
    ) -> Result<Owned, PolicyError> {
        match &this.0 {
            Inner::Local(table) => local::own(table, table.limit_of(key), policy),
            Inner::Redis(limiter) => own(limiter, key, policy),
        }
    }

    fn table_stats(&self) -> Stats {
        self.stats()
    }
}
