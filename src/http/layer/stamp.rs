//! Puts a decision's figures on a response, with as few allocations as `http` allows.

use std::sync::OnceLock;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{
    decision::Decision,
    http::{
        HeaderStyle, ResponseHeaders,
        headers::{self, Figures},
    },
};

const POLICY: HeaderName = HeaderName::from_static(headers::POLICY);
const STATE: HeaderName = HeaderName::from_static(headers::STATE);
const LIMIT: HeaderName = HeaderName::from_static(headers::LEGACY[0]);
const REMAINING: HeaderName = HeaderName::from_static(headers::LEGACY[1]);
const RESET: HeaderName = HeaderName::from_static(headers::LEGACY[2]);

/// The header values of one named limit.
#[derive(Clone)]
pub(super) struct Stamper(ResponseHeaders);

/// What one response is to carry.
#[derive(Default)]
pub(super) struct Stamp {
    /// `RateLimit-Policy` and `RateLimit`.
    standard: Option<[HeaderValue; 2]>,
    legacy: Option<[u64; 3]>,
}

impl Stamper {
    pub(super) fn new(name: &str, style: HeaderStyle) -> Self {
        Self(ResponseHeaders::new(name).style(style))
    }

    pub(super) fn style(&self) -> HeaderStyle {
        self.0.style
    }

    #[inline]
    pub(super) fn stamp(&self, decision: &Decision) -> Stamp {
        let Self(headers) = self;
        let Some(figures) = Figures::of(decision) else { return Stamp::default() };
        // The name is escaped, so the text is always a valid value.
        let value = |text: String| HeaderValue::from_maybe_shared(Bytes::from(text)).ok();
        let standard = || Some([value(headers.policy(&figures))?, value(headers.state(&figures))?]);
        Stamp {
            standard: headers.style.is_standard().then(standard).flatten(),
            legacy: headers.style.is_legacy().then(|| figures.legacy()),
        }
    }
}

impl Stamp {
    /// Moves the values into `map`, beside those of any layer further in.
    #[inline]
    pub(super) fn apply(&mut self, map: &mut HeaderMap) {
        if let Some([policy, state]) = self.standard.take() {
            map.append(POLICY, policy);
            map.append(STATE, state);
        }
        // These hold one limit each, so the one with the least left speaks.
        if let Some([limit, remaining, reset]) = self.legacy.take()
            && map.get(REMAINING).and_then(number_in).is_none_or(|other| remaining < other)
        {
            map.insert(LIMIT, number(limit));
            map.insert(REMAINING, number(remaining));
            map.insert(RESET, number(reset));
        }
    }
}

fn number_in(value: &HeaderValue) -> Option<u64> {
    value.to_str().ok()?.parse().ok()
}

/// `value` in decimal. Most are small, and point into a shared table with no allocation.
pub(super) fn number(value: u64) -> HeaderValue {
    const DIGITS: usize = 4;
    const SMALL: u64 = 10u64.pow(DIGITS as u32);
    static TABLE: OnceLock<String> = OnceLock::new();

    if value >= SMALL {
        return value.into();
    }
    let table = TABLE.get_or_init(|| (0..SMALL).map(|n| format!("{n:DIGITS$}")).collect());
    HeaderValue::from_static(table[value as usize * DIGITS..][..DIGITS].trim_ascii_start())
}
