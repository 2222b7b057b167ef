//! A state that has more than a word has room for, as numbers in a buffer.
//!
//! A record is never changed in place. A writer fills a buffer that nobody else has, swaps the
//! handle, and frees the old buffer. A reader may be copying that while it is filled again, so it
//! checks afterwards that the handle is still there.
//!
//! A record is a header, the fields that are not zero, and the entries of a log. The header has a bit
//! for each field that is there, and one for the side.

use std::collections::TryReserveError;

use super::{
    pool::Pool,
    word::{Handle, Side},
};
use crate::{
    algorithm::{Extras, FULL, Kind, Log, Packed, Rule, State},
    shards::Shard,
    sync::{
        OnceLock,
        Ordering::{Relaxed, Release},
        fence,
    },
    units::{Nanos, Word},
};

const FIELDS: usize = 13;
const SPARE_SIDE: u64 = 1 << FIELDS;
/// The sizes of buffers: for a key's own rule, a pause, a queue or leases; for a short log; for any
/// mix of those; for a full log; and for everything.
const WIDTHS: [usize; 5] = [5, 7, 1 + FIELDS + 5, 2 + FULL, 1 + FIELDS + FULL];

fn fields_of(state: &State) -> [u64; FIELDS] {
    let Extras {
        queued,
        overdue_at,
        paused_until,
        held,
        leases,
        own,
        own_switch,
        aside,
        aside_until,
    } = state.extras;
    let (Packed([head, factor, span]), log) = (own, state.log.as_ref().map_or(0, Log::head));
    let times = [overdue_at, paused_until, aside_until].map(|time| time.0);
    let word = state.word.0;
    [
        word, held, leases, head, factor, span, log, queued, times[0], times[1], times[2], aside,
        own_switch,
    ]
}

/// Returns the log's head.
fn set_fields(state: &mut State, fields: [u64; FIELDS]) -> u64 {
    let [word, held, leases, head, factor, span, log, queued, times @ .., aside, own_switch] =
        fields;
    let ([overdue_at, paused_until, aside_until], own) =
        (times.map(Nanos), Packed([head, factor, span]));
    state.word = Word(word);
    state.extras = Extras {
        queued,
        overdue_at,
        paused_until,
        held,
        leases,
        own,
        own_switch,
        aside,
        aside_until,
    };
    log
}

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

    /// Allocates a log for every word if `rule` keeps one, so that no decision has to.
    pub(super) fn prepare(&self, rule: &Rule) -> Result<(), TryReserveError> {
        if rule.kind() != Kind::Rolling {
            return Ok(());
        }
        self.pool(class_for(2 + Log::EMPTY.room(rule.limit()))).allocate_for(self.words)
    }

    /// Allocates what a word with leases needs: a header, the word, two fields, and two more for a
    /// sliding window.
    pub(super) fn prepare_for_leases(&self) -> Result<(), TryReserveError> {
        [4, 6].into_iter().try_for_each(|width| self.pool(class_for(width)).allocate_for(1))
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
        let (mut fields, mut present) = ([0; FIELDS], header % SPARE_SIDE);
        while present != 0 {
            fields[present.trailing_zeros() as usize] = values.next().unwrap_or(0);
            present &= present - 1;
        }
        match set_fields(state, fields) {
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
        let fields = fields_of(state);
        let mut present = fields.iter().rev().fold(0, |bits, it| 2 * bits + u64::from(*it != 0));
        // A log gets all the room that it may need, so that it stays with the buffers of one size.
        let room = state.log.as_ref().map_or(0, |log| log.room(state.rule.limit()));
        let class = class_for(1 + present.count_ones() as usize + room);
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
        while present != 0
            && let Some(place) = places.next()
        {
            place.store(fields[present.trailing_zeros() as usize], Relaxed);
            present &= present - 1;
        }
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
        let fields =
            |mix: u64| std::array::from_fn(|at| (mix >> at & 1) * (at as u64 + 1 + 128 * mix));
        let shard = Shard::default();
        for (side, own) in
            [(Side::Main, None), (Side::Spare, Some(&shard)), (Side::Main, Some(&shard))]
        {
            let write = |mix| {
                let mut state = State::blank();
                if let head @ 1.. = set_fields(&mut state, fields(mix)) {
                    state.log.insert(Log::EMPTY).restore(head).fill(mix);
                }
                (mix, records.write(&state, side, own))
            };
            for (mix, handle) in (0..1 << FIELDS).map(write).collect::<Vec<_>>() {
                let mut state = State::blank();
                assert!(records.read(handle, &mut state) == side && seen.insert(handle.0));
                assert_eq!(fields_of(&state), fields(mix));
                assert!(state.log.is_none_or(|log| log.entries() == [mix; 7]));
                records.free(handle, own);
            }
        }
    }
}
