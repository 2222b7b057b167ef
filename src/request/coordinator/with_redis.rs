//! A request on several rates, of which at least one is in Redis.
//!
//! The local limits are looked at first and charged last, since they take no time. A request that must
//! wait has one ticket, and stands in the queues of both kinds by the rules of `wait/several.rs`.

use std::{
    sync::Arc,
    task::{Wake, Waker},
};

use futures_util::future::join_all;
use tokio::{sync::Notify, time::timeout};

use super::deadline::Deadline;
use crate::{
    answer::Decision,
    base::{Denied, Nanos, Ticket},
    redis::{Bundle, MustSplit, RemoteClaim, decide_on_copies},
    request::{
        AnyClaim, Handle, IfRefused, Outcome, all_or_none::look_at_all, few::take_one,
        outcome::count,
    },
    wait::{Claim, Claims, Polled, Refusal, Taken, Wait, WaitEnd, should_stand},
};

/// While Redis has yet to be asked, the local limits are told that it will take this long. Any time above
/// zero makes them keep their units for the request without charging it.
const NOT_YET: Nanos = Nanos(1_000);

/// Takes all of `claims` within `max_wait`, or none, and counts the request.
pub(super) async fn take(claims: &[&AnyClaim<'_>], max_wait: Nanos) -> Outcome {
    let deadline = Deadline::after(max_wait);
    let mut sorted = Sorted::new(claims);
    let locals = Claims(&sorted.locals);

    // This stays `None` for as long as the local limits have neither refused nor been charged.
    let mut here: Option<Taken> = look_at_all(locals, IfRefused::Leave).err().map(Err);
    let may_take = here.is_none() && sorted.contradiction.is_none();
    try_take(&mut sorted.remotes, may_take, || here.insert(take_locals(locals)).is_ok()).await;

    if max_wait != Nanos::ZERO {
        // Requests that came together were all told the same wait, as if each were the first.
        sorted.remotes.iter_mut().for_each(RemoteClaim::count_own_queue);
    }
    let wait_here = match &here {
        Some(Err(refusal)) => refusal.denied.wait,
        Some(Ok(_)) | None => Nanos::ZERO,
    };
    let wait = wait_here.max(longest_wait(&sorted.remotes));
    let waits = wait != Nanos::ZERO && wait <= max_wait && sorted.contradiction.is_none();
    if waits {
        here = Box::pin(wait_for_all(locals, &mut sorted.remotes, deadline)).await;
    } else if let Some(Err(refusal)) = &mut here {
        refusal.denied = deadline.missed_by(refusal.denied);
    }
    sorted.conclude(claims, here, deadline, waits)
}

/// Charges the limits in Redis if it `may_take`, and then calls `take_locals`, which says whether it has
/// charged those too. Unless all were charged, none stays so. Either way each of `remotes` learns its wait.
async fn try_take(
    remotes: &mut [RemoteClaim<'_>],
    may_take: bool,
    take_locals: impl FnOnce() -> bool,
) {
    if !decide_on_copies(remotes, may_take) {
        // It is boxed, so that a request which the copies decide does not build its future.
        while let Err(MustSplit) = Box::pin(ask_redis(remotes, may_take)).await {
            undo(remotes).await;
        }
    }
    let is_taken = may_take && longest_wait(remotes) == Nanos::ZERO && take_locals();
    if !is_taken {
        undo(remotes).await;
    }
}

/// Charges one bundle after the other, until one refuses. Unless it `may_take`, it only looks.
async fn ask_redis(remotes: &mut [RemoteClaim<'_>], may_take: bool) -> Result<(), MustSplit> {
    let mut bundles = Bundle::all_of(remotes);
    // An undo may give back less than was taken, so a request that is sure to fail must not begin.
    if bundles.len() > 1 || !may_take {
        let looks = join_all(bundles.iter_mut().map(Bundle::look)).await;
        looks.into_iter().collect::<Result<(), _>>()?;
        if !may_take || !bundles.iter().all(Bundle::fits) {
            return Ok(());
        }
    }
    for bundle in &mut bundles {
        bundle.take().await?;
        if !bundle.fits() {
            break;
        }
    }
    Ok(())
}

async fn undo(remotes: &mut [RemoteClaim<'_>]) {
    let charged = remotes.iter_mut().filter(|remote| remote.is_charged());
    join_all(charged.map(RemoteClaim::undo)).await;
}

fn take_locals(locals: Claims<'_>) -> Taken {
    // A round trip has passed since they were last looked at.
    look_at_all(locals, IfRefused::Leave)?;
    let mut statuses = Vec::new();
    // Even a request that may not wait has waited for Redis, so it is charged as one that has woken late.
    locals.take_all(|claim| take_one(claim, IfRefused::Wait, &mut statuses))?;
    Ok(statuses)
}

fn longest_wait(remotes: &[RemoteClaim<'_>]) -> Nanos {
    remotes.iter().map(RemoteClaim::wait).max().unwrap_or_default()
}

/// Waits until all limits are charged, or one of them cannot be in time. It returns what has become of the
/// local ones, which is nothing if a limit in Redis has ended the wait.
async fn wait_for_all(
    locals: Claims<'_>,
    remotes: &mut [RemoteClaim<'_>],
    deadline: Deadline,
) -> Option<Taken> {
    let bell = Arc::new(Notify::new());
    let nap = async |span: Nanos| {
        if span != Nanos::ZERO {
            let _ = timeout(span.min(deadline.left()).duration(), bell.notified()).await;
        }
    };
    let mut local = LocalSide::new(locals, deadline.left(), &bell);
    let mut setbacks = 0;
    for remote in remotes.iter_mut() {
        remote.begin_waiting(local.ticket, deadline.arrived);
    }
    loop {
        let wait_there = longest_wait(remotes);
        let left = deadline.left();
        let is_hopeless = left == Nanos::ZERO || remotes.iter().any(|it| it.least_wait() > left);
        if wait_there != Nanos::ZERO && is_hopeless {
            return None;
        }

        // It takes its places in all queues, and sleeps until the slowest limit should have room.
        let local_alarm = match local.poll(wait_there.max(NOT_YET)) {
            Polled::Ended(refused) => return Some(refused.taken),
            Polled::Sleep(span) => span,
        };
        let wait_here = local.wait();
        stand(remotes, wait_there.max(wait_here), &mut setbacks, &bell);
        nap(if wait_here > wait_there { local_alarm.min(wait_here) } else { wait_there }).await;

        // It tries again. Redis is charged only if the local limits have room now.
        if let Polled::Ended(refused) = local.poll(NOT_YET) {
            return Some(refused.taken);
        }
        remotes.iter_mut().for_each(RemoteClaim::follow_policy);
        let mut polled = None;
        try_take(remotes, local.wait() == Nanos::ZERO, || {
            let polled = polled.insert(local.poll(Nanos::ZERO));
            matches!(polled, Polled::Ended(WaitEnd { taken: Ok(_), .. }))
        })
        .await;
        match polled {
            Some(Polled::Ended(ending)) => return Some(ending.taken),
            // It has lost a race for a local limit.
            Some(Polled::Sleep(span)) => nap(span.max(Nanos(1))).await,
            None => {}
        }
    }
}

/// Stands in those queues of Redis in which it must, while it has `wait` to go.
fn stand(remotes: &mut [RemoteClaim<'_>], wait: Nanos, setbacks: &mut u32, bell: &Arc<Notify>) {
    for remote in remotes.iter_mut().filter(|remote| remote.cost > 0) {
        if should_stand(remote.rule(), remote.cost, wait.minus(remote.wait()), *setbacks) {
            remote.stand(wait, bell);
        } else if remote.is_in_queue() {
            remote.step_out();
            if remote.wait() == Nanos::ZERO {
                *setbacks += 1;
            }
        }
    }
}

/// The wait for the local limits, of which there may be none. Their queues ring the request's bell.
struct LocalSide<'a> {
    wait: Option<Wait<'a>>,
    ticket: Ticket,
    waker: Waker,
}

struct Ring(Arc<Notify>);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl<'a> LocalSide<'a> {
    fn new(locals: Claims<'a>, max_wait: Nanos, bell: &Arc<Notify>) -> Self {
        let wait = (!locals.0.is_empty()).then(|| Wait::beside_redis(locals, max_wait));
        let ticket = wait.as_ref().map_or_else(Ticket::draw, Wait::ticket);
        Self { wait, ticket, waker: Waker::from(Arc::new(Ring(Arc::clone(bell)))) }
    }

    /// It charges the local limits only if the `wait_for_redis` is zero.
    fn poll(&mut self, wait_for_redis: Nanos) -> Polled {
        match &mut self.wait {
            Some(wait) => {
                wait.set_wait_elsewhere(wait_for_redis);
                wait.poll(&self.waker)
            }
            None if wait_for_redis == Nanos::ZERO => {
                Polled::Ended(WaitEnd { taken: Ok(Vec::new()), was_delayed: true })
            }
            None => Polled::Sleep(Nanos::MAX_WAIT),
        }
    }

    /// How long the local limits would take, as of the last poll.
    fn wait(&self) -> Nanos {
        self.wait.as_ref().map_or(Nanos::ZERO, Wait::wait_here)
    }
}

/// Where a claim of the request is in the list of its kind.
#[derive(Clone, Copy)]
enum Position {
    Local(usize),
    Redis(usize),
}

/// The claims of a request, by kind. Those on the same limit in Redis are one, with the sum of their costs.
struct Sorted<'a> {
    locals: Vec<Claim<'a>>,
    remotes: Vec<RemoteClaim<'a>>,
    /// There is one for each claim of the request.
    positions: Vec<Position>,
    /// The refusal of a claim that has another policy than an earlier one on the same key in Redis.
    contradiction: Option<Refusal>,
}

impl<'a> Sorted<'a> {
    fn new(claims: &[&'a AnyClaim<'a>]) -> Self {
        let mut sorted = Self {
            locals: Vec::new(),
            remotes: Vec::with_capacity(claims.len()),
            positions: Vec::with_capacity(claims.len()),
            contradiction: None,
        };
        for claim in claims {
            let position = sorted.add(claim);
            sorted.positions.push(position);
        }
        sorted
    }

    fn add(&mut self, claim: &'a AnyClaim<'a>) -> Position {
        let remote = match &claim.handle {
            Handle::Redis(remote) => RemoteClaim::new(remote, claim.cost),
            Handle::Local { limit, .. } => {
                self.locals.push(Claim { limit: limit.0, cost: claim.cost });
                return Position::Local(self.locals.len() - 1);
            }
        };
        let Some(at) = self.remotes.iter().position(|earlier| earlier.shares_key_with(&remote))
        else {
            self.remotes.push(remote);
            return Position::Redis(self.remotes.len() - 1);
        };
        let earlier = &mut self.remotes[at];
        earlier.cost = earlier.cost.saturating_add(claim.cost);
        if !earlier.has_policy_of(&remote) {
            let index = self.positions.len();
            self.contradiction.get_or_insert(Refusal { index, denied: Denied::TWO_POLICIES });
        }
        Position::Redis(at)
    }

    /// Chooses the request's refusal, if any limit has refused it, and counts it.
    fn conclude(
        &self,
        claims: &[&AnyClaim<'_>],
        here: Option<Taken>,
        deadline: Deadline,
        has_waited: bool,
    ) -> Outcome {
        let locals = Claims(&self.locals);
        let unchanged = || Ok(locals.distinct().map(|(_, claim)| claim.status()).collect());
        let local_decisions = Outcome::of_taken(locals, &here.unwrap_or_else(unchanged)).decisions;

        let mut decisions = Vec::with_capacity(claims.len());
        let mut longest = None;
        for (index, position) in self.positions.iter().enumerate() {
            let decision = match *position {
                Position::Local(at) => local_decisions[at],
                Position::Redis(at) => {
                    let decision = self.remotes[at].decision();
                    let verdict = decision.verdict.map_err(|denied| deadline.missed_by(denied));
                    Decision { verdict, ..decision }
                }
            };
            if let Err(denied) = decision.verdict {
                longest = Some(Refusal { index, denied }.or_longer(longest));
            }
            decisions.push(Decision { verdict: Ok(()), cost: claims[index].cost, ..decision });
        }

        let refusal = self.contradiction.or(longest);
        let was_delayed = has_waited && refusal.is_none();
        let outcome = Outcome { decisions, was_delayed }.with_refusal(refusal);
        match refusal.map(|refusal| (refusal, self.positions[refusal.index])) {
            None => {
                count(locals, None, was_delayed);
                for remote in &self.remotes {
                    remote.count(&remote.decision(), was_delayed);
                }
            }
            Some((refusal, Position::Local(index))) => {
                count(locals, Some(Refusal { index, ..refusal }), false);
            }
            Some((refusal, Position::Redis(at))) => {
                // The claim that the refusal names may cost nothing, beside another on the same limit.
                let remote = &self.remotes[at];
                remote.count(
                    &Decision { cost: remote.cost, ..outcome.decisions[refusal.index] },
                    false,
                );
            }
        }
        outcome
    }
}
