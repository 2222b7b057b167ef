//! Where the numbers of a record lie in its buffer.
//!
//! A record is a header, and then the parts that the header names, in this order:
//!
//! | Part | Numbers | It is there if |
//! |---|---|---|
//! | Refusal | 1 | A pause or a log refuses now: see [`State::refuses_until`] |
//! | Pause | 1 | The limit is paused |
//! | Own rule | 4 | The key has a rule of its own |
//! | Word | 1 | The word is not idle, or there is no log |
//! | Each of [`rare_fields`] | 1 | It is not zero |
//! | Log | 1, and its entries | A rolling window has one |
//!
//! A short path reads a record only if the header is one that it knows, and then mostly its [`Front`].
//!
//! All loads and stores are Relaxed: the swap that puts a record's handle in its atomic publishes it.
//! What a reader copies may be torn, so nothing here may panic on nonsense.

use std::slice;

use super::word::Side;
use crate::{
    algorithm::{Extras, Log, Packed, State},
    base::{
        Nanos, Units, Word,
        sync::{AtomicU64, Ordering::Relaxed},
    },
    policy::Period,
};

const REFUSAL: u64 = 1;
const PAUSE: u64 = 1 << 1;
const OWN_RULE: u64 = 1 << 2;
const WORD: u64 = 1 << 3;
const LOG: u64 = 1 << 4;
/// The record goes by its store's spare rule.
const SPARE_SIDE: u64 = 1 << 5;
/// The bit of the first rare field. The others follow.
const FIRST_RARE: u64 = 1 << 6;
const RARE_FIELDS: usize = 11;

/// Every buffer has so many numbers at least: a header, an own rule and a word.
pub(super) const FRONT: usize = 6;
/// How many numbers a record can have beside a log's entries.
pub(super) const MOST_FIELDS: usize = 9 + RARE_FIELDS;

/// The fields that no short path reads.
#[inline(always)]
fn rare_fields(extras: &mut Extras) -> [&mut u64; RARE_FIELDS] {
    [
        &mut extras.leased,
        &mut extras.leases,
        &mut extras.queued,
        &mut extras.overdue_at.0,
        &mut extras.aside_until.0,
        &mut extras.aside,
        &mut extras.aside_fraction,
        &mut extras.aside_fastest.0,
        &mut extras.own_override.0,
        &mut extras.reserved_until.0,
        &mut extras.backdate_until.0,
    ]
}

/// Gives `part` each part that `state` has after the refusal, in order and with its bit.
#[inline(always)]
fn each_part(state: &State, mut part: impl FnMut(u64, &[u64])) {
    let mut extras = state.extras;
    let Extras { paused_until, own, own_period, .. } = extras;
    if paused_until != Nanos::ZERO {
        part(PAUSE, &[paused_until.0]);
    }
    if !own.is_none() {
        part(OWN_RULE, &[own.head, own.factor, own.span, own_period.0]);
    }
    if state.word != Word::IDLE || state.log.is_none() {
        part(WORD, &[state.word.0]);
    }
    for (number, field) in rare_fields(&mut extras).into_iter().enumerate() {
        if *field != 0 {
            part(FIRST_RARE << number, &[*field]);
        }
    }
    if let Some(log) = &state.log {
        part(LOG, &[log.head()]);
    }
}

/// How many numbers a buffer needs for `state`. A log gets all the room that it may come to need, so
/// that it stays with the buffers of one size.
#[inline(always)]
pub(super) fn width_of(state: &State) -> usize {
    let mut width = 1;
    each_part(state, |_, numbers| width += numbers.len());
    let may_refuse = state.log.is_some() || state.extras.paused_until != Nanos::ZERO;
    let entries = state.log.as_ref().map_or(0, |log| log.room(state.rule.limit()));
    width + usize::from(may_refuse) + entries
}

/// [`width_of`], for a record that has only a log. That is a header, a refusal, the log's head and
/// its entries.
#[inline(always)]
pub(super) fn width_of_only(log: &Log, limit: Units) -> usize {
    3 + log.room(limit)
}

