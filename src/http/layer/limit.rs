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
    stamp::{Stamp, Stamper},
};
use crate::{
    any::Found,
    http::HeaderStyle,
    local::Local,
    policy::Policy,
    shards::Shards,
    stats::{Counted, Stats},
    units::{Nanos, Units},
    wait::Asker,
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
    uses: Uses,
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

impl Clone for Uses {
    fn clone(&self) -> Self {
        Self::default()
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

    /// `None` for a request that is exempt. In a dry run, so is one that has no limit to go by.
    #[inline(always)]
    pub(super) fn ask(
        &self,
        index: usize,
        request: &RequestHead<'_>,
    ) -> Result<Option<Asked>, Fault> {
        let mode = self.mode();
        if mode == Mode::Off || self.exempt.as_ref().is_some_and(|exempt| exempt(request)) {
            return Ok(None);
        }
        let cost = self.cost.as_ref().map_or(1, |cost| cost(request));
        let own = self.policy.as_ref().and_then(|policy| policy(request));
        match self.gate.find(request, own.as_ref()) {
            Ok(found) => Ok(Some(Asked { index, found, cost, mode })),
            Err(fault) => {
                self.counts.count(if mode == Mode::DryRun {
                    Counted::WouldRefuse
                } else {
                    Counted::Refused
                });
                if mode == Mode::DryRun { Ok(None) } else { Err(fault) }
            }
        }
    }

    /// The plain call, for a layer's only limit: an admission by a local rate, that nobody is to hear of.
    /// It gives the headers, if there are any.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        &Asked { ref found, cost, mode, .. }: &Asked,
    ) -> Option<Option<Stamp>> {
        #[allow(irrefutable_let_patterns, reason = "without Redis")]
        let Found::Local(target) = *found else { return None };
        if mode != Mode::Enforce || cost == 0 || self.exposes_charge || self.observer.is_some() {
            return None;
        }
        let (limit, asker) = (self.gate.rate_store()?.limit(target), Asker::of(self.max_wait));
        let stamp = if self.stamper.style() == HeaderStyle::RetryAfterOnly {
            limit.take(cost, asker).ok().map(|()| None)?
        } else {
            let decision = limit.take_and_look(cost, asker);
            decision.is_admitted().then(|| Some(self.stamper.stamp(&decision)))?
        };
        self.counts.count(Counted::Admitted);
        Some(stamp)
    }
}
