//! The local limiters.

use std::{
    hash::{BuildHasher, Hash},
    ops::Deref,
};

use super::{Answer, Backend, Handle, Outcome, Owned, Question};
use crate::{
    KeyedLimiter, Limiter, ShardedLimiter,
    clock::Clock,
    decision::Decision,
    engine::{AnyStore, HasStore, Limit},
    local::Local,
    policy::{Policy, PolicyError},
    stats::Stats,
};

impl<C: Clock + 'static> Backend for Limiter<C> {
    type Key = ();

    #[inline]
    fn ask(this: &impl Handle<Self>, _: Option<&()>, question: &Question, answer: &mut Answer) {
        decide(this, &**this, question, answer);
    }

    fn own(
        this: &impl Handle<Self>,
        _: Option<&()>,
        policy: Option<Policy>,
    ) -> Result<Owned, PolicyError> {
        own(this, this.limit(), policy)
    }
}

impl<C: Clock + 'static> Backend for ShardedLimiter<C> {
    type Key = ();

    #[inline]
    fn ask(this: &impl Handle<Self>, _: Option<&()>, question: &Question, answer: &mut Answer) {
        decide(this, &**this, question, answer);
    }

    fn own(
        this: &impl Handle<Self>,
        _: Option<&()>,
        policy: Option<Policy>,
    ) -> Result<Owned, PolicyError> {
        own(this, this.limit(), policy)
    }
}

impl<K, C, S> Backend for KeyedLimiter<K, C, S>
where
    K: Hash + ?Sized + 'static,
    C: Clock + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    type Key = K;

    #[inline]
    fn ask(this: &impl Handle<Self>, key: Option<&K>, question: &Question, answer: &mut Answer) {
        decide(this, this.plain(key), question, answer);
    }

    fn own(
        this: &impl Handle<Self>,
        key: Option<&K>,
        policy: Option<Policy>,
    ) -> Result<Owned, PolicyError> {
        own(this, this.plain(key).limit(), policy)
    }

    fn table_stats(&self) -> Stats {
        self.stats()
    }
}

struct Held<H>(H);

impl<H: Deref<Target: HasStore>> HasStore for Held<H> {
    fn store(&self) -> &AnyStore<'_> {
        self.0.store()
    }
}

/// `limit` is one of `limiter`.
pub(super) fn own<L: HasStore + ?Sized>(
    limiter: &impl Handle<L>,
    limit: Limit<'_>,
    policy: Option<Policy>,
) -> Result<Owned, PolicyError> {
    let limit = match policy {
        None => limit,
        Some(policy) if limit.store.keys().is_some() => limit.under(&policy)?,
        Some(policy) => Err(PolicyError::new(format!(
            "a limiter without keys cannot take `{policy}` for one request: use a `KeyedLimiter`"
        )))?,
    };
    Ok(Owned::Local(Box::new(Held(limiter.clone())), limit.target))
}

/// `local` is of `limiter`, which a wait keeps alive.
#[inline]
pub(super) fn decide<'a, L: HasStore + ?Sized>(
    limiter: &impl Handle<L>,
    local: impl Local<'a>,
    question: &Question,
    answer: &mut Answer,
) {
    #[cfg(any(feature = "tokio", feature = "async"))]
    if question.max_wait != crate::units::Nanos::ZERO {
        *answer = wait(&|| std::sync::Arc::new(Held(limiter.clone())), local.limit(), *question);
        return;
    }
    #[cfg(not(any(feature = "tokio", feature = "async")))]
    let _ = limiter;
    let decision = if question.wants_status {
        local.limit().check(question.cost)
    } else {
        match local.take_now(question.cost) {
            Ok(()) => return,
            refused => Decision::new(question.cost, refused, local.limit().look().status()),
        }
    };
    *answer = Answer::Now(Outcome { decision, delayed: false });
}

/// Joins the queue now, so that requests go in the order of their calls.
#[cfg(any(feature = "tokio", feature = "async"))]
fn wait(
    limiter: &dyn Fn() -> crate::wait::Shared<'static>,
    limit: Limit<'_>,
    Question { cost, max_wait, may_sleep, .. }: Question,
) -> Answer {
    use crate::wait::{Joint, Parts, Wait};

    if !may_sleep {
        let delay = limit.reserve(cost, max_wait).map(|(_, delay)| delay);
        let decision = Decision::new(cost, delay.map(drop), limit.look().status());
        return Answer::Now(Outcome { decision, delayed: delay.is_ok_and(|delay| delay.0 > 0) });
    }
    if let Some(decision) = limit.check_or_wait(cost, max_wait) {
        return Answer::Now(Outcome { decision, delayed: false });
    }
    let outcome = |Joint { decisions, delayed }| Outcome { decision: decisions[0], delayed };
    let mut wait = Wait::new(Parts::Owned(limiter(), limit.target, cost), max_wait);
    match wait.poll(std::task::Waker::noop()) {
        Ok(joint) => Answer::Now(outcome(joint)),
        Err(_) => Answer::Later(Box::pin(async move { outcome(wait.sleep().await) })),
    }
}
