//! A request to several limits, of which at least one is in Redis.
//!
//! The local ones are looked at first and charged last, since they take no time. A request that must wait
//! has one ticket, and stands in the queues of both kinds.

use std::{
    sync::Arc,
    task::{Wake, Waker},
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::joint::Part;
use crate::{
    answer::{Counted, Decision},
    base::{Denied, Nanos, Ticket, Units},
    redis::{self, RemoteLimit},
    wait::{Asker, Claim, Claims, Joint, Wait},
};

/// What the local limits are told to wait for a round trip. They keep a place somewhat longer.
const ROUND_TRIP: Nanos = Nanos(1_000);

/// Where a part is in the list of its kind.
#[derive(Clone, Copy)]
enum Place {
    Local(usize),
    Redis(usize),
}

/// Takes all of `parts` within `max_wait`, or none.
pub(super) async fn decide(parts: &[Part<'_>], max_wait: Nanos) -> Joint {
    if let [Part::Redis(remote, cost)] = parts {
        return remote.decide_or_spend(*cost, max_wait).await.into();
    }
    let (claims, remotes, places, contradiction) = sort(parts);
    let (locals, mut joint, since) = (Claims(&claims), redis::Joint::new(&remotes), Instant::now());
    let mut verdict = locals.longest_refusal(Asker::Retries).map_or(Ok(Vec::new()), Err);
    if !joint.ask(verdict.is_ok() && contradiction.is_none()).await {
        verdict = verdict.map(|_| locals.distinct().map(|(_, it)| it.status()).collect());
    } else {
        verdict = locals.take_with_statuses(Asker::Retries);
        if verdict.is_err() {
            joint.undo().await;
        }
    }
    let longest = verdict.as_ref().err().map_or(Nanos::ZERO, |it| it.1.wait).max(joint.wait().0);
    let waits = longest != Nanos::ZERO && longest <= max_wait && contradiction.is_none();
    let (mut here, mut is_counted) = (locals.decisions(&verdict), false);
    if waits {
        (here, is_counted) = wait(locals, &mut joint, since, max_wait).await;
    }

    let (there, left) = (
        Vec::from_iter(joint.decisions()),
        max_wait.since(Nanos::saturating_from(since.elapsed())),
    );
    let own = |place: &Place| match *place {
        Place::Local(at) => here[at],
        Place::Redis(at) => there[at],
    };
    let denied = |(index, place): (usize, &Place)| match (own(place).verdict.err()?, place) {
        (denied, Place::Local(_)) if is_counted => Some((index, denied)),
        (denied, _) => Some((index, denied.with_wait(Denied::too_late(denied.wait, left).wait))),
    };
    let refusal = places.iter().enumerate().rev().filter_map(denied).max_by_key(|(_, it)| it.wait);
    let refusal = contradiction.map(|index| (index, Denied::TWO_POLICIES)).or(refusal);
    let decide = |(index, (part, place)): (usize, (&Part<'_>, &Place))| {
        let denied = refusal.filter(|(refused, _)| *refused == index);
        Decision { verdict: denied.map_or(Ok(()), |it| Err(it.1)), cost: part.cost(), ..own(place) }
    };
    let decisions: Vec<_> = parts.iter().zip(&places).enumerate().map(decide).collect();
    match refusal.map(|(index, _)| (index, places[index])) {
        None => remotes.iter().zip(&there).for_each(|((it, _), own)| it.count(own, waits)),
        Some((index, Place::Redis(at))) => remotes[at].0.count(&decisions[index], false),
        Some((_, Place::Local(_))) if is_counted => {}
        Some((_, Place::Local(at))) => claims[at].limit.count(claims[at].cost, Counted::Refused),
    }
    Joint { decisions, delayed: waits && refusal.is_none() }
}

type Sorted<'a> = (Vec<Claim<'a>>, Vec<(&'a RemoteLimit, Units)>, Vec<Place>, Option<usize>);

/// ShowParts on the same limit in Redis become one, with the sum of their costs. It also names any that has another
/// policy than an earlier one on its limit.
fn sort<'a>(parts: &'a [Part<'a>]) -> Sorted<'a> {
    let (mut locals, mut remotes, mut contradiction) =
        (Vec::new(), Vec::<(&RemoteLimit, Units)>::new(), None);
    let place = |(index, part): (usize, &'a Part<'a>)| match part {
        Part::Local(claim) => {
            locals.push(*claim);
            Place::Local(locals.len() - 1)
        }
        Part::Redis(remote, cost) => {
            let at = remotes
                .iter()
                .position(|(other, _)| other.shares_limit(remote))
                .unwrap_or(remotes.len());
            remotes.extend((at == remotes.len()).then_some((remote, 0)));
            remotes[at].1 = remotes[at].1.saturating_add(*cost);
            contradiction =
                contradiction.or((!remotes[at].0.shares_policy(remote)).then_some(index));
            Place::Redis(at)
        }
    };
    let places = parts.iter().enumerate().map(place).collect();
    (locals, remotes, places, contradiction)
}

struct Ring(Arc<Notify>);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Waits until all are taken, or one of them cannot be in time. Returns the local limits' decisions, and
/// whether those have counted the request.
async fn wait(
    locals: Claims<'_>,
    joint: &mut redis::Joint<'_>,
    since: Instant,
    max_wait: Nanos,
) -> (Vec<Decision>, bool) {
    let (bell, left) =
        (Arc::<Notify>::default(), || max_wait.since(Nanos::saturating_from(since.elapsed())));
    let waker = Waker::from(Arc::new(Ring(Arc::clone(&bell))));
    let mut local = (!locals.0.is_empty()).then(|| Wait::beside_others(locals, left()));
    let ticket = local.as_ref().map_or_else(Ticket::draw, |(_, ticket)| *ticket);
    // An error is how long to sleep for the local limits, and how long those take.
    let mut poll = |elsewhere| match &mut local {
        Some((wait, _)) => wait.poll_beside(elsewhere, &waker).map(|joint| joint.decisions),
        None if elsewhere == Nanos::ZERO => Ok(Vec::new()),
        None => Err((Nanos::MAX_WAIT, Nanos::ZERO)),
    };
    loop {
        let (there, least) = joint.wait();
        if there != Nanos::ZERO && (least > left() || left() == Nanos::ZERO) {
            return (
                locals.decisions(&Ok(locals.distinct().map(|it| it.1.status()).collect())),
                false,
            );
        }
        let (sleep, here) = match poll(there.max(ROUND_TRIP)) {
            Ok(refused) => return (refused, true),
            Err(spans) => spans,
        };
        joint.stand((ticket, since), there.max(here), &bell);
        let sleep = if here > there { sleep.min(here) } else { there };
        if sleep != Nanos::ZERO {
            _ = timeout(sleep.min(left()).duration(), bell.notified()).await;
        }
        let is_ready = match poll(ROUND_TRIP) {
            Ok(refused) => return (refused, true),
            Err((_, here)) => here == Nanos::ZERO,
        };
        joint.catch_up();
        if joint.ask(is_ready).await {
            let ended = poll(Nanos::ZERO);
            if !ended.as_ref().is_ok_and(|all| all.iter().all(Decision::is_admitted)) {
                joint.undo().await;
            }
            match ended {
                Ok(decisions) => return (decisions, true),
                Err((sleep, _)) => _ = timeout(sleep.min(left()).duration(), bell.notified()).await,
            }
        }
    }
}
