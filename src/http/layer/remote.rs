//! The Redis limiter behind the layer.

use std::{fmt::Display, hash::Hash, sync::Arc};

use super::gate::{Backend, GlobalLimit, Handle, KeyedLimit, Outcome, Question, Ruling};
use crate::redis::{Answer, RedisLimiter};

impl<K: Hash + Display + ?Sized + 'static> Backend for RedisLimiter<K> {
    type Key = K;

    fn rule(this: &impl Handle<Self>, key: Option<&K>, question: Question) -> Ruling {
        let Question { cost, max_wait, may_sleep, wants_standing } = question;
        let outcome =
            |answer: Answer| Outcome { decision: answer.decision, delayed: answer.is_delayed() };
        let (limit, hash) = this.target(key);
        if let Some(answer) = limit.at_once(hash, cost, max_wait, wants_standing) {
            return Ruling::Now(outcome(answer));
        }
        let (limit, address) = (Arc::clone(limit), limit.address(hash, key));
        Ruling::Later(Box::pin(async move {
            outcome(if may_sleep {
                limit.wait(&address, cost, max_wait).await
            } else {
                limit.ask(&address, cost, max_wait).await
            })
        }))
    }
}

impl<K: ?Sized> GlobalLimit for RedisLimiter<K> where Self: Backend {}
impl<K: ?Sized> KeyedLimit<K> for RedisLimiter<K> where Self: Backend<Key = K> {}