/// Writes `state` into `buffer`, which has at least the [`width_of`] it.
#[inline(always)]
pub(super) fn write(buffer: &[AtomicU64], state: &State, side: Side) {
    let mut writer = RecordWriter::new(buffer, side);
    writer.refusal(state.refuses_until());
    each_part(state, |bit, numbers| writer.part(bit, numbers));
    if let Some(log) = &state.log {
        writer.part(LOG, log.entries());
    }
    writer.finish();
}

/// Writes a record's parts in order.
struct RecordWriter<'a> {
    buffer: &'a [AtomicU64],
    header: u64,
    rest: slice::Iter<'a, AtomicU64>,
}

impl<'a> RecordWriter<'a> {
    #[inline(always)]
    fn new(buffer: &'a [AtomicU64], side: Side) -> Self {
        let header = if side == Side::Spare { SPARE_SIDE } else { 0 };
        Self { buffer, header, rest: buffer[1..].iter() }
    }

    #[inline(always)]
    fn part(&mut self, bit: u64, numbers: &[u64]) {
        self.header |= bit;
        for (number, place) in numbers.iter().zip(&mut self.rest) {
            place.store(*number, Relaxed);
        }
    }

    #[inline(always)]
    fn refusal(&mut self, refuses_until: Option<Nanos>) {
        if let Some(until) = refuses_until {
            self.part(REFUSAL, &[until.0]);
        }
    }

    #[inline(always)]
    fn finish(self) {
        self.buffer[0].store(self.header, Relaxed);
    }
}

/// Reads a record's parts in order.
struct RecordReader<'a> {
    header: u64,
    rest: slice::Iter<'a, AtomicU64>,
}

impl<'a> RecordReader<'a> {
    #[inline(always)]
    fn new(buffer: &'a [AtomicU64]) -> Self {
        Self { header: buffer[0].load(Relaxed), rest: buffer[1..].iter() }
    }

    #[inline(always)]
    fn log_into(&mut self, log: &mut Log) {
        let entries = log.restore(self.next_of(LOG));
        for (entry, place) in entries.iter_mut().zip(&mut self.rest) {
            *entry = place.load(Relaxed);
        }
    }

    /// The next number if the record has this `part`, and otherwise zero.
    #[inline(always)]
    fn next_of(&mut self, part: u64) -> u64 {
        if self.header & part == 0 { 0 } else { self.rest.next().map_or(0, |it| it.load(Relaxed)) }
    }
}

/// Copies a record into `state`, and returns its side.
#[inline(always)]
pub(super) fn read(buffer: &[AtomicU64], state: &mut State) -> Side {
    let mut reader = RecordReader::new(buffer);
    let extras = &mut state.extras;
    reader.next_of(REFUSAL);
    extras.paused_until = Nanos(reader.next_of(PAUSE));
    extras.own.head = reader.next_of(OWN_RULE);
    extras.own.factor = reader.next_of(OWN_RULE);
    extras.own.span = reader.next_of(OWN_RULE);
    extras.own_period = Period(reader.next_of(OWN_RULE));
    state.word = Word(reader.next_of(WORD));
    for (number, field) in rare_fields(extras).into_iter().enumerate() {
        *field = reader.next_of(FIRST_RARE << number);
    }
    if reader.header & LOG == 0 {
        state.log = None;
    } else {
        reader.log_into(state.log.get_or_insert(Log::EMPTY));
    }
    if reader.header & SPARE_SIDE == 0 { Side::Main } else { Side::Spare }
}

/// Copies the log of a record that has nothing else, and says whether it is such a record.
#[inline(always)]
pub(super) fn read_only_log(buffer: &[AtomicU64], log: &mut Log) -> bool {
    let mut reader = RecordReader::new(buffer);
    if reader.header & !REFUSAL != LOG {
        return false;
    }
    reader.next_of(REFUSAL);
    reader.log_into(log);
    true
}

