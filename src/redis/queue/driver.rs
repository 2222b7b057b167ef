//! The task that moves one queue on.
//!
//! Each round trip takes for as many at the front as fit now, and renews the queue's place in Redis. So it
//! is also how the queue learns of a change.

use std::{mem, sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout_at},
};

use super::{Answer, KeyQueue, RemoteWaiter, Role, between};
use crate::{
    algorithm::{LATE, RETRY},
    answer::Decision,
    base::{Denied, Nanos, Reason, Ticket, Units, Verdict},
    redis::order::Ruling,
    redis::{
        RemoteLimiter,
        entries::Entry,
        order::{RemoteOp, Reply, Request, Way},
        script::MAX_ORDERS,
    },
    table::KeyHash,
    wait::line::InLine,
};

/// It asks at least this often, to hear of what other processes have changed.
pub(super) const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// And this often while only other waiters stand in the way, since those may go or leave at any time.
const HELD_UP: Duration = Duration::from_millis(50);

/// A waiter that has just come asks sooner. If all gave up between two calls, the oldest would never go.
fn held_up(queue: &KeyQueue) -> Duration {
    let waited = queue.waiting.first().map(|(_, first)| first.entry.since.elapsed());
    waited.map_or(HELD_UP, |it| (it / 4).clamp(LATE.duration(), HELD_UP))
}

/// Permits are renewed this often. They lapse in three times as long.
const RENEW: Duration = Duration::from_secs(3);

/// `Drop` owes the limiter the removal of the queue, whose waiters then join again.
pub(super) struct Driver {
    limit: Arc<RemoteLimiter>,
    key: KeyHash,
    bell: Arc<Notify>,
    /// How many to ask for. It follows how many went last time.
    reach: usize,
    /// When to ask next, unless the bell rings.
    next: Instant,
    planned_at: Instant,
    /// The limit has changed, and not all waiters have been judged by that yet.
    must_review: bool,
    was_paused: bool,
    /// When it last found no permit for those who were there.
    held_up_at: Option<Instant>,
    /// What is to be sent when the lock has been released.
    answers: Vec<(oneshot::Sender<Answer>, Answer)>,
}

impl Driver {
    pub(super) fn new(limit: &Arc<RemoteLimiter>, key: KeyHash, bell: Arc<Notify>) -> Self {
        let (limit, next, answers) = (Arc::clone(limit), Instant::now(), Vec::new());
        Self {
            limit,
            key,
            bell,
            reach: 2,
            next,
            planned_at: next,
            must_review: false,
            was_paused: false,
            held_up_at: None,
            answers,
        }
    }

    pub(super) async fn run(mut self) -> Option<()> {
        loop {
            // The plan answers any ring so far.
            _ = std::pin::pin!(self.bell.notified()).enable();
            let (address, (ops, first)) = self.with_queue(|driver, queue, entry| {
                (queue.address.clone(), driver.plan(queue, entry))
            })?;
            let (replies, _) = self.limit.run_in_turn(&address, &ops).await;
            let unused =
                self.with_queue(|driver, queue, entry| driver.apply(queue, entry, first, &replies));
            let (taken, last) =
                (replies.iter().map(|it| it.taken).sum(), &replies[replies.len() - 1]);
            // A switch has recorded nothing, and of permits the next call says how many are out.
            if let (units @ 1.., false) = (
                unused.unwrap_or(taken),
                address.program.counts_permits() || address.program.rule.is_switch(),
            ) {
                match RemoteOp::Undo(units, last.status.at) {
                    op if last.is_degraded => _ = self.limit.fall_back(&address, op),
                    op => _ = self.limit.run(&address, op).await,
                }
            }
            if self.next > Instant::now() {
                _ = timeout_at(self.next, self.bell.notified()).await;
            }
        }
    }

