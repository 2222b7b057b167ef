//! Puts a decision's status on a response, with as few allocations as `http` allows.

use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{Entry, RETRY_AFTER},
};

use crate::{
    algorithm::Rule,
    answer::Decision,
    base::threads,
    http::{
        HeaderStyle, ResponseHeaders,
        headers::{self, Numbers, Seconds},
    },
};

const POLICY: HeaderName = HeaderName::from_static(headers::POLICY);
const STATE: HeaderName = HeaderName::from_static(headers::STATE);
const LIMIT: HeaderName = HeaderName::from_static(headers::LEGACY[0]);
const REMAINING: HeaderName = HeaderName::from_static(headers::LEGACY[1]);
const RESET: HeaderName = HeaderName::from_static(headers::LEGACY[2]);

/// The header values of one named limit.
#[derive(Clone)]
pub(super) struct Stamper {
    headers: ResponseHeaders,
    /// The first `RateLimit-Policy` that each thread sent. A clone counts references, so one value
    /// for all would be a contended cache line.
    policies: Arc<[CachePadded<OnceLock<WrittenPolicy>>]>,
}

/// A rule, and the `RateLimit-Policy` that states it.
type WrittenPolicy = (Rule, HeaderValue);

/// The headers about its limits that one response is to be stamped with.
#[derive(Default)]
pub(super) struct Stamp {
    /// `RateLimit-Policy` and `RateLimit`.
    standard: Option<[HeaderValue; 2]>,
    legacy: Option<[u64; 3]>,
    /// The stamp of the next limit that was joined to this one.
    next: Option<Box<Stamp>>,
}

impl Stamper {
    pub(super) fn new(name: &str, style: HeaderStyle) -> Self {
        let policies =
            (0..threads::cores().next_power_of_two()).map(|_| CachePadded::default()).collect();
        Self { headers: ResponseHeaders::new(name).header_style(style), policies }
    }

    #[inline]
    pub(super) fn style(&self) -> HeaderStyle {
        self.headers.style
    }

    #[inline]
    pub(super) fn stamp(&self, decision: &Decision) -> Stamp {
        if self.style() == HeaderStyle::RetryAfterOnly {
            return Stamp::default();
        }
        let Some(numbers) = Numbers::of(decision) else { return Stamp::default() };
        let standard = || [self.policy(&decision.status.rule), value(self.headers.state(&numbers))];
        Stamp {
            standard: self.style().is_standard().then(standard),
            legacy: self.style().is_legacy().then(|| numbers.legacy(decision)),
            next: None,
        }
    }

    #[inline]
    fn policy(&self, rule: &Rule) -> HeaderValue {
        let write = || value(self.headers.policy(rule));
        let has_its_window = |known: &Rule| !rule.follows_wall() || known.window() == rule.window();
        match self.policies[threads::number() & (self.policies.len() - 1)]
            .get_or_init(|| (*rule, write()))
        {
            (known, value) if known.decides_as(rule) && has_its_window(known) => value.clone(),
            _ => write(),
        }
    }
}

#[inline]
fn value(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("the name is escaped, and the rest is ASCII")
}

impl Stamp {
    /// Puts this stamp of one limit before the stamps of `others`.
    pub(super) fn before(self, others: Self) -> Self {
        Self { next: Some(Box::new(others)), ..self }
    }

    /// Moves the values into `map`, beside those of any layer further in.
    #[inline]
    pub(super) fn apply(&mut self, map: &mut HeaderMap) {
        let retry_after = map.get(RETRY_AFTER).and_then(number_in);
        self.apply_own(map, retry_after);
        self.apply_others(map, retry_after);
    }

    /// The same for a response that this stamp's own limit has refused, and told to `retry_after`.
    #[inline]
    pub(super) fn apply_to_refusal(&mut self, map: &mut HeaderMap, retry_after: Option<Seconds>) {
        self.apply_own(map, None);
        self.apply_others(map, retry_after);
    }

    #[inline]
    fn apply_others(&mut self, map: &mut HeaderMap, retry_after: Option<Seconds>) {
        while let Some(next) = self.next.take() {
            *self = *next;
            self.apply_own(map, retry_after);
        }
    }

    /// `retry_after` is what another limit has told the client.
    #[inline]
    fn apply_own(&mut self, map: &mut HeaderMap, retry_after: Option<Seconds>) {
        if let Some([policy, state]) = self.standard.take() {
            map.append(POLICY, policy);
            let shortened = retry_after.and_then(|wait| without_reset(&state, wait));
            map.append(STATE, shortened.unwrap_or(state));
        }
        // These hold one limit each, so the one with the least left speaks.
        let Some([limit, remaining, reset]) = self.legacy.take() else { return };
        match map.entry(REMAINING) {
            Entry::Occupied(other) if number_in(other.get()).is_some_and(|n| n <= remaining) => {
                return;
            }
            Entry::Occupied(mut other) => _ = other.insert(number(remaining)),
            Entry::Vacant(place) => _ = place.insert(number(remaining)),
        }
        map.insert(LIMIT, number(limit));
        map.insert(RESET, number(reset));
    }
}

/// `state` without its optional time, if that is later than the `Retry-After` of a layer further in.
#[cold]
fn without_reset(state: &HeaderValue, retry_after: Seconds) -> Option<HeaderValue> {
    let (item, parameter) = state.to_str().ok()?.rsplit_once(';')?;
    let reset = parameter.strip_prefix("t=").or(parameter.strip_prefix("w="))?;
    (reset.parse::<Seconds>().ok()? > retry_after).then(|| value(item.to_owned()))
}

pub(super) fn number_in(value: &HeaderValue) -> Option<u64> {
    value.to_str().ok()?.parse().ok()
}

/// `value` in decimal. Most are small, and point into a shared table with no allocation.
pub(super) fn number(value: u64) -> HeaderValue {
    const DIGITS: usize = 4;
    const SMALL: u64 = 10u64.pow(DIGITS as u32);
    static TABLE: OnceLock<String> = OnceLock::new();

    if value >= SMALL {
        return self::value(itoa::Buffer::new().format(value).to_owned());
    }
    let table = TABLE.get_or_init(|| (0..SMALL).map(|n| format!("{n:DIGITS$}")).collect());
    HeaderValue::from_static(table[value as usize * DIGITS..][..DIGITS].trim_ascii_start())
}
