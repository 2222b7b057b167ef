//! The Redis limiter, and the one that may be either.

use std::hash::Hash;

use super::{Answer, Backend, Handle, Outcome, Owned, Question, local};
use crate::{
    AnyLimiter, RedisLimiter,
    any::{key::Inner as Key, limiter::Inner},
    policy::{Policy, PolicyError},
    stats::Stats,
};

impl<K: Hash + ?Sized + 'static> Backend for RedisLimiter<K> {
    type Key = K;

    fn ask(this: &impl Handle<Self>, key: Option<&K>, question: &Question, answer: &mut Answer) {
        ask(this, key, question, answer);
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
        ask(this, key, question, answer);
    }

    fn own(
        this: &impl Handle<Self>,
        key: Option<&K>,
        policy: Option<Policy>,
    ) -> Result<Owned, PolicyError> {
        own(this, key, policy)
    }

    fn table_stats(&self) -> Stats {
        self.stats()
    }
}

fn ask<K: Hash + ?Sized + 'static>(
    this: &AnyLimiter<K>,
    key: Option<&K>,
    question: &Question,
    answer: &mut Answer,
) {
    let Question { cost, max_wait, may_sleep, .. } = *question;
    match (&this.0, this.plain(key).0) {
        (Inner::Local(table), Key::Local(limit)) => local::decide(table, limit, question, answer),
        (_, Key::Redis(key)) => {
            *answer = match key.at_once(cost, max_wait) {
                Some(decision) => Answer::Now(Outcome { decision, delayed: false }),
                None => {
                    let remote = key.remote();
                    Answer::Later(Box::pin(async move {
                        if may_sleep {
                            return remote.decide(cost, max_wait).await;
                        }
                        let (decision, _, receipt) = remote.reserve(cost, max_wait).await;
                        Outcome { decision, delayed: receipt.is_some() }
                    }))
                }
            }
        }
        _ => unreachable!(),
    }
}

fn own<K: Hash + ?Sized + 'static>(
    this: &AnyLimiter<K>,
    key: Option<&K>,
    policy: Option<Policy>,
) -> Result<Owned, PolicyError> {
    let key = this.plain(key);
    match (&this.0, policy.map_or(Ok(key), |policy| key.with_policy(policy))?.0) {
        (Inner::Local(table), Key::Local(limit)) => local::own(table, limit, None),
        (_, Key::Redis(key)) => {
            Ok(Owned::Redis(key.remote(), tokio::runtime::Handle::try_current().ok()))
        }
        _ => unreachable!(),
    }
}
