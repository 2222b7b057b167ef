//! A request to several limits, of which at least one is in Redis.
//!
//! The local ones are looked at first and charged last, since they take no time.

use tokio::time::{Instant, sleep_until, timeout_at};

use super::joint::{Part, try_check};
use crate::{
    decision::Decision,
    redis::{self, Remote},
    stats::Counted,
    units::{Nanos, Units},
    wait::{Asker, Claim, Claims, Joint},
};

/// Takes all of `parts` within `max_wait`, or none.
pub(super) async fn decide(parts: &[Part<'_>], max_wait: Nanos) -> Joint {
    if let [Part::Redis(remote, cost)] = parts {
        let outcome = remote.decide(*cost, max_wait).await;
        return Joint { decisions: vec![outcome.decision], delayed: outcome.delayed };
    }
    let (locals, remotes, places) = sort(parts);
    let (deadline, mut turn, mut slept) = (Instant::now() + max_wait.duration(), None, false);
    loop {
        let found = try_once(Claims(&locals), &remotes).await;
        let own = |place: &Place| match *place {
            Place::Local(at) => found[at],
            Place::Redis(at) => found[locals.len() + at],
        };
        let wait = |place| own(place).verdict.err().map(|denied| denied.wait);
        let longest = (0..places.len()).rev().filter_map(|at| Some((wait(&places[at])?, at)));
        let refusal = longest.max_by_key(|(wait, _)| *wait);
        let left = Nanos::saturating_from(deadline.saturating_duration_since(Instant::now()));
        if let Some((wait, at)) = refusal.filter(|(wait, _)| *wait <= left) {
            // Of those whom one limit holds up, one at a time asks again.
            let again = Instant::now() + wait.min(LOOK_AGAIN).duration();
            if turn.as_ref().is_none_or(|(held, _)| *held != places[at]) {
                drop(turn.take());
                let asked = match places[at] {
                    Place::Redis(which) => remotes[which].0.turn(None),
                    Place::Local(which) => remotes[0].0.turn(Some(&locals[which])),
                };
                let given = timeout_at(deadline.min(again + LOOK_AGAIN.duration()), asked).await;
                turn = given.ok().map(|given| (places[at], given));
            }
            sleep_until(again).await;
            slept = true;
            continue;
        }

        let decide = |(at, (part, place)): (usize, (&Part<'_>, &Place))| {
            let is_refused = refusal.is_some_and(|(_, refused)| refused == at);
            let denied = own(place).verdict.err().filter(|_| is_refused);
            let denied = denied.map(|it| {
                if it.wait == Nanos::NEVER { it } else { it.with_wait(it.wait.since(left)) }
            });
            Decision { verdict: denied.map_or(Ok(()), Err), cost: part.cost(), ..own(place) }
        };
        let decisions = parts.iter().zip(&places).enumerate().map(decide).collect();
        match refusal.map(|(_, at)| places[at]) {
            None => remotes
                .iter()
                .zip(&found[locals.len()..])
                .for_each(|((it, _), own)| it.count(own, slept)),
            Some(Place::Redis(at)) => remotes[at].0.count(&found[locals.len() + at], false),
            Some(Place::Local(at)) => locals[at].limit.count(locals[at].cost, Counted::Refused),
        }
        return Joint { decisions, delayed: slept && refusal.is_none() };
    }
}

/// A waiter asks at least this often, since nothing tells it of a change.
const LOOK_AGAIN: Nanos = Nanos(1_000_000_000);

/// Where a part is in the list of its kind.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Local(usize),
    Redis(usize),
}

/// Parts on the same limit in Redis become one, with the sum of their costs.
fn sort<'a>(parts: &'a [Part<'a>]) -> (Vec<Claim<'a>>, Vec<(&'a Remote, Units)>, Vec<Place>) {
    let (mut locals, mut remotes) = (Vec::new(), Vec::<(&Remote, Units)>::new());
    let place = |part: &'a Part<'a>| match part {
        Part::Local(claim) => {
            locals.push(*claim);
            Place::Local(locals.len() - 1)
        }
        Part::Redis(remote, cost) => {
            let at = remotes.iter().position(|(other, _)| other.shares_limit(remote));
            let at = at.unwrap_or_else(|| {
                remotes.push((remote, 0));
                remotes.len() - 1
            });
            remotes[at].1 = remotes[at].1.saturating_add(*cost);
            Place::Redis(at)
        }
    };
    let places = parts.iter().map(place).collect();
    (locals, remotes, places)
}

/// The decisions of the local limits, and then those of the others. If any is a refusal, none has charged.
async fn try_once(locals: Claims<'_>, remotes: &[(&Remote, Units)]) -> Vec<Decision> {
    let mut joint = redis::Joint::new(remotes);
    let verdict = match locals.longest_refusal(Asker::Retries) {
        Some(refusal) => {
            joint.peek().await;
            Err(refusal)
        }
        None if joint.take().await => {
            let verdict = try_check(locals, Asker::Retries);
            if verdict.is_err() {
                joint.undo().await;
            }
            verdict
        }
        None => Ok(locals.distinct().map(|(_, claim)| claim.limit.look().status()).collect()),
    };
    locals.decisions(&verdict).into_iter().chain(joint.decisions()).collect()
}
