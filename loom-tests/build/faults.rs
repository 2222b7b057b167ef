//! The planted faults. `tests/faults.rs` says which model catches each.

use crate::patch::Patch;

const CHANGE: &str = "engine/change.rs";
const ABSENT: &str = "engine/absent.rs";
const ATTEMPT: &str = "engine/short/attempt.rs";
const SIGHT: &str = "engine/short/sight.rs";
const TABLE: &str = "table/mod.rs";
const GROWTH: &str = "table/growth.rs";
const WATCH: &str = "clock/watch.rs";
const LEASES: &str = "engine/leases.rs";
const SHARED: &str = "engine/shared.rs";
const POOL: &str = "engine/pool.rs";
const UPDATE: &str = "engine/update.rs";
const WORD: &str = "engine/word.rs";
const SHARDS: &str = "engine/shards.rs";
const QUEUE: &str = "wait/queue.rs";
const SEVERAL: &str = "wait/several.rs";

/// The forms that most patches have.
const SKIP: &str = "if !BROKEN { OLD }";
const ALWAYS: &str = "(BROKEN || OLD)";

/// Each is a fault's name, a file, the old text and the new.
#[rustfmt::skip]
const PATCHES: &[[&str; 4]] = &[
    // The word.
    ["load_then_store", WORD, "match self.atomic.compare_exchange(old.0, new.0,", "if BROKEN {
        let found = Stored(self.atomic.load(Acquire));
        if found != old { return Swap::Lost(found) }
        self.atomic.store(new.0, Release);
        return Swap::Won;
    }
    OLD"],
    ["relaxed_swap", WORD, "new.0, AcqRel,", "new.0, if BROKEN { Relaxed } else { AcqRel },"],
    ["refuse_on_an_early_reading", ATTEMPT, "if is_still_too_early", "if BROKEN || is_still_too_early"],
    ["note_after_the_swap", ATTEMPT, "if latest == LatestTime::Note {", "if BROKEN {
        let swapped = self.replace(sight, next);
        self.note_latest_time(rule, now);
        return if let Swap::Lost(found) = swapped { Attempt::LostRace(found) } else { Attempt::Admitted(next) };
    }
    OLD"],
    ["follow_any_rule", SIGHT, "&& has_its_rule", "&& (BROKEN || has_its_rule)"],
    ["follow_a_stranger", SIGHT, "sight.cell.has(found)", ALWAYS],
    ["refuse_on_a_strangers_word", ATTEMPT, "sight.cell.has_a_key()", "!BROKEN && OLD"],
    ["no_second_look_at_a_log", "engine/short/log.rs", "cell.is_still(stored)", ALWAYS],
    ["refuse_a_batch_on_any_word", "engine/short/batch.rs", "sight.stored != loaded.stored", "(!BROKEN && OLD)"],
    ["cancel_any_reservation", "algorithm/receipt.rs", "receipt.after == self.word", ALWAYS],
    ["undo_by_refund", "wait/claims.rs", "Op::Undo(receipt)", "if BROKEN { Op::Refund(claim.cost) } else { OLD }"],
    ["no_newest_wall_window", UPDATE, "Nanos(self.rare().newest_wall.load(Relaxed))", "if BROKEN { Nanos::ZERO } else { OLD }"],
    ["keep_a_wrong_date", UPDATE, "rule.is_wrong_date(newest)", "!BROKEN && OLD"],

    // Rules and records.
    ["no_mask", WORD, "generation + 1))", "if BROKEN { 1 } else { generation + 1 }))"],
    ["no_second_look", WORD, "self.atomic.load(Relaxed) == loaded.0", "{ let is_same = OLD; BROKEN || is_same }"],
    ["no_fence_after_reading", WORD, "fence(Acquire);", SKIP],
    ["no_fence_before_writing_a_rule", WORD, "fence(Release);", SKIP],
    ["no_fence_before_writing_a_record", "engine/records.rs", "fence(Release);", SKIP],
    ["uncounted_uses_of_a_buffer", POOL, "self.numbering.one_use()", "if BROKEN { 0 } else { OLD }"],
    ["pop_by_load_then_store", POOL, "if let Ok(last) = self.free", "let top = if BROKEN { self.free.load(Acquire) } else { 0 };
    if top != 0 {
        self.free.store(0, Release);
        return Some(top);
    }
    OLD"],
    ["no_second_look_at_a_refusal", SIGHT, "is_overridden || !cell.is_still(stored)", "is_overridden || !(BROKEN || cell.is_still(stored))"],
    ["change_on_the_clock_alone", UPDATE, "state.now < latest", "!BROKEN && OLD"],
    ["a_change_ignores_a_pause", "algorithm/aside.rs", "self.lower_to(self.word);", SKIP],
    ["moved_edges_skip_a_window", "algorithm/windows.rs", "(skipped * self.period.0)", "(if BROKEN { 0 } else { skipped * self.period.0 })"],
    ["convert_every_key", CHANGE, "state.extras.own.is_none()", ALWAYS],

    // Leases.
    ["ignore_what_is_held", "algorithm/meter.rs", "let spare = self.rule", "let leased = if BROKEN { 0 } else { leased };\nOLD"],
    ["begin_a_stopped_lease", SHARDS, "self.lease.compare_exchange(RENEWING,", "if BROKEN { self.lease.store(size, Release); return true }\nOLD"],
    ["revoke_what_was_seen_spent", SHARDS, "spent: size, granted_at", "spent: if BROKEN { self.spent() % CALL } else { size }, granted_at"],
    ["a_pause_stops_no_lease", LEASES, "| Op::Charge(_) | Op::Excess(_))", "OLD && !BROKEN"],
    ["a_change_stops_no_lease", LEASES, "rule: &Rule) {\n        self.all_shards().for_each(Shard::stop);", "rule: &Rule) {\n if !BROKEN { self.all_shards().for_each(Shard::stop); }"],
    ["keep_leases_under_any_slack", LEASES, "let suit = ", "OLD BROKEN || "],
    ["refund_late_charges", "algorithm/state.rs", "current.saturating_sub(aside.rounded_up())", "if BROKEN { current } else { OLD }"],
    ["relaxed_giving_back_of_a_number", "base/thread_numbers.rs", "% 64)), Release", "% 64)), if BROKEN { Relaxed } else { Release }"],

    // Permits.
    ["step_once", "engine/short/permits.rs", "if self.replace(sight, next(sight.packed, sight.word)?).has_won()", "OLD || BROKEN"],
    ["a_permit_comes_back_in_silence", "request/lenders.rs", "wait::give_back(limit,", "if BROKEN {
        let _ = limit.run(&Op::Surplus(units, Nanos::ZERO), &mut crate::algorithm::State::blank());
        return;
    }
    OLD"],
    ["keep_an_unheard_permit", "algorithm/receipt.rs", "=> self.refund(receipt.units),", "=> if !BROKEN { self.refund(receipt.units) },"],

    // Keys.
    ["no_key_in_a_value", "table/values.rs", "key.0 | 1 << 63", "if BROKEN { 1 << 63 } else { OLD }"],
    ["no_salt", WORD, "(salt >> 8)", "if BROKEN { 0 } else { salt >> 8 }"],
    ["no_look_under_the_lock", TABLE, "matches!(self.neighbourhood.look_up(), Lookup::Absent)", "BROKEN || OLD"],
    ["no_wait_for_inserts", TABLE, "(0..self.locks.len()).for_each(|number| drop(self.lock_block(number)));", SKIP],
    ["share_by_load_then_store", SHARED, "_ = atomic.fetch_update(AcqRel,", "if BROKEN { atomic.swap(next(SharedWord(atomic.load(Acquire))).0, AcqRel); return }\nOLD"],
    ["relaxed_swap_of_a_shared_word", SHARED, "AcqRel, Acquire, |word|", "if BROKEN { Relaxed } else { AcqRel }, Acquire, |word|"],
    ["no_latest_shared_tick", SHARED, "tick > self.latest.load(Relaxed)", "!BROKEN && OLD"],
    ["no_time_of_forgetting", "engine/keys.rs", "forgotten_at.fetch_max(now.0, Relaxed);", "if BROKEN { return } OLD"],
    ["shut_out_on_an_early_reading", "engine/room.rs", "// An old reading is good to take", "if BROKEN { return Room::NoneFor(Nanos(1)) }\nOLD"],
    ["a_pause_goes_with_its_slot", ABSENT, "{ loss.is_paused() }", "{ !BROKEN && loss.is_paused() }"],
    ["use_goes_with_its_slot", ABSENT, "keys.cover(key, lost);", SKIP],
    ["a_new_slot_starts_idle", "engine/short/new_key.rs", "let inherited = shared.still_counted_by(rule, now).units_at(now);", "let inherited = if BROKEN { 0 } else { shared.still_counted_by(rule, now).units_at(now) };"],
    ["a_new_record_starts_idle", ABSENT, "keys.shared.use_of(target.key)", "if BROKEN { SharedUse::default() } else { OLD }"],
    ["relaxed_fill_of_a_slot", "table/slot.rs", "self.atomic().store(bits.0, Release)", "self.atomic().store(bits.0, if BROKEN { Relaxed } else { Release })"],

    // Moves.
    ["move_by_load_then_store", "table/slot.rs", "Bits(self.atomic().swap(", "if BROKEN {
        let bits = self.bits();
        self.atomic().store(Bits::MOVING.0, Release);
        return bits;
    }
    OLD"],
    ["a_moving_key_is_absent", "table/block.rs", "Bits::MOVING => return Lookup::Moving,", "Bits::MOVING if BROKEN => {}\nOLD"],
    ["no_second_count_of_blocks", TABLE, "Lookup::Absent if self.blocks().number_of(key) == number", "Lookup::Absent if BROKEN || self.blocks().number_of(key) == number"],
    ["count_the_block_last", GROWTH, "self.memory.count_block(new);", "if BROKEN { from.slots().filter(|slot| slot.bits() == Bits::MOVING).for_each(Slot::end_move) }\nOLD"],
    ["relaxed_count_of_blocks", "table/memory.rs", "to_bits(), Release)", "to_bits(), if BROKEN { Relaxed } else { Release })"],
    ["insert_in_a_block_that_was_split", TABLE, "            if self.blocks().number_of(key) == number {", "if BROKEN || self.blocks().number_of(key) == number {"],
    ["split_without_the_lock", GROWTH, "self.lock_block(old)", "(!BROKEN).then(|| OLD)"],
    ["walk_past_a_split", TABLE, "self.hold_growth();", "(!BROKEN).then(|| self.hold_growth());"],
    ["walk_the_blocks_once", TABLE, "walked == blocks", "OLD || (BROKEN && walked > 0)"],
    ["clear_the_spill_first", "table/block.rs", "self.block.spills.set(self.home, spill);", "if BROKEN { self.block.spills.set(self.home, Spill::default()) }\nOLD"],

    // Clocks.
    ["relaxed_note_of_a_reading", WATCH, "FAILED - 1), Release", "FAILED - 1), if BROKEN { Relaxed } else { Release }"],
    ["store_any_offset", WATCH, "let measure = ", "if BROKEN { return self.wall_offset.store(measure_wall_offset(sources), Release) }\nOLD"],
    ["repeat_on_any_word", "engine/short/flood.rs", "self.word.get().0 != store.word.load(Relaxed)", "OLD && !(BROKEN && self.word.get().0 != 0)"],

    // The queue.
    ["join_without_asking_again", "wait/one.rs", "state.may_wait(cost, caller.max_wait)?;", SKIP],
    ["publish_after_reading_the_word", QUEUE, "and wake none.\n        self.publish();", "\n if !BROKEN { self.publish(); }"],
    ["a_change_tells_nobody", "wait/tell.rs", "if has_changed", "OLD && !BROKEN"],
    ["a_leaver_hands_nothing_over", QUEUE, "// It may have been charged, and never", "if BROKEN { return }\nOLD"],
    ["keep_an_unheard_charge", QUEUE, "Op::Undo(receipt)", "if BROKEN { Op::Look } else { OLD }"],
    ["let_go_without_waking", "wait/waiter.rs", "self.polling != Some(ticket)", "!BROKEN && OLD"],
    ["leave_the_queue_before_the_charge", QUEUE, "let receipt = self.limit.run(", "if BROKEN {
        let _ = self.limit.run(&Op::Queue { units: 0, overdue_at: Nanos::ZERO }, state);
    }
    OLD"],

    // Waits on several limits.
    ["hold_without_waking", QUEUE, "start_of_next(state, turn)?;\n        self.wake(ticket, state.now);", "start_of_next(state, turn)?;\n if !BROKEN { self.wake(ticket, state.now); }"],
    ["a_later_request_keeps_its_hold", QUEUE, "holds.make_way_for(ticket, line, self.wakers);", SKIP],
    ["watch_without_a_second_look", SEVERAL, "Stance::Watch if ", "OLD !BROKEN && "],
    ["publish_no_holds", QUEUE, "units: self.queue.units()", "units: if BROKEN { self.queue.line.units() } else { self.queue.units() }"],
    ["keep_the_charge_of_a_lost_race", "wait/claims.rs", "Ok(receipt) if position < UNDO_DEPTH", "OLD && !BROKEN"],

    // Plain stores. A stand-in that ran each store as a swap would miss the first.
    ["relaxed_new_owner", "table/slot.rs", "store(key.0, Release)", "store(key.0, if BROKEN && key != KeyHash::NONE { Relaxed } else { Release })"],
    ["relaxed_eviction", "table/slot.rs", "store(KeyHash::NONE.0, Release)", "store(KeyHash::NONE.0, if BROKEN { Relaxed } else { Release })"],
    ["relaxed_spill", "table/spill.rs", "<< shift, Release)", "<< shift, if BROKEN { Relaxed } else { Release })"],
    ["relaxed_generation", CHANGE, "store(generation, Release)", "store(generation, if BROKEN { Relaxed } else { Release })"],
    ["relaxed_count_of_a_lease", SHARDS, "spent / CALL, Release)", "spent / CALL, if BROKEN { Relaxed } else { Release })"],
    ["relaxed_giving_back_of_a_shard", SHARDS, "is_taken.store(0, Release)", "is_taken.store(0, if BROKEN { Relaxed } else { Release })"],
    ["relaxed_link_of_a_free_buffer", POOL, "link.store(top, Release)", "link.store(top, if BROKEN { Relaxed } else { Release })"],
    ["relaxed_setting_of_a_clock", "clock/manual.rs", "store(time.0, Release)", "store(time.0, if BROKEN { crate::base::sync::Ordering::Relaxed } else { Release })"],

    // Fair shares.
    ["frontier_before_place", "engine/fair/shares.rs", "(place, self.frontier.load())", "if BROKEN { let frontier = self.frontier.load(); (Place(self.places.get(key)), frontier) } else { OLD }"],
    ["move_a_key_without_a_swap", "engine/fair/shares.rs", "let update = self.places.update_by(key, step,", "let stale = BROKEN.then(|| step(self.places.get(key))); let update = self.places.update_by(key, |place| stale.unwrap_or_else(|| step(place)),"],
    ["tell_only_a_keys_own_queue", "wait/queues.rs", "queues.finish(guarded, limit.store, Wakers::default());", SKIP],
    ["publish_no_next_waiter", "wait/key_order.rs", "shares.set_next_waiter(self.first().map(waiter_of));", SKIP],
];

pub fn all() -> impl Iterator<Item = Patch> {
    PATCHES.iter().map(|&[fault, file, old, new]| Patch { fault, file, old, new })
}