/// [`write()`], for a record on the main side that has only a `log`.
#[inline(always)]
pub(super) fn write_only_log(buffer: &[AtomicU64], log: &Log, refuses_until: Option<Nanos>) {
    let mut writer = RecordWriter::new(buffer, Side::Main);
    writer.refusal(refuses_until);
    writer.part(LOG, &[log.head()]);
    writer.part(LOG, log.entries());
    writer.finish();
}

/// The first numbers of a record.
#[derive(Clone, Copy)]
pub(super) struct Front<'a>(&'a [AtomicU64; FRONT]);

/// What a record says of a request for one unit.
#[derive(Clone, Copy)]
pub(super) struct ReadyRefusal {
    /// The request is refused before this time, and passes then.
    pub(super) until: Nanos,
    pub(super) paused_until: Option<Nanos>,
}

impl<'a> Front<'a> {
    #[inline(always)]
    pub(super) fn of(buffer: &'a [AtomicU64]) -> Self {
        Self(buffer.first_chunk().expect("no buffer is shorter than a front"))
    }

    #[inline(always)]
    fn get(self, index: usize) -> u64 {
        self.0[index].load(Relaxed)
    }

    #[inline(always)]
    fn has_rule_at(self, index: usize, own: Packed) -> bool {
        let rule = Packed {
            head: self.get(index),
            factor: self.get(index + 1),
            span: self.get(index + 2),
        };
        rule == own
    }

    /// The word and the rule's period, if the record has nothing but a word and the rule `own`.
    #[inline(always)]
    pub(super) fn word_under(self, own: Packed) -> Option<(Word, Period)> {
        if self.get(0) != OWN_RULE | WORD || !self.has_rule_at(1, own) {
            return None;
        }
        Some((Word(self.get(5)), Period(self.get(4))))
    }

    /// The inverse of [`Front::word_under`].
    #[inline(always)]
    pub(super) fn write_own_rule(self, word: Word, own: Packed, period: Period) {
        let numbers = [OWN_RULE | WORD, own.head, own.factor, own.span, period.0, word.0];
        for (place, number) in self.0.iter().zip(numbers) {
            place.store(number, Relaxed);
        }
    }

    /// The refusal that the record has ready, if it has no rare field and its own rule is `own`.
    #[inline(always)]
    pub(super) fn refusal_under(self, own: Packed) -> Option<ReadyRefusal> {
        let header = self.get(0);
        let expected = if own.is_none() { REFUSAL } else { REFUSAL | OWN_RULE };
        if header & !(PAUSE | WORD | LOG) != expected {
            return None;
        }
        // The header and the refusal come first. A pause, if there is one, lies before the rule.
        let is_paused = header & PAUSE != 0;
        let paused_until = if is_paused { Some(Nanos(self.get(2))) } else { None };
        let rule_at = if is_paused { 3 } else { 2 };
        let refusal = ReadyRefusal { until: Nanos(self.get(1)), paused_until };
        (own.is_none() || self.has_rule_at(rule_at, own)).then_some(refusal)
    }
}

/// How many mixes of parts [`state_with`] tells apart.
#[cfg(all(test, not(loom)))]
pub(super) const MIXES: u64 = FIRST_RARE << RARE_FIELDS;

/// A state that has the parts whose bits are set in `mix`.
#[cfg(all(test, not(loom)))]
pub(super) fn state_with(mix: u64) -> State {
    let number = |part: u64, nth: u64| if mix & part == 0 { 0 } else { 128 * mix + nth };
    let mut state = State::blank();
    state.word = Word(number(WORD, 1));
    state.extras.paused_until = Nanos(number(PAUSE, 2));
    let [head, factor, span, period] = [3, 4, 5, 6].map(|nth| number(OWN_RULE, nth));
    state.extras.own = Packed { head, factor, span };
    state.extras.own_period = Period(period);
    for (nth, field) in (0..).zip(rare_fields(&mut state.extras)) {
        *field = number(FIRST_RARE << nth, 8 + nth);
    }
    if mix & LOG != 0 {
        state.log.insert(Log::EMPTY).restore(number(LOG, 7)).fill(mix);
    }
    state
}
