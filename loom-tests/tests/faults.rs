//! Planted faults, each of which a model must catch. `build/faults.rs` has their patches.

include!(concat!(env!("OUT_DIR"), "/faults.rs"));

// Not every model has a fault to catch.
#[allow(dead_code)]
mod models;

use loom_tests::sync;
use models::numbers as threads;

fn switch_on(fault: &'static str) {
    const STALE: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/stale.rs"));
    if let Some((_, problem)) = STALE.iter().find(|(stale, _)| *stale == fault) {
        panic!("{problem}");
    }
    loom_tests::fault::switch_on(fault);
}

/// One test for each fault: with it switched on, the model must reach the given wrong outcome.
macro_rules! caught {
    ($($fault:ident: $model:expr => $wrong:literal,)+) => {
        mod fault {
            use crate::{WhenFull::*, models::*};
            $(
                #[test]
                fn $fault() {
                    crate::switch_on(stringify!($fault));
                    $model.fails_with($wrong);
                }
            )+
        }
    };
}

caught! {
    // The word: admitted twice, refused with 8 units there, one time given twice.
    load_then_store: word::the_last_unit_goes_to_one_caller(TOKEN) => "ok, ok, no => 0",
    relaxed_swap: word::the_newest_window_is_seen_with_its_word() => "ok, ok => 0",
    refuse_on_an_early_reading: word::a_stale_reading_refuses_nothing(TOKEN) => "no, ok => 10",
    note_after_the_swap: word::the_newest_window_is_seen_with_its_word() => "ok, ok => 0",
    refuse_a_batch_on_any_word: keys::a_batch_refuses_on_no_stale_reading() => "no, ok => 2",
    cancel_any_reservation: reservations::cancel_against_reserve(TOKEN) => "1 cancelled, 2 => 1",
    undo_by_refund: combined::a_late_undo_gives_nothing_away(FIXED) => "no, ok ok => 1 0",
    keep_a_wrong_date: records::two_threads_put_a_wrong_date_right() => "ok, no => 0 ok no no",
    no_newest_wall_window: records::the_newest_wall_window_is_seen_with_its_word() => "ok, no => 2",

    // A word that is stored or read under the wrong rule, and a record that is another's.
    no_mask: changes::a_stalled_acquire_fails_after_a_change() => "ok, done => 0",
    follow_any_rule: changes::a_lost_race_follows_no_other_rule() => "no, done => 7",
    no_second_look_at_a_refusal: keys::a_ready_refusal_is_refilled_under_a_read()
        => "Err(9s), done => 0",
    no_second_look: records::a_buffer_is_refilled_under_a_read() => "0, done => 0",
    no_fence_after_reading: records::a_buffer_is_refilled_under_a_read() => "0, done => 0",
    no_fence_before_writing_a_rule: changes::a_decision_sees_one_whole_rule(FIXED)
        => "0 of 8, done => 7",
    no_fence_before_writing_a_record: records::a_buffer_is_refilled_under_a_read()
        => "0, done => 0",
    uncounted_uses_of_a_buffer: records::a_buffer_returns_under_a_write() => "ok, 2 => 1",
    pop_by_load_then_store: records::no_buffer_is_given_to_two_writers() => "ok ok, ok ok => 2 1",
    change_on_the_clock_alone: changes::a_change_goes_by_the_latest_time() => "ok, done => 8",
    a_change_ignores_a_pause: changes::pause_against_a_change() => "done, done => 0 7",
    moved_edges_skip_a_window: changes::moving_edges_against_a_call(FIXED) => "ok, done => 2",
    convert_every_key: own_rules::set_policy_against_a_change_of_rule(TOKEN) => "ok ok, done => 5",

    // Leases: too much is admitted, or a lease outlives what should have ended it.
    ignore_what_is_held: lease_changes::refund_and_grant_against_decide(TOKEN) => "2, ok => 0",
    begin_a_stopped_lease: lease_changes::charge_against_grant(TOKEN) => "ok, done => ok",
    revoke_what_was_seen_spent: leases::spend_against_revoking(TOKEN)
        => "1, ok => 3 admitted 0 refused 0 left",
    a_pause_stops_no_lease: lease_changes::a_stop_has_arrived_when_it_returns(false)
        => "ok, done => 0",
    a_change_stops_no_lease: lease_changes::a_stop_has_arrived_when_it_returns(true)
        => "ok, done => 0",
    keep_leases_under_any_slack: lease_changes::lowering_against_grant_and_spend()
        => "2, done => 0",
    refund_late_charges: lease_changes::refund_against_a_late_charge() => "ok, done => 799",
    relaxed_giving_back_of_a_number: threads::numbers_are_handed_on() => "done, done => 1",

    // Keys.
    no_key_in_a_value: values::a_slot_is_reused_under_an_update() => "1, 0 => alice 0 bob 6",
    no_salt: keys::a_slot_in_debt_is_reused_under_an_update()
        => "ok, ok => alice 4 bob 2 forgotten 1",
    no_look_under_the_lock: keys::two_threads_insert_one_key(TOKEN)
        => "ok, ok => 2 in debt 2 admitted 0 refused",
    no_wait_for_inserts: keys::set_policy_against_an_insert(TOKEN)
        => "ok, done => alice 0 bob 8 forgotten 0",
    share_by_load_then_store: keys::two_keys_charge_one_shared_word()
        => "ok, ok => alice 2 bob 2 forgotten 0",
    relaxed_swap_of_a_shared_word: keys::an_overwritten_shared_word_earns_no_time_twice() => "ok, ok => 1",
    no_latest_shared_tick: keys::an_overwritten_shared_word_earns_no_time_twice() => "ok, ok => 1",
    no_time_of_forgetting: keys::a_forgotten_key_earns_no_time_twice() => "ok, ok => 1",
    shut_out_on_an_early_reading: keys::a_stale_reading_shuts_no_key_out(true) => "no, ok => 1",
    a_pause_goes_with_its_slot: keys::a_pause_against_losing_the_slot(ForgetLeast)
        => "done, done => ok",
    use_goes_with_its_slot: keys::losing_a_slot_against_a_call(FIXED)
        => "ok ok, done => alice 0 bob 0 forgotten 0",
    a_new_slot_starts_idle: keys::sharing_against_getting_a_slot(TOKEN) => "ok, ok => 0",
    a_new_record_starts_idle: keys::sharing_against_getting_a_slot(ROLLING) => "ok, ok => 0",
    relaxed_fill_of_a_slot: keys::a_slot_in_debt_is_reused_under_an_update()
        => "no, ok => alice 4 bob 3 forgotten 1",

    follow_a_stranger: keys::a_lost_race_follows_no_strangers_word()
        => "no, ok => alice 4 bob 3 forgotten 1",
    refuse_on_a_strangers_word: keys::a_lost_race_refuses_on_no_strangers_word() => "no, done => 3",
    no_second_look_at_a_log: records::a_log_is_refilled_under_a_call() => "no, done => 2",

    // Moves: a charge is lost, or a key seems absent, or is left where nobody looks.
    move_by_load_then_store: moves::a_move_against_a_decision(TOKEN)
        => "ok ok, done => alice 2 bob 0 forgotten 0",
    a_moving_key_is_absent: moves::a_move_against_a_look() => "2, done => alice 2 bob 1 forgotten 0",
    no_second_count_of_blocks: moves::a_move_against_a_look()
        => "2, done => alice 2 bob 1 forgotten 0",
    count_the_block_last: moves::a_move_against_a_look() => "2, done => alice 2 bob 1 forgotten 0",
    relaxed_count_of_blocks: moves::a_move_against_a_look()
        => "2, done => alice 2 bob 1 forgotten 0",
    insert_in_a_block_that_was_split: moves::a_move_against_an_insertion()
        => "ok, done => alice 2 bob 1 forgotten 0 carol 2",
    split_without_the_lock: moves::a_move_against_an_insertion()
        => "ok, done => alice 2 bob 1 forgotten 0 carol 2",
    walk_past_a_split: moves::a_move_against_a_snapshot() => "[], done => 1",
    walk_the_blocks_once: moves::a_move_against_a_snapshot() => "[], done => 1",
    clear_the_spill_first: moves::a_spill_is_rewritten_under_a_search() => "2, ok => 1 0",

    // Clocks: a step of the wall clock is missed, or a refusal outlives its cause.
    relaxed_note_of_a_reading: clocks::a_noted_reading_brings_its_offset() => "7, 0 => 7",
    store_any_offset: clocks::an_old_offset_overwrites_no_new_one() => "done, 70 => 7",
    repeat_on_any_word: clocks::a_repeated_refusal_against_changes() => "60, done => 30",

    // Permits: two callers have the last one, a waiter never hears of one, and one is lost.
    step_once: permits::the_last_permit_goes_to_one_caller() => "ok, ok => 0 2",
    a_permit_comes_back_in_silence: permits::giving_back_against_a_newcomer()
        => "done, done => asleep 1 1",
    keep_an_unheard_permit: permits::giving_back_against_a_waiter_that_leaves()
        => "done, done => asleep 0 0",

    // The queue: one waiter too many, lost wake-ups, and a waiter overtaken.
    join_without_asking_again: queue::two_newcomers_want_the_last_room() => "done, done => asleep asleep",
    publish_after_reading_the_word: queue::a_refund_against_a_newcomer(TOKEN)
        => "done, done => asleep 0 left",
    a_change_tells_nobody: queue::a_raise_against_a_newcomer(TOKEN)
        => "done, done => asleep 1 left",
    a_leaver_hands_nothing_over: queue::the_head_leaves_against_a_newcomer(TOKEN)
        => "done, done => asleep 0 left",
    keep_an_unheard_charge: queue::the_head_leaves_against_a_refund(TOKEN)
        => "done, done => asleep 0 left",
    let_go_without_waking: queue::the_head_leaves_against_a_refund(TOKEN)
        => "done, done => asleep 0 left",
    leave_the_queue_before_the_charge: queue::nobody_overtakes_during_a_hand_over(TOKEN)
        => "done, ok => asleep 0 left",

    // Waits on several limits: lost wake-ups, a circle, a waiter overtaken, and a charge that stays.
    hold_without_waking: several::a_refund_against_a_newcomer(TOKEN) => "done, done => asleep 0 0",
    a_later_request_keeps_its_hold: several::opposite_orders_never_wait_for_each_other()
        => "done, done => asleep asleep 0 0",
    watch_without_a_second_look: several::closing_against_a_watcher() => "done, done => asleep 0 0",
    publish_no_holds: several::nobody_takes_what_is_held() => "asleep, ok => asleep 1 0",
    keep_the_charge_of_a_lost_race: several::a_lost_race_charges_neither_limit()
        => "done, done => asleep 0",

    // Fair shares: a busy key seems rested, a call is lost, a waiter sleeps on, and one is overtaken.
    frontier_before_place: fair::the_frontier_is_seen_with_a_place() => "ok, false => 0",
    move_a_key_without_a_swap: fair::two_calls_of_one_key_both_move_it() => "ok, 4 => 28 left, leaving 20 and 2",
    tell_only_a_keys_own_queue: fair::a_refund_against_another_keys_newcomer() => "done, done => asleep 2 left",
    publish_no_next_waiter: fair::a_call_leaves_room_for_the_next_waiter() => "done, true 0 => ok",

    // Plain stores that publish nothing: a reader sees the store, and not what came before it.
    relaxed_new_owner: keys::a_key_leaves_and_returns_under_a_read()
        => "0, done => alice 2 bob 4 forgotten 2",
    relaxed_eviction: stores::a_look_against_losing_the_slot() => "2, done => 1",
    relaxed_spill: stores::a_look_against_leaving_a_spill() => "2, ok => 1",
    relaxed_generation: keys::two_changes_against_an_insert() => "ok, done => 0",
    relaxed_count_of_a_lease: stores::counting_against_a_settlement() => "done, 3 => 2",
    relaxed_giving_back_of_a_shard: stores::a_private_shard_is_handed_on() => "done, done => 1",
    relaxed_link_of_a_free_buffer: stores::a_buffer_is_freed_under_a_read() => "4, ok => 2",
    relaxed_setting_of_a_clock: stores::a_time_brings_what_came_before_it() => "done, 2 => 1",
}

/// The patches by themselves break nothing.
#[test]
fn with_no_fault_on_the_models_pass() {
    use models::*;

    word::a_stale_reading_refuses_nothing(TOKEN).check();
    changes::a_stalled_acquire_fails_after_a_change().check();
    leases::two_grants(TOKEN).check();
    keys::a_slot_in_debt_is_reused_under_an_update().check();
}
