//! Deliberate faults, each of which a model must catch. `build/variants.rs` has their patches.

include!(concat!(env!("OUT_DIR"), "/broken.rs"));

// Not every model has a fault to catch.
#[allow(dead_code)]
mod models;

use loom_tests::{cpu, sync};

fn switch_on(variant: &'static str) {
    const STALE: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/stale.rs"));
    if let Some((_, problem)) = STALE.iter().find(|(stale, _)| *stale == variant) {
        panic!("{problem}");
    }
    loom_tests::variant::switch_on(variant);
}

/// One test for each variant: with it switched on, the model must reach the given wrong outcome.
macro_rules! caught {
    ($($variant:ident: $model:expr => $wrong:literal,)+) => {
        mod variant {
            use crate::models::*;
            $(
                #[test]
                fn $variant() {
                    crate::switch_on(stringify!($variant));
                    $model.fails_with($wrong);
                }
            )+
        }
    };
}

caught! {
    // The word: admitted twice, refused or short-changed with 8 units there, one time given twice.
    load_then_store: word::the_last_unit_goes_to_one_caller(TOKEN) => "ok, ok, no => 0",
    refuse_on_an_early_reading: word::a_stale_reading_refuses_nothing(TOKEN) => "no, ok => 10",
    give_less_on_an_early_reading: word::a_stale_reading_shortens_no_grant() => "2, ok => 10",
    announce_after_the_swap: word::the_newest_window_is_seen_with_its_word() => "ok, ok => 0",
    cancel_from_mid_queue: queue::cancel_against_reserve(TOKEN) => "1 cancelled, 2 => 1",
    undo_by_refund: combined::a_late_undo_gives_nothing_away(FIXED) => "no, ok ok => 1 0",

    // The rules: a step of the first rule stored under the third, and a word read by the third.
    no_mask: changes::a_stalled_acquire_fails_after_two_changes() => "ok, done => 0",
    no_second_look_at_the_version: changes::a_decision_sees_one_whole_rule(FIXED)
        => "0 of 8, done => 7",

    // The four orders of the lease protocol. Each admits 801 or more of 800.
    load_the_holds_before_the_word: leases::grant_against_decide(TOKEN)
        => "2, ok => 3 admitted 0 refused 0 left",
    raise_after_the_grant: leases::grant_against_decide(TOKEN)
        => "2, ok => 3 admitted 0 refused 0 left",
    read_the_clock_before_seizing: leases::settle_against_a_late_spend(TOKEN)
        => "2, ok => 4 admitted 0 refused 0 left",
    lower_before_the_charge: leases::settle_against_decide(TOKEN)
        => "no, ok => 4 admitted 1 refused 0 left",

    // Leases against corrections and changes.
    fill_a_recalled_shard: lease_changes::charge_against_grant(TOKEN) => "ok, done => ok",
    refund_under_the_same_mask: lease_changes::refund_and_grant_against_decide(TOKEN)
        => "2, ok => 0",
    grant_during_a_change: lease_changes::closing_against_grant_and_spend(TOKEN)
        => "2, done => ok 799",
    change_without_waiting: lease_changes::no_hold_outlives_a_change(TOKEN) => "ok, no => 1",

    pause_beside_leases: lease_changes::pause_against_grant(TOKEN) => "ok, done => ok",
    refund_late_charges: lease_changes::refund_against_a_late_charge() => "ok, done => 799",

    // Changes against a backward step and a pause.
    change_on_the_clock_alone: changes::a_change_goes_by_the_latest_time() => "ok, done => 8",
    a_change_ignores_a_pause: changes::pause_against_a_change() => "done, done => 0 8",

    // Private shards, notes, batches and seats.
    settle_a_private_lease_on_recall: private::spend_against_a_forfeit() => "2, ok => 3 admitted 0 left",
    keep_a_private_lease_under_any_slack: private::closing_against_an_idle_shard(TOKEN) => "2, done => 798 798",
    hand_back_a_live_lease: private::pause_against_a_private_grant() => "ok, done => 0",
    trust_a_note: private::a_noted_refusal_against_a_refund(TOKEN) => "0, done => 0",
    refuse_a_batch_on_any_word: private::a_batch_refuses_on_no_stale_reading() => "no, ok => 2",
    relaxed_leaving_of_a_seat: private::seats_are_handed_on() => "done, done => 1",

    // Keys.
    no_key_in_a_value: values::a_slot_is_reused_under_an_update() => "1, 0 => alice 0 bob 6",
    no_salt: keys::a_slot_in_debt_is_reused_under_an_update()
        => "ok, ok => alice 4 bob 2 forgotten 1",
    no_second_look_at_the_word: keys::a_key_leaves_and_returns_under_a_read()
        => "0, done => alice 2 bob 4 forgotten 2",
    no_insert_lock: keys::two_threads_insert_one_key(TOKEN)
        => "ok, ok => 2 in debt 2 admitted 0 refused",
    no_wait_for_inserts: keys::set_policy_against_an_insert(TOKEN)
        => "ok, done => alice 1 bob 8 forgotten 0",
    no_time_of_forgetting: keys::a_forgotten_key_earns_no_time_twice() => "ok, ok => 1",
    shut_out_on_an_early_reading: keys::a_stale_reading_shuts_no_key_out() => "no, ok => 1",

    // Keys with their own rules.
    look_without_the_lock: own_rules::a_look_against_a_change_of_name() => "2, ok => ",
    convert_every_key: own_rules::set_policy_against_a_change_of_name(FIXED) => "ok ok, done => 0",
    no_second_look_at_the_head: own_rules::a_stranger_judges_a_slot_by_its_whole_rule() => "ok, done => 0",

    // The buffers of logs, and the wall clock.
    no_second_look_at_the_handle: logs::a_buffer_is_refilled_under_a_read() => "0, done => 0",
    no_fence_after_reading_a_log: logs::a_buffer_is_refilled_under_a_read() => "0, done => 0",
    no_fence_before_writing_a_log: logs::a_buffer_is_refilled_under_a_read() => "0, done => 0",
    uncounted_uses_of_a_buffer: logs::a_buffer_returns_under_a_write() => "ok, 2 => 1",
    share_a_spare: logs::no_buffer_is_given_to_two_writers() => "ok ok, ok ok => 2 1",
    no_newest_wall_window: logs::the_newest_wall_window_is_seen_with_its_word() => "ok, no => 2",

    // The line: lost wake-ups, a waiter overtaken, and a reserved time given twice.
    no_fence_between_notice_and_word: line::a_refund_against_a_newcomer(TOKEN)
        => "done, done => asleep 0 left",
    a_change_tells_nobody: line::a_raise_against_a_newcomer(TOKEN) => "done, done => asleep 1 left",
    a_leaver_hands_nothing_over: line::the_head_leaves_against_a_newcomer(TOKEN)
        => "done, done => asleep 0 left",
    keep_an_unheard_charge: line::the_head_leaves_against_a_refund(TOKEN)
        => "done, done => asleep 0 left",
    let_go_without_waking: line::the_head_leaves_against_a_refund(TOKEN)
        => "done, done => asleep 0 left",
    lower_the_notice_before_the_charge: line::nobody_overtakes_during_a_hand_over(TOKEN)
        => "done, ok => asleep 0 left",
    read_the_notice_before_the_clock: line::a_reservation_in_line_against_a_stalled_decider()
        => "ok, 2 => ",

    // Weaker memory orderings.
    relaxed_swap: leases::grant_against_decide(TOKEN) => "2, ok => 3 admitted 0 refused 0 left",
    relaxed_load_of_the_version: changes::a_decision_sees_one_whole_rule(FIXED)
        => "0 of 8, done => 7",
    no_fence_after_reading_a_rule: changes::a_decision_sees_one_whole_rule(FIXED)
        => "0 of 8, done => 7",
    no_fence_before_writing_a_rule: changes::a_decision_sees_one_whole_rule(FIXED)
        => "0 of 8, done => 7",
    relaxed_seizing: leases::settle_against_a_late_spend(TOKEN)
        => "2, ok => 4 admitted 0 refused 0 left",
    relaxed_fill_of_a_slot: keys::a_slot_in_debt_is_reused_under_an_update()
        => "no, ok => alice 4 bob 3 forgotten 1",
}

/// Every model also checks that no decision waits: loom does not leave a loop that never yields.
#[test]
#[should_panic(expected = "exceeded maximum number of branches")]
fn a_decision_that_waits_for_a_change_is_caught() {
    switch_on("wait_for_a_change");
    models::changes::a_stalled_acquire_fails_after_two_changes().check();
}

/// The patches by themselves break nothing.
#[test]
fn with_no_variant_on_the_models_pass() {
    use models::*;

    word::a_stale_reading_refuses_nothing(TOKEN).check();
    changes::a_stalled_acquire_fails_after_two_changes().check();
    leases::grant_against_decide(TOKEN).check();
    keys::a_slot_in_debt_is_reused_under_an_update().check();
}
