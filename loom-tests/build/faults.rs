//! The planted faults. `tests/faults.rs` says which model catches each.

use crate::patch::Patch;

const CHANGE: &str = "engine/change.rs";
const DECIDE: &str = "engine/decide.rs";
const KEYS: &str = "engine/keys.rs";
const LEASES: &str = "engine/leases.rs";
const POOL: &str = "engine/pool.rs";
const UPDATE: &str = "engine/update.rs";
const WORD: &str = "engine/word.rs";
const SHARDS: &str = "shards.rs";
const QUEUE: &str = "wait/queue.rs";
const PROGRESS: &str = "wait/progress.rs";

/// The forms that most patches have.
const SKIP: &str = "if !BROKEN { OLD }";
const ALWAYS: &str = "(BROKEN || OLD)";

/// Each is a fault's name, a file, the old text and the new.
#[rustfmt::skip]
const PATCHES: &[[&str; 4]] = &[
    // The word.
    ["load_then_store", WORD, "self.atomic.compare_exchange(old.0, new.0,", "if BROKEN {
        let is_same = self.atomic.load(Acquire) == old.0;
        if is_same { self.atomic.store(new.0, Release) }
        return is_same;
    }
    OLD"],
    ["relaxed_swap", WORD, "new.0, AcqRel,", "new.0, if BROKEN { Relaxed } else { AcqRel },"],
    ["refuse_on_an_early_reading", DECIDE, "read_after != Some(plain.stored)", "!BROKEN && OLD"],
    ["note_after_the_swap", DECIDE, "if notes {", "if BROKEN {
        let has_won = cell.swap(stored, mask.store(word));
        self.note(rule, now);
        return has_won.then_some((Ok(()), word));
    }
    OLD"],
    ["refuse_a_batch_on_any_word", DECIDE, "|plain| plain.stored == stored", "|plain| BROKEN || plain.stored == stored"],
    ["cancel_any_reservation", "algorithm/op.rs", "receipt.after == self.word", ALWAYS],
    ["undo_by_refund", "wait/claim.rs", "Op::Undo(receipt)", "if BROKEN { Op::Refund(claim.cost) } else { OLD }"],
    ["no_newest_wall_window", UPDATE, "Nanos(rare.newest_wall.load(Relaxed))", "if BROKEN { Nanos::ZERO } else { OLD }"],
    ["keep_a_wrong_date", DECIDE, "rule.is_wrong_date(newest)", "!BROKEN && OLD"],

    // Rules and records.
    ["no_mask", WORD, "generation + 1))", "if BROKEN { 1 } else { generation + 1 }))"],
    ["no_second_look", WORD, "self.atomic.load(Relaxed) == loaded.0", "{ let is_same = OLD; BROKEN || is_same }"],
    ["no_fence_after_reading", WORD, "fence(Acquire);", SKIP],
    ["no_fence_before_writing_a_rule", WORD, "fence(Release);", SKIP],
    ["no_fence_before_writing_a_record", "engine/records.rs", "fence(Release);", SKIP],
    ["uncounted_uses_of_a_buffer", POOL, "last + self.one_use", "last + if BROKEN { 0 } else { self.one_use }"],
    ["pop_by_load_then_store", POOL, "if let Ok(last) = self.free", "let top = if BROKEN { self.free.load(Acquire) } else { 0 };
    if top != 0 {
        self.free.store(0, Release);
        return top;
    }
    OLD"],
    ["change_on_the_clock_alone", UPDATE, "state.now < latest", "!BROKEN && OLD"],
    ["a_change_ignores_a_pause", "algorithm/change.rs", "self.lower_to(self.word);", SKIP],
    ["convert_every_key", CHANGE, "state.extras.own.is_none()", ALWAYS],

    // Leases.
    ["ignore_what_is_held", "algorithm/meter.rs", "let spare = self.rule", "let held = if BROKEN { 0 } else { held };\nOLD"],
    ["begin_a_stopped_lease", SHARDS, "self.lease.compare_exchange(RENEWING,", "if BROKEN { self.lease.store(size, Release); return true }\nOLD"],
    ["revoke_what_was_seen_spent", SHARDS, "spent: size, granted_at", "spent: if BROKEN { self.spent() % CALL } else { size }, granted_at"],
    ["a_pause_stops_no_lease", LEASES, "| Op::Charge(_) | Op::Excess(_))", "OLD && !BROKEN"],
    ["a_change_stops_no_lease", LEASES, "rule: &Rule) {\n        self.all_shards().for_each(Shard::stop);", "rule: &Rule) {\n if !BROKEN { self.all_shards().for_each(Shard::stop); }"],
    ["keep_leases_under_any_slack", LEASES, "let suit = ", "OLD BROKEN || "],
    ["refund_late_charges", "algorithm/state.rs", "current.saturating_sub(self.aside())", "if BROKEN { current } else { OLD }"],
    ["relaxed_giving_back_of_a_number", "numbers.rs", "% 64)), Release", "% 64)), if BROKEN { Relaxed } else { Release }"],

    // Permits.
    ["step_once", DECIDE, "if cell.swap(stored, mask.store(next(packed, mask.open(stored))?))", "OLD || BROKEN"],

    // Keys.
    ["no_key_in_a_value", "table/values.rs", "key.0 | 1 << 63", "if BROKEN { 1 << 63 } else { OLD }"],
    ["no_salt", WORD, "(salt >> 8)", "if BROKEN { 0 } else { salt >> 8 }"],
    ["no_insert_lock", KEYS, "Some(table.lock(table.stripe_of(key)))", "Some((!BROKEN).then(|| table.lock(table.stripe_of(key))))"],
    ["no_wait_for_inserts", CHANGE, "drop(keys.table.lock(stripe))", SKIP],
    ["no_wait_after_the_shared_words", CHANGE, "for_each(&mut walk);\n                        wait_for_inserts();", "for_each(&mut walk); if !BROKEN { wait_for_inserts(); }"],
    ["no_time_of_forgetting", KEYS, "fetch_max(debt.at.0,", "fetch_max(if BROKEN { 0 } else { debt.at.0 },"],
    ["shut_out_on_an_early_reading", "engine/room.rs", "// That reading is older", "if BROKEN { return Room::In(Nanos(1)) }\nOLD"],
    ["a_pause_goes_with_its_slot", KEYS, "|| debt.is_paused())", "|| (!BROKEN && debt.is_paused()))"],
    ["use_goes_with_its_slot", KEYS, "Op::Cover(lost)", "if BROKEN { Op::Look } else { OLD }"],
    ["a_new_slot_starts_idle", KEYS, "if !is_shared {", "if BROKEN || !is_shared {"],
    ["look_in_the_newest_level_only", "table/mod.rs", "(0..self.newest() + 1).rev()", "OLD.take(if BROKEN { 1 } else { 9 })"],
    ["relaxed_fill_of_a_slot", "table/slot.rs", "self.bits().store(bits.0, Release)", "self.bits().store(bits.0, if BROKEN { Relaxed } else { Release })"],

    // The queue.
    ["join_without_asking_again", PROGRESS, "it.reason() == Reason::QueueFull", "!BROKEN && OLD"],
    ["post_after_reading_the_word", QUEUE, "would tell nobody.\n        self.post();", "\n if !BROKEN { self.post(); }"],
    ["a_change_tells_nobody", "local/calls.rs", "wait::review_all(store);", SKIP],
    ["a_leaver_hands_nothing_over", PROGRESS, "// It was let go, and never", "if BROKEN { return }\nOLD"],
    ["keep_an_unheard_charge", PROGRESS, "Op::Undo(receipt)", "if BROKEN { Op::Look } else { OLD }"],
    ["let_go_without_waking", QUEUE, "(self.polled != Some(ticket)).then(", "(!BROKEN && self.polled != Some(ticket)).then("],
    ["leave_the_queue_before_the_charge", QUEUE, "let reply = self.limit.run(", "if BROKEN {
        let _ = self.limit.run(&Op::Queue { units: 0, overdue_at: Nanos::ZERO }, state);
    }
    OLD"],
];

pub fn all() -> impl Iterator<Item = Patch> {
    PATCHES.iter().map(|&[fault, file, old, new]| Patch { fault, file, old, new })
}
