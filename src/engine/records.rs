//! A state that has more than a word has room for, as numbers in a buffer.
//!
//! A record is never changed in place. A writer fills a buffer that nobody else has, swaps the
//! handle, and frees the old buffer. A reader may be copying that while it is filled again, so it
//! checks afterwards that the handle is still there.
//!
//! A record is a header, the fields that are not zero, and the entries of a log. The header has a bit
//! for each field that is there, and one for the side.

use super::{
    pool::Pool,
    word::{Handle, Side},
};
use crate::{
    algorithm::{FULL, Kind, Log, Packed, Rule, State},
    policy::Period,
    shards::Shard,
    sync::{
        OnceLock,
        Ordering::{Relaxed, Release},
        fence,
    },
    units::{Nanos, Word},
};

const FIELDS: usize = 16;
const SPARE_SIDE: u64 = 1 << FIELDS;
/// The sizes of buffers: for a key's own rule, a pause, a queue or leases; for a short log; for that
/// with an own rule; for any mix of those; for a full log; and for everything.
const WIDTHS: [usize; 6] = [6, 7, 11, 1 + FIELDS + 5, 2 + FULL, 1 + FIELDS + FULL];

/// Gives the fields in order. A loop over an array of them would not be unrolled.
#[inline(always)]
fn get_fields(state: &State, mut field: impl FnMut(usize, u64)) {
    let extras = &state.extras;
    field(0, state.word.0);
    field(1, extras.held);
    field(2, extras.leases);
    field(3, extras.own.head);
    field(4, extras.own.factor);
    field(5, extras.own.span);
    field(6, state.log.as_ref().map_or(0, Log::head));
    field(7, extras.queued);
    field(8, extras.overdue_at.0);
    field(9, extras.paused_until.0);
    field(10, extras.aside_until.0);
    field(11, extras.aside);
    field(12, extras.own_switch);
    field(13, extras.own_period.0);
    field(14, extras.reserved_until.0);
    field(15, extras.behind_until.0);
}

/// Asks for the fields in order, and returns the log's head.
#[inline(always)]
fn set_fields(state: &mut State, field: &mut impl FnMut(usize) -> u64) -> u64 {
    let extras = &mut state.extras;
    (state.word, extras.held, extras.leases) = (Word(field(0)), field(1), field(2));
    extras.own = Packed { head: field(3), factor: field(4), span: field(5) };
    let log = field(6);
    (extras.queued, extras.overdue_at) = (field(7), Nanos(field(8)));
    (extras.paused_until, extras.aside_until) = (Nanos(field(9)), Nanos(field(10)));
    (extras.aside, extras.own_switch) = (field(11), field(12));
    extras.own_period = Period(field(13));
    (extras.reserved_until, extras.behind_until) = (Nanos(field(14)), Nanos(field(15)));
    log
}

#[inline(always)]
fn class_for(width: usize) -> usize {
    WIDTHS.iter().position(|room| *room >= width).expect("the last is wide enough for all")
}

pub(super) struct Records {
    /// How many words the store has.
    words: usize,
    pools: [OnceLock<Box<Pool>>; WIDTHS.len()],
}

impl Records {
    pub(super) fn new(words: usize) -> Self {
        Self { words, pools: Default::default() }
    }

    /// Allocates a log for so many `words` if `rule` keeps one, so that no decision has to. Returns
    /// whether there was memory.
    pub(super) fn prepare(&self, rule: &Rule, words: usize) -> bool {
        rule.kind() != Kind::Rolling
            || self.pool(class_for(2 + Log::EMPTY.room(rule.limit()))).allocate_for(words)
    }

    /// Allocates what a word with leases needs: a header, the word, two fields, and two more for a
    /// sliding window. A calendar's reservations need less.
    pub(super) fn prepare_for_leases(&self) {
        self.pool(class_for(6)).allocate_for(1);
    }

    #[inline]
    fn pool(&self, class: usize) -> &Pool {
        self.pools[class].get_or_init(|| Box::new(Pool::new(class, WIDTHS[class], self.words)))
    }

