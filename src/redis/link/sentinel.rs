//! Follows the primary that sentinels name.
//!
//! In a planned failover the old primary takes writes for some 10 s more, and those are lost. So each
//! sentinel has a task that hears of a switch as it begins, and asks once a second besides.

use std::{
    ops::ControlFlow,
    sync::{Arc, Mutex, Weak},
};

use tokio::{sync::watch, task::yield_now, time::sleep};

use super::{
    common::Common,
    node::Node,
    sentinel_feed::{FeedError, Opinion, SentinelFeed},
    server::{Server, ServerRole},
    timing::{HEARTBEAT, within},
};
use crate::redis::{RedisError, RedisErrorKind, lock};

pub(super) struct Sentinels {
    servers: Vec<Server>,
    /// The primary's login. Its host is the name that the sentinels know the primary by.
    login: Server,
    common: Arc<Common>,
    /// What each of `servers` has said last.
    opinions: watch::Sender<Vec<Opinion>>,
    /// The primary that was named last. It stays in use while no sentinel answers.
    primary: Mutex<Option<Arc<Node>>>,
}

impl Sentinels {
    /// Starts one task for each of `servers`.
    pub(super) fn new(servers: &[Server], login: &Server, common: &Arc<Common>) -> Arc<Self> {
        let sentinels = Arc::new(Self {
            servers: servers.to_vec(),
            login: login.clone(),
            common: Arc::clone(common),
            opinions: watch::Sender::new(vec![Opinion::Awaited; servers.len()]),
            primary: Mutex::default(),
        });
        for (index, server) in servers.iter().enumerate() {
            let follower = SentinelFollower {
                sentinels: Arc::downgrade(&sentinels),
                index,
                server: server.clone(),
            };
            // The URL of the primary was checked to have a host.
            if let Some((primary_name, _port)) = login.address() {
                tokio::spawn(follower.run(primary_name));
            }
        }
        sentinels
    }

    /// The primary. If none is known yet, this waits until one is named or all sentinels have failed.
    pub(super) async fn primary(&self) -> Result<Arc<Node>, RedisError> {
        if let Some(node) = self.known_primary() {
            return Ok(node);
        }
        let mut changes = self.opinions.subscribe();
        let is_settled = |opinions: &Vec<Opinion>| {
            let is_any_awaited = opinions.iter().any(|it| matches!(it, Opinion::Awaited));
            self.known_primary().is_some() || !is_any_awaited
        };
        within(self.common.timeout, async { changes.wait_for(is_settled).await.is_ok() }).await;

        let problems = self.give_up_on_the_silent();
        // Under `block_on` on one thread, the sentinels' tasks run only now.
        yield_now().await;
        self.known_primary()
            .ok_or_else(|| RedisError::new(RedisErrorKind::Connection, problems.join("; ")))
    }

    fn known_primary(&self) -> Option<Arc<Node>> {
        lock(&self.primary).clone()
    }

    /// Counts the sentinels that have not answered as failed, so that nobody waits for them again. It
    /// returns a message for each sentinel that names no primary.
    fn give_up_on_the_silent(&self) -> Vec<String> {
        let mut problems = Vec::new();
        self.opinions.send_modify(|opinions| {
            for (opinion, server) in opinions.iter_mut().zip(&self.servers) {
                if matches!(opinion, Opinion::Awaited) {
                    *opinion = Opinion::no_answer();
                }
                if let Opinion::Unknown(reason) = opinion {
                    problems.push(format!("the sentinel at {}: {reason}", server.info.addr()));
                }
            }
        });
        problems
    }

    fn record(&self, index: usize, opinion: Opinion) {
        self.opinions.send_modify(|opinions| {
            opinions[index] = opinion;
            self.choose_primary(opinions);
        });
    }

    /// Goes by the most recent of `opinions`. In a tie, the current primary stays.
    fn choose_primary(&self, opinions: &[Opinion]) {
        let mut primary = lock(&self.primary);
        let current = primary.as_ref().and_then(|node| node.server().address());
        let mut best_rank = None;
        let mut best = None;
        for (opinion, sentinel) in opinions.iter().zip(&self.servers) {
            let Opinion::Primary { address, recency } = opinion else { continue };
            let is_current = Some(address) == current.as_ref();
            let rank = Some((*recency, is_current));
            if rank >= best_rank {
                best_rank = rank;
                best = Some((address, sentinel));
            }
        }
        if let Some((address, sentinel)) = best
            && Some(address) != current.as_ref()
        {
            let alias = sentinel.address().map(|(host, _)| host);
            let server = self.login.moved_to(address, alias);
            *primary = Some(Node::new(server, ServerRole::Primary, &self.common));
        }
    }
}

/// The task that passes on what one sentinel says. It ends when the [`Sentinels`] are dropped.
struct SentinelFollower {
    sentinels: Weak<Sentinels>,
    /// The place of `server` among the sentinels.
    index: usize,
    server: Server,
}

impl SentinelFollower {
    async fn run(self, primary_name: String) {
        while self.sentinels.strong_count() > 0 {
            let opinion = match self.follow(&primary_name).await {
                Ok(()) => return,
                Err(FeedError::TimedOut) => Opinion::no_answer(),
                Err(FeedError::Failed(error)) => {
                    Opinion::Unknown(self.server.without_secrets(&error))
                }
            };
            if self.report(opinion).is_break() {
                return;
            }
            sleep(HEARTBEAT / 4).await;
        }
    }

    /// Reports over one connection, until that fails or the [`Sentinels`] are dropped.
    async fn follow(&self, primary_name: &str) -> Result<(), FeedError> {
        let mut feed = SentinelFeed::open(&self.server, primary_name).await?;
        loop {
            let opinion = feed.ask().await?;
            if self.report(opinion).is_break() {
                return Ok(());
            }
            feed.wait_for_news().await;
        }
    }

    /// Records `opinion`, or breaks if the [`Sentinels`] have been dropped.
    fn report(&self, opinion: Opinion) -> ControlFlow<()> {
        let Some(sentinels) = self.sentinels.upgrade() else { return ControlFlow::Break(()) };
        sentinels.record(self.index, opinion);
        ControlFlow::Continue(())
    }
}
