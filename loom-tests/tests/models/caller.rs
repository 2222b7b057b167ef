//! A waiting request that a model polls by hand. The clock stands still.
//!
//! It reports `ok` or `no` if its wait has ended *and* it has heard so, by its own poll or by a wake-up.
//! So `asleep`, with room for it, is a lost wake-up.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Wake, Waker},
};

use self_cell::self_cell;

use super::verdict;
use crate::{
    Claim,
    base::Nanos,
    wait::{ClaimList, Claims, Polled, Wait},
};

/// Keeps some limiters alive, and says what a request wants of them.
pub trait Wants {
    fn claims(&self) -> Vec<Claim<'_>>;
}

type ClaimVec<'a> = Vec<Claim<'a>>;

self_cell!(
    struct OwnedClaims {
        owner: Box<dyn Wants>,
        #[covariant]
        dependent: ClaimVec,
    }
);

self_cell!(
    struct OwnedWait {
        owner: OwnedClaims,
        #[covariant]
        dependent: Wait,
    }
);

/// Std's types are not loom's, so they order nothing for the code under test.
#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

#[derive(Default)]
pub struct Caller {
    wait: Mutex<Option<OwnedWait>>,
    woken: Arc<Woken>,
    report: Mutex<&'static str>,
}

impl Caller {
    /// Draws its ticket, and does not poll yet.
    pub fn arrive(&self, wants: impl Wants + 'static) {
        let claims = OwnedClaims::new(Box::new(wants), |wants| wants.claims());
        let wait = OwnedWait::new(claims, |claims| {
            Wait::new(ClaimList::Lent(Claims(claims.borrow_dependent())), Nanos::MAX_WAIT)
        });
        *self.wait.lock().unwrap() = Some(wait);
    }

    pub fn join(&self, wants: impl Wants + 'static) {
        self.arrive(wants);
        self.poll();
    }

    pub fn poll(&self) {
        // Loom may switch threads in the poll, so no lock of std's is held meanwhile.
        let mut wait = self.wait.lock().unwrap().take().unwrap();
        let waker = Waker::from(self.woken.clone());
        let polled = wait.with_dependent_mut(|_, wait| wait.poll(&waker));
        *self.report.lock().unwrap() = match polled {
            Polled::Ended(ending) => verdict(ending.taken),
            Polled::Sleep(_) => "asleep",
        };
        *self.wait.lock().unwrap() = Some(wait);
    }

    pub fn leave(&self) {
        let wait = self.wait.lock().unwrap().take();
        drop(wait);
    }

    /// Answers its wake-ups, and says how it stands then.
    pub fn report(&self) -> &'static str {
        while *self.report.lock().unwrap() == "asleep" && self.woken.0.swap(false, Relaxed) {
            self.poll();
        }
        *self.report.lock().unwrap()
    }
}
