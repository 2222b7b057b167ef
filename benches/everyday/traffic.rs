//! Which client makes the next call.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::support::{at_random, scramble, seed};

/// The length of a list of callers. It is a power of two, and reading it in order hardly uses the cache.
const LISTED: usize = 1 << 22;

/// A list of clients' numbers. Each thread goes through it from a place of its own.
pub(super) struct Traffic {
    callers: Box<[u32; LISTED]>,
}

impl Traffic {
    /// All clients call equally often.
    pub(super) fn even(clients: usize) -> Self {
        Self::of(at_random(clients, |client| client as u32))
    }

    /// The nth client calls about an nth as often as the first, as in Zipf's law.
    pub(super) fn skewed(clients: usize) -> Self {
        let power = |draw: usize| (clients as f64 + 1.0).powf(draw as f64 / LISTED as f64);
        Self::of(at_random(LISTED, |draw| power(draw) as u32 - 1))
    }

    fn of(mut next: impl FnMut() -> u32) -> Self {
        let callers: Box<[u32]> = (0..LISTED).map(|_| next()).collect();
        Self { callers: callers.try_into().unwrap() }
    }

    /// Every caller of the list, once through.
    pub(super) fn all(&self) -> impl Iterator<Item = usize> {
        self.callers.iter().map(|client| *client as usize)
    }

    /// One thread's call, which passes the next client's number to `call`.
    pub(super) fn calls<T>(&self, call: impl Fn(usize) -> T) -> impl FnMut() -> T {
        let mut place = seed() as usize;
        #[inline(always)]
        move || {
            place = place.wrapping_add(1);
            call(self.callers[place % LISTED] as usize)
        }
    }
}

/// One thread's call, which passes `call` the number of a client that has never called.
pub(super) fn newcomers<T>(call: impl Fn(usize) -> T) -> impl FnMut() -> T {
    let mut client = seed() as usize;
    #[inline(always)]
    move || {
        client = client.wrapping_add(1);
        call(client)
    }
}

pub(super) fn user_id(client: usize) -> u64 {
    scramble(client as u64)
}

pub(super) fn ipv4(client: usize) -> IpAddr {
    Ipv4Addr::from_bits(user_id(client) as u32).into()
}

pub(super) fn ipv6(client: usize) -> IpAddr {
    Ipv6Addr::from_bits(u128::from(user_id(client)) << 64).into()
}
