//! The local limiters behind the layer.

use std::hash::{BuildHasher, Hash};

use super::gate::{Backend, GlobalLimit, Handle, KeyedLimit, Outcome, Question, Ruling};
use crate::{
    KeyedLimiter, Limiter, ShardedLimiter,
    algorithm::Take,
    clock::Clock,
    decision::Decision,
    stats::Stats,
    store::{KeyHash, Store},
};

impl<C: Clock + 'static> Backend for Limiter<C> {
    type Key = ();

    #[inline]
    fn rule(this: &impl Handle<Self>, _: Option<&()>, question: Question) -> Ruling {
        decide(this, |limiter| limiter.target().0, KeyHash::NONE, question)
    }
}

impl<C: Clock + 'static> GlobalLimit for Limiter<C> {}

impl<C: Clock + 'static> Backend for ShardedLimiter<C> {
    type Key = ();

    #[inline]
    fn rule(this: &impl Handle<Self>, _: Option<&()>, question: Question) -> Ruling {
        decide(this, |limiter| limiter.target().0, KeyHash::NONE, question)
    }
}

impl<C: Clock + 'static> GlobalLimit for ShardedLimiter<C> {}

impl<K, C, S> Backend for KeyedLimiter<K, C, S>
where
    K: Hash + ?Sized + 'static,
    C: Clock + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    type Key = K;

    #[inline]
    fn rule(this: &impl Handle<Self>, key: Option<&K>, question: Question) -> Ruling {
        let hash = key.map_or(KeyHash::KEYLESS, |key| this.key(key).target().1);
        decide(this, Self::table, hash, question)
    }

    fn table_stats(&self) -> Stats {
        self.stats()
    }
}

impl<K: ?Sized, C, S> KeyedLimit<K> for KeyedLimiter<K, C, S> where Self: Backend<Key = K> {}

/// `store` finds the store in the limiter, which a wait keeps alive.
#[inline]
fn decide<L: Backend, S: Store>(
    limiter: &impl Handle<L>,
    store: impl Fn(&L) -> &S + Copy + Send + Sync + 'static,
    key: KeyHash,
    question: Question,
) -> Ruling {
    #[cfg(feature = "tokio")]
    if question.max_wait != crate::units::Nanos::ZERO {
        return queue(limiter, store, key, question);
    }
    let (store, request) = (store(limiter), Take(question.cost));
    let (verdict, standing) = if question.wants_standing {
        store.check(key, request)
    } else {
        match store.admit(key, request) {
            Ok(()) => return Ruling::Pass,
            refused => (refused, store.look(key).standing()),
        }
    };
    Ruling::Now(Outcome { decision: Decision::new(verdict, standing), delayed: false })
}

/// Books a place now, so that requests go in the order of their calls, and then waits for it.
#[cfg(feature = "tokio")]
#[inline(never)]
fn queue<L: Backend, H: Handle<L>, S: Store>(
    limiter: &H,
    store: impl Fn(&L) -> &S + Copy + Send + Sync + 'static,
    key: KeyHash,
    Question { cost, max_wait, may_sleep, .. }: Question,
) -> Ruling {
    use crate::{
        algorithm::{Booking, Credit, Reserve},
        decision::Standing,
        units::Nanos,
        wait::{Patience, hold},
    };

    let ask = move |limiter: &L, max_wait| store(limiter).check(key, Reserve { cost, max_wait });
    let go = move |limiter: H, Booking { delay, ticket }, standing: Standing| {
        let held = hold(delay, move || _ = store(&limiter).credit(key, Credit::Cancel(ticket)));
        async move {
            held.await;
            Outcome { decision: Decision::new(Ok(()), standing.aged(delay)), delayed: true }
        }
    };
    let mut patience = Patience::new(max_wait.duration());
    match ask(limiter, max_wait) {
        (Ok(booking), standing) if may_sleep && booking.delay != Nanos::ZERO => {
            Ruling::Later(Box::pin(go(limiter.clone(), booking, standing)))
        }
        (Err(mut denied), mut standing) if may_sleep && patience.nap(denied).is_some() => {
            let limiter = limiter.clone();
            Ruling::Later(Box::pin(async move {
                while patience.sleep_on(denied).await.is_some() {
                    match ask(&limiter, patience.left()) {
                        (Ok(booking), standing) => return go(limiter, booking, standing).await,
                        (Err(again), now) => (denied, standing) = (again, now),
                    }
                }
                Outcome { decision: Decision::new(Err(denied), standing), delayed: false }
            }))
        }
        (verdict, standing) => {
            let delayed = verdict.is_ok_and(|booking| booking.delay != Nanos::ZERO);
            Ruling::Now(Outcome { decision: Decision::new(verdict.map(drop), standing), delayed })
        }
    }
}
