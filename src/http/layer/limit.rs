//! One limit of a layer, with its options.

use std::sync::{
    Arc,
    atomic::{AtomicU8, AtomicU64, Ordering::Relaxed},
};

use http::Request;

use super::{
    Observation, RequestHead,
    gate::{Fault, Gate},
    reply::Hook,
    stamp::Stamper,
};
use crate::{
    answer::{Counted, Stats},
    any::Found,
    base::{Nanos, Units},
    engine::shards::Shards,
    http::HeaderStyle,
    policy::Policy,
};

const DEFAULT_NAME: &str = "default";

pub(super) type Ask<T> = Arc<dyn Fn(&RequestHead<'_>) -> T + Send + Sync>;
pub(super) type Observer = Arc<dyn Fn(&Observation<'_>) + Send + Sync>;

/// What a layer does with its limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// It refuses or holds what is over the limit.
    #[default]
    Enforce,
    /// It decides and counts, and clients notice nothing: it refuses and holds no request, and sets no header.
    DryRun,
    /// Every request is exempt.
    Off,
}

/// All atomics here are Relaxed, and not loom's: each stands alone, and publishes nothing.
#[derive(Clone)]
pub(super) struct Limit {
    pub(super) gate: Arc<dyn Gate>,
    pub(super) counts: Arc<Shards>,
    pub(super) mode: Arc<AtomicU8>,
    pub(super) name: String,
    pub(super) stamper: Stamper,
    pub(super) max_wait: Nanos,
    pub(super) cost: Option<Ask<Units>>,
    pub(super) exempt: Option<Ask<bool>>,
    pub(super) refusal: Option<Hook>,
    pub(super) policy: Option<Ask<Option<Policy>>>,
    pub(super) observer: Option<Observer>,
    pub(super) exposes_charge: bool,
    uses: Arc<Uses>,
}

/// A number that no other limit has, and how many services it is in front of. A copy with other options is
/// another limit.
struct Uses(u64, AtomicU64);

impl Default for Uses {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed), AtomicU64::new(0))
    }
}

/// The limits that a request has met, among those that it might meet again.
#[derive(Clone)]
struct Met(u64, Option<Box<Met>>);

/// A limit that a request is not exempt from.
pub(super) struct Asked {
    /// Its place in the layer.
    pub(super) index: usize,
    pub(super) found: Found,
    pub(super) cost: Units,
    pub(super) mode: Mode,
}

impl Limit {
    pub(super) fn new(gate: Arc<dyn Gate>) -> Self {
        let (counts, mode, uses, cost, exempt, refusal, policy, observer) = Default::default();
        let (name, stamper) =
            (DEFAULT_NAME.to_owned(), Stamper::new(DEFAULT_NAME, HeaderStyle::default()));
        let (max_wait, exposes_charge) = (Nanos::ZERO, false);
        Self {
            gate,
            counts,
            mode,
            name,
            stamper,
            max_wait,
            cost,
            exempt,
            refusal,
            policy,
            observer,
            exposes_charge,
            uses,
        }
    }

    /// For a change of its options.
    pub(super) fn make_other(this: &mut Arc<Self>) -> &mut Self {
        let other = Arc::make_mut(this);
        other.uses = Arc::default();
        other
    }

    pub(super) fn rename(&mut self, name: &str) {
        name.clone_into(&mut self.name);
        self.stamper = Stamper::new(name, self.stamper.style());
    }

    pub(super) fn stats(&self) -> Stats {
        let table = self.gate.store().filter(|store| store.keys().is_some());
        self.counts.stats().with_table(table.map(|store| store.stats()).unwrap_or_default())
    }

    #[inline]
    pub(super) fn mode(&self) -> Mode {
        match self.mode.load(Relaxed) {
            0 => Mode::Enforce,
            1 => Mode::DryRun,
            _ => Mode::Off,
        }
    }

    pub(super) fn note_use(&self) {
        self.uses.1.fetch_add(1, Relaxed);
    }

    /// Whether `request` has met this limit before, as on a router and on its parent. If not, it has now.
    #[inline]
    pub(super) fn has_met<B>(&self, request: &mut Request<B>) -> bool {
        #[inline(never)]
        fn meet(limit: u64, extensions: &mut http::Extensions) -> bool {
            let mut met = std::iter::successors(extensions.get::<Met>(), |met| met.1.as_deref());
            if met.any(|met| met.0 == limit) {
                return true;
            }
            let earlier = extensions.remove::<Met>().map(Box::new);
            extensions.insert(Met(limit, earlier)).is_some()
        }
        self.uses.1.load(Relaxed) > 1 && meet(self.uses.0, request.extensions_mut())
    }

    /// The mode and the cost, unless the request is exempt.
    #[inline(always)]
    pub(super) fn terms(&self, request: &RequestHead<'_>) -> Option<(Mode, Units)> {
        let mode = self.mode();
        if mode == Mode::Off || self.exempt.as_ref().is_some_and(|exempt| exempt(request)) {
            return None;
        }
        Some((mode, self.cost.as_ref().map_or(1, |cost| cost(request))))
    }

    /// The request's own policy, if it has one.
    #[inline(always)]
    pub(super) fn own_policy(&self, request: &RequestHead<'_>) -> Option<Policy> {
        self.policy.as_ref().and_then(|policy| policy(request))
    }

    /// Finds the request's limit, unless that has been `found`. In a dry run, one that has none is exempt.
    pub(super) fn ask(
        &self,
        index: usize,
        request: &RequestHead<'_>,
        (mode, cost): (Mode, Units),
        found: Option<Box<Result<Found, Fault>>>,
    ) -> Result<Option<Asked>, Fault> {
        let found = match found {
            Some(found) => *found,
            None => self.gate.find(request, self.own_policy(request).as_ref()),
        };
        match found {
            Ok(found) => Ok(Some(Asked { index, found, cost, mode })),
            Err(_) if mode == Mode::DryRun => {
                self.counts.count(Counted::WouldRefuse);
                Ok(None)
            }
            Err(fault) => {
                self.counts.count(Counted::Refused);
                Err(fault)
            }
        }
    }
}