    /// Copies a record into `state`. The copy is whole only if the handle is still there afterwards.
    pub(super) fn read(&self, handle: Handle, state: &mut State) -> Side {
        // Relaxed: the swap that put the handle there published the buffer.
        let buffer = self.pool(Pool::class_of(handle)).buffer(handle);
        let mut values = buffer.iter().map(|value| value.load(Relaxed));
        let header = values.next().unwrap_or(0);
        let mut field =
            |bit: usize| if header >> bit & 1 == 1 { values.next().unwrap_or(0) } else { 0 };
        match set_fields(state, &mut field) {
            0 => state.log = None,
            head => {
                let entries = state.log.get_or_insert(Log::EMPTY).restore(head);
                entries.iter_mut().zip(values).for_each(|(entry, value)| *entry = value);
            }
        }
        if header & SPARE_SIDE == 0 { Side::Main } else { Side::Spare }
    }

    /// Fills a buffer. The caller owes it a place in an atomic, or a call of [`Records::free`].
    /// `own` is the caller's shard.
    pub(super) fn write(&self, state: &State, side: Side, own: Option<&Shard>) -> Handle {
        let (mut present, mut width) = (0, 1);
        get_fields(state, |bit, field| {
            if field != 0 {
                (present, width) = (present | 1 << bit, width + 1);
            }
        });
        // A log gets all the room that it may need, so that it stays with the buffers of one size.
        let room = state.log.as_ref().map_or(0, |log| log.room(state.rule.limit()));
        let class = class_for(width + room);
        let spare = own.and_then(|own| {
            let spare = Handle(own.spare.load(Relaxed));
            let fits = spare.0 != 0 && Pool::class_of(spare) == class;
            fits.then(|| own.spare.store(0, Relaxed)).map(|()| spare)
        });
        let (handle, buffer) = self.pool(class).take(spare);
        // Pairs with the fence in `Cell::is_still`: who reads any of this sees that its handle left.
        fence(Release);
        buffer[0].store(present | if side == Side::Spare { SPARE_SIDE } else { 0 }, Relaxed);
        let mut places = buffer[1..].iter();
        get_fields(state, |_, field| {
            if field != 0
                && let Some(place) = places.next()
            {
                place.store(field, Relaxed);
            }
        });
        let entries = state.log.as_ref().map_or(&[][..], Log::entries);
        places.zip(entries).for_each(|(place, entry)| place.store(*entry, Relaxed));
        handle
    }

    /// Takes back a buffer whose handle is in no atomic.
    #[inline]
    pub(super) fn free(&self, mut handle: Handle, own: Option<&Shard>) {
        if let Some(own) = own {
            let older = Handle(own.spare.load(Relaxed));
            own.spare.store(std::mem::replace(&mut handle, older).0, Relaxed);
        }
        if handle.0 != 0 {
            self.pool(Pool::class_of(handle)).free(handle);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_mix_of_fields_comes_back_and_no_handle_does() {
        let (records, mut seen) = (Records::new(1 << FIELDS), HashSet::new());
        let fields = |mix: u64| -> [u64; FIELDS] {
            std::array::from_fn(|at| (mix >> at & 1) * (at as u64 + 1 + 128 * mix))
        };
        let shard = Shard::default();
        for (side, own) in
            [(Side::Main, None), (Side::Spare, Some(&shard)), (Side::Main, Some(&shard))]
        {
            let write = |mix| {
                let mut state = State::blank();
                if let head @ 1.. = set_fields(&mut state, &mut |at| fields(mix)[at]) {
                    state.log.insert(Log::EMPTY).restore(head).fill(mix);
                }
                (mix, records.write(&state, side, own))
            };
            for (mix, handle) in (0..1 << FIELDS).map(write).collect::<Vec<_>>() {
                let mut state = State::blank();
                assert!(records.read(handle, &mut state) == side && seen.insert(handle.0));
                get_fields(&state, |at, field| assert_eq!(field, fields(mix)[at]));
                assert!(state.log.is_none_or(|log| log.entries() == [mix; 7]));
                records.free(handle, own);
            }
        }
    }
}