    /// There is no queue once it has another driver, or has emptied and Redis knows that.
    fn with_queue<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut KeyQueue, &mut Entry) -> T,
    ) -> Option<T> {
        let output = Arc::clone(&self.limit).entries.with(self.key, |entry| {
            let mut queue = entry.queue.take_if(|queue| Arc::ptr_eq(&queue.bell, &self.bell))?;
            if queue.waiting.is_empty() && !entry.has_lost_waiters && entry.held == 0 {
                return None;
            }
            queue.tended_at = Instant::now();
            let output = work(self, &mut queue, entry);
            entry.queue = Some(queue);
            Some(output)
        });
        self.answers.drain(..).for_each(|(to, decision)| _ = to.send(decision));
        output.flatten()
    }

    /// The orders of the next round trip, and the waiter that each is for. One with other limits too is
    /// passed over, and those behind it leave room for it.
    fn plan(
        &mut self,
        queue: &mut KeyQueue,
        entry: &mut Entry,
    ) -> (Vec<RemoteOp>, Vec<Option<Ticket>>) {
        let (now, units, mut ahead) = (Instant::now(), queue.waiting.units(), 0);
        self.planned_at = now;
        let is_neglected =
            |role: &Role| matches!(role, Role::Combined { alarm, .. } if *alarm + LOOK_AGAIN < now);
        let front =
            queue.waiting.iter().take(MAX_ORDERS).filter(|(_, it)| is_neglected(&it.entry.role));
        for ticket in front.map(|(ticket, _)| ticket).collect::<Vec<_>>() {
            // It stands there again if it is ever polled.
            entry.has_lost_waiters = queue.waiting.remove(ticket).is_some();
        }
        let request = |way, cost, since| {
            let age = between(since, now);
            Request { age, late: age.min(LATE), ..Request::new(way, cost) }
        };
        let (mut requests, mut tickets) = (Vec::new(), Vec::new());
        for (ticket, queued) in queue.waiting.iter().take(MAX_ORDERS - 1) {
            match queued.entry.role {
                Role::Combined { .. } => ahead = queued.cost.saturating_add(ahead),
                Role::Alone { .. } if requests.len() < self.reach => {
                    requests.push(Request {
                        ahead,
                        ..request(Way::Turn, queued.cost, queued.entry.since)
                    });
                    tickets.push(Some(ticket));
                }
                Role::Alone { .. } => break,
            }
        }
        // The place in Redis is that of the first, so one who is passed over is spoken for.
        let has_passed_over = requests.first().is_none_or(|first| first.ahead > 0);
        if has_passed_over {
            tickets.insert(0, None);
            let first = queue.waiting.first().map(|(_, it)| (it.cost, it.entry.since));
            requests.insert(
                0,
                first.map_or(Request::new(Way::Stand, 0), |it| request(Way::Stand, it.0, it.1)),
            );
        }
        let most =
            mem::take(&mut entry.has_lost_waiters).then(|| entry.queued().saturating_add(units));
        requests[0].queued = (queue.waiting.units(), most);
        if queue.address.program.counts_permits() {
            // Each runs only if all before it have taken theirs.
            let mut held = entry.held;
            for request in &mut requests {
                (request.held, held) = (held, held + request.cost);
            }
        }
        // A change that comes during the round trip sets it again, and rings.
        self.must_review |= mem::take(&mut queue.has_changed);
        (requests.into_iter().map(RemoteOp::Request).collect(), tickets)
    }

    /// Returns the units that were taken for waiters who have left meanwhile, and that no other needs.
    fn apply(
        &mut self,
        queue: &mut KeyQueue,
        entry: &mut Entry,
        tickets: Vec<Option<Ticket>>,
        replies: &[Reply],
    ) -> Units {
        let (now, last, mut unused) = (Instant::now(), &replies[replies.len() - 1], 0);
        (self.next, self.reach) = (now, (2 * replies.len()).min(MAX_ORDERS));
        for (ticket, reply) in
            tickets.iter().flatten().zip(replies.iter().filter(|reply| reply.taken > 0))
        {
            entry.behind_until = self.limit.now().plus(LATE);
            if !self.end(queue, entry, *ticket, reply, Ok(())) {
                unused += reply.taken;
            }
        }
        while let Some((ticket, first)) = queue.waiting.first()
            && first.cost <= unused
            && matches!(first.entry.role, Role::Alone { .. })
        {
            (unused, entry.has_lost_waiters) = (unused - first.cost, true);
            self.end(queue, entry, ticket, last, Ok(()));
        }
        // An outage has nobody to tell.
        entry.has_lost_waiters &= !(last.is_degraded && queue.waiting.is_empty());
        let refused = tickets[replies.len() - 1];
        let is_paused = last.paused_for != Nanos::ZERO;
        self.must_review |= is_paused && !self.was_paused;
        self.was_paused = is_paused;
        if queue.address.program.counts_permits() && (last.taken == 0 || queue.waiting.is_empty()) {
            let is_quiet = queue.waiting.is_empty() && !last.is_degraded;
            let pause = if is_quiet { RENEW } else { held_up(queue) };
            self.next = if unused > 0 { now } else { now + pause };
            entry.has_lost_waiters |= unused > 0;
            if let (0, Some(refused)) = (last.taken, refused) {
                self.review_permits(queue, entry, refused, last, now);
            }
        } else if last.taken == 0 {
            let retry = match last.least.min(Nanos::MAX_WAIT).duration() {
                least if refused.is_none() => least + HELD_UP,
                Duration::ZERO => last.delay.duration().min(held_up(queue)),
                least => least,
            };
            self.next = now + retry.min(LOOK_AGAIN);
            self.review(queue, entry, refused, last, now);
        }
        unused
    }

    /// Fails those who cannot make it, and wakes those with other limits who would look too late. `reply` was
    /// for the waiter that it has `refused`, or else for the first.
    fn review(
        &mut self,
        queue: &mut KeyQueue,
        entry: &mut Entry,
        refused: Option<Ticket>,
        reply: &Reply,
        now: Instant,
    ) {
        let (program, reviews_all) =
            (Arc::clone(&queue.address.program), mem::take(&mut self.must_review));
        let (mut behind, mut hopeless): (Units, _) = (0, Vec::new());
        for (index, (ticket, queued)) in queue.waiting.iter().enumerate() {
            let is_told = refused.map_or(index == 0, |refused| refused == ticket);
            let is_behind = !is_told && refused.is_none_or(|refused| refused < ticket);
            if is_behind && !reviews_all {
                break;
            }
            // Only the one that Redis has answered for has a known time, and it may fail.
            let turn = if is_told {
                reply.delay
            } else {
                reply.paused_for.plus(program.least_time_for(behind))
            };
            match &queued.entry.role {
                Role::Combined { due, bell, .. } => {
                    let room_in = if is_behind { Nanos::NEVER } else { reply.delay };
                    if reviews_all || between(now, *due) > room_in.plus(LATE) {
                        bell.notify_one();
                    }
                }
                Role::Alone { deadline, .. } => {
                    let late = turn.since(between(now, *deadline));
                    match program.settles(queued.cost).unwrap_or(Ok(())) {
                        Ok(()) if turn == Nanos::NEVER => {
                            hopeless.push((ticket, reply.verdict(Nanos::ZERO)))
                        }
                        Ok(()) if late > LATE => hopeless.push((ticket, Err(Denied::after(late)))),
                        Ok(()) if is_behind => behind = queued.cost.saturating_add(behind),
                        Ok(()) => {}
                        refusal => hopeless.push((ticket, refusal)),
                    }
                }
            }
        }
        for (ticket, verdict) in hopeless {
            self.end(queue, entry, ticket, reply, verdict);
        }
    }

    /// Nobody knows when a permit comes, so it fails only those whose time is up, or who have no room to wait.
    /// The `reply` to the `refused` says nothing of a smaller cost, or of one who has come since.
    fn review_permits(
        &mut self,
        queue: &mut KeyQueue,
        entry: &mut Entry,
        refused: Ticket,
        reply: &Reply,
        now: Instant,
    ) {
        let (program, mut ahead) = (Arc::clone(&queue.address.program), 0);
        let too_much = queue.waiting.get(refused).map_or(Units::MAX, |it| it.cost);
        let denied = reply.verdict(Nanos::ZERO).err().filter(|it| it.wait != Nanos::NEVER);
        let denied = denied.unwrap_or(Denied::after(RETRY));
        self.held_up_at = Some(now);
        let fail = |(ticket, &InLine { cost, ref entry, .. }): (Ticket, &InLine<RemoteWaiter>)| {
            let Role::Alone { deadline, .. } = entry.role else { return None };
            if denied.reason() == Reason::Outage || program.settles(cost).is_some() {
                Some((ticket, denied))
            } else if entry.since > self.planned_at || (cost < too_much && ahead == 0) {
                self.next = now;
                None
            } else if deadline <= now {
                Some((ticket, denied))
            } else if cost > program.rule.max_waiting().saturating_sub(ahead) {
                Some((ticket, denied.because(Reason::QueueFull)))
            } else {
                ahead += cost;
                None
            }
        };
        for (ticket, denied) in Vec::from_iter(queue.waiting.iter().filter_map(fail)) {
            self.end(queue, entry, ticket, reply, Err(denied));
        }
    }

    /// Returns whether the waiter was still there.
    fn end(
        &mut self,
        queue: &mut KeyQueue,
        entry: &mut Entry,
        ticket: Ticket,
        reply: &Reply,
        verdict: Verdict,
    ) -> bool {
        let Some(InLine { cost, entry: RemoteWaiter { role, since }, .. }) =
            queue.waiting.remove(ticket)
        else {
            return false;
        };
        if verdict.is_err() {
            (self.next, entry.has_lost_waiters) = (Instant::now(), true);
        }
        if let Role::Alone { answer, .. } = role {
            let decision = reply.decision(&queue.address.program, cost, verdict);
            // What was taken under the policy before a change stands.
            let verdict = verdict.or(decision.verdict);
            let permit = (verdict.is_ok() && queue.address.program.counts_permits()).then(|| {
                entry.held += cost;
                self.limit.permit(self.key, cost, reply.is_degraded)
            });
            let was_delayed = verdict.is_ok() && self.held_up_at > Some(since);
            self.answers.push((
                answer,
                (Ruling { decision: Decision { verdict, ..decision }, was_delayed }, permit),
            ));
        }
        true
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Dropping the queue wakes its waiters.
        let _ended = self.limit.entries.with(self.key, |entry| {
            entry.queue.take_if(|queue| Arc::ptr_eq(&queue.bell, &self.bell))
        });
    }
}
