//! Requests in the order in which they are replayed, and the reading of them from a file.
//!
//! `source` yields text, `lines` splits it, `layout` finds the format and the columns, `rows` picks
//! the cells, and `collect` turns them into requests through `time` and `number`. `read` joins these.
//! `survey` chooses the lines that `layout` sees, `filter` applies `--where`, and `mixture` suggests one.

mod array;
mod client;
mod collect;
mod columns;
mod date;
mod delimited;
mod filter;
mod format;
mod json;
mod known;
mod layout;
pub(crate) mod limits;
mod lines;
mod logs;
mod mixture;
mod named;
mod number;
mod options;
mod part;
mod pattern;
mod read;
mod rows;
mod source;
mod survey;
mod time;

use std::{mem, time::Duration};

use anyhow::{Result, ensure};
use string_interner::{StringInterner, Symbol, backend::BufferBackend, symbol::SymbolU32};

pub(crate) use self::{
    options::{Options, View},
    read::{Reading, read},
    source::Source,
};

/// What a policy counts: requests, tokens or bytes.
pub(crate) type Units = u64;
/// Nanoseconds since the Unix epoch, or since whatever else a trace counts from.
type Stamp = i64;
const SECOND: Stamp = 1_000_000_000;
/// A request's place in the input. It is the same in all the traces of one input.
pub(crate) type Row = u32;
/// Enough keys to look up together, and few enough to stay in the cache.
const PENDING_BYTES: usize = 16 << 10;

/// 16 bytes, which is most of the memory that a long trace takes.
struct Request {
    stamp: Stamp,
    key: Option<SymbolU32>,
    /// It breaks ties in time, and finds the cost.
    row: Row,
}

#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    /// Since the trace's time zero.
    pub(crate) at: Duration,
    pub(crate) cost: Units,
    pub(crate) row: Row,
}

/// Requests in the order of the file. Either all have a key or none has, and so with costs.
pub(crate) struct TraceBuilder {
    requests: Vec<Request>,
    /// By row. Empty when every request costs 1.
    costs: Vec<Units>,
    keys: StringInterner<BufferBackend<SymbolU32>>,
    key_bytes: usize,
    /// The keys of the last requests, end to end, until they are looked up, and the length of each.
    pending: (String, Vec<usize>),
}

impl Default for TraceBuilder {
    fn default() -> Self {
        let (requests, costs, pending) = Default::default();
        Self { requests, costs, keys: StringInterner::new(), key_bytes: 0, pending }
    }
}

impl TraceBuilder {
    pub(crate) fn push(&mut self, stamp: Stamp, key: Option<&str>) -> Result<()> {
        self.requests.push(Request { stamp, key: None, row: self.requests.len().try_into()? });
        let (text, lengths) = &mut self.pending;
        text.extend(key);
        lengths.extend(key.map(str::len));
        if text.len() + lengths.len() < PENDING_BYTES { Ok(()) } else { self.look_up_keys() }
    }

    /// Each look-up misses the cache, and in a loop of their own the misses overlap.
    fn look_up_keys(&mut self) -> Result<()> {
        let (text, lengths) = mem::take(&mut self.pending);
        let (first, mut rest) = (self.requests.len() - lengths.len(), &*text);
        for (request, length) in self.requests[first..].iter_mut().zip(lengths) {
            let known = self.keys.len();
            request.key = Some(self.keys.get_or_intern(&rest[..length]));
            rest = &rest[length..];
            self.key_bytes += length * (self.keys.len() - known);
        }
        let (fits, most) = (self.key_bytes <= limits::KEY_BYTES, limits::KEY_BYTES >> 30);
        ensure!(fits, "the distinct keys take more than the limit of {most} GiB");
        Ok(())
    }

    /// A trace that starts at `zero`, and whose requests all come within `span` of it.
    pub(crate) fn build(mut self, zero: Stamp, span: Duration) -> Result<Trace> {
        self.look_up_keys()?;
        // A stable sort would not need the row, but it takes half as much memory again. One wide
        // number compares faster than three.
        self.requests.sort_unstable_by_key(|&Request { stamp, key, row }| {
            let key = key.map_or(0, Symbol::to_usize) as u128;
            key << 96 | u128::from(stamp.abs_diff(zero)) << 32 | u128::from(row)
        });
        Ok(Trace { sorted: self, zero, span })
    }
}

pub(crate) struct Trace {
    /// By key, then by time, then by row.
    sorted: TraceBuilder,
    zero: Stamp,
    span: Duration,
}

impl Trace {
    pub(crate) fn len(&self) -> usize {
        self.sorted.requests.len()
    }

    /// `None` if the requests have no keys.
    pub(crate) fn key_count(&self) -> Option<usize> {
        Some(self.sorted.keys.len()).filter(|&keys| keys > 0)
    }

    /// Time zero as a time since the Unix epoch. A trace from before that counts as starting there.
    pub(crate) fn wall_zero(&self) -> Duration {
        Duration::from_nanos(self.zero.try_into().unwrap_or(0))
    }

    /// From time zero to the end.
    pub(crate) fn span(&self) -> Duration {
        self.span
    }

    pub(crate) fn cost(&self, row: Row) -> Units {
        self.sorted.costs.get(row as usize).copied().unwrap_or(1)
    }

    /// Each key with its requests in order of time. A trace without keys has one, which is empty.
    pub(crate) fn by_key(
        &self,
    ) -> impl Iterator<Item = (&str, impl Iterator<Item = Arrival> + Clone)> {
        let TraceBuilder { requests, keys, .. } = &self.sorted;
        requests.chunk_by(|one, next| one.key == next.key).map(move |requests| {
            let key = requests[0].key.and_then(|symbol| keys.resolve(symbol));
            let arrivals = requests.iter().map(move |&Request { stamp, row, .. }| Arrival {
                at: self.since_zero(stamp),
                cost: self.cost(row),
                row,
            });
            (key.unwrap_or_default(), arrivals)
        })
    }

    /// All requests in order of time, whatever their keys.
    pub(crate) fn by_time(&self) -> impl Iterator<Item = (Duration, Row)> {
        let mut all: Vec<_> =
            self.sorted.requests.iter().map(|request| (request.stamp, request.row)).collect();
        all.sort_unstable();
        all.into_iter().map(|(stamp, row)| (self.since_zero(stamp), row))
    }

    /// For each row, a number that stands for its key.
    pub(crate) fn key_numbers(&self) -> Vec<u32> {
        let mut numbers = vec![0; self.len()];
        for request in &self.sorted.requests {
            numbers[request.row as usize] = request.key.map_or(0, |key| key.to_usize() as u32);
        }
        numbers
    }

    fn since_zero(&self, stamp: Stamp) -> Duration {
        Duration::from_nanos(stamp.abs_diff(self.zero))
    }

    pub(crate) fn has_whole_seconds(&self) -> bool {
        self.sorted.requests.iter().all(|request| request.stamp % SECOND == 0)
    }

    /// Moves each request to a random time within its second. Its row decides which.
    pub(crate) fn scatter(&mut self) {
        let are_tied =
            |one: &Request, next: &Request| (one.key, one.stamp) == (next.key, next.stamp);
        for tie in self.sorted.requests.chunk_by_mut(are_tied) {
            for request in &mut *tie {
                let offset = fastrand::Rng::with_seed(request.row.into()).i64(0..SECOND);
                request.stamp = request.stamp.saturating_add(offset);
            }
            tie.sort_unstable_by_key(|request| request.stamp);
        }
    }
}
