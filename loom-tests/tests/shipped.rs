//! Every model, on the source files as they ship.

include!(concat!(env!("OUT_DIR"), "/shipped.rs"));

mod models;

use loom_tests::sync;
use models::numbers as threads;

/// One test for each model, which runs it once for each argument in brackets.
macro_rules! check {
    ($($file:ident { $($model:ident $([$($argument:expr),+])?,)+ })+) => {$(
        mod $file {
            #[allow(unused_imports, reason = "some models take no argument")]
            use crate::{WhenFull::*, models::*};
            $(
                #[test]
                fn $model() {
                    check!(crate::models::$file::$model $(, $($argument),+)?);
                }
            )+
        }
    )+};
    ($model:path) => { $model().check() };
    ($model:path, $($argument:expr),+) => {$(
        println!("{:?}", $argument);
        $model($argument).check();
    )+};
}

mod model {
    check! {
        word {
            the_last_unit_goes_to_one_caller[TOKEN, LEAKY, FIXED, SLIDING, ROLLING, FIRST, UTC],
            a_lost_race_neither_refuses_nor_charges[TOKEN, FIXED, SLIDING],
            corrections_lose_no_update[TOKEN, FIXED, SLIDING, ROLLING],
            a_stale_reading_creates_nothing[TOKEN, LEAKY, FIXED, SLIDING],
            a_stale_reading_refuses_nothing[TOKEN, FIXED, SLIDING],
            a_stale_reading_shortens_no_grant,
            a_stale_reading_delays_no_reservation[TOKEN, FIXED],
            a_stale_reading_lengthens_no_debt[TOKEN, FIXED],
            a_fixed_window_rolls_over,
            a_sliding_window_rolls_over,
            the_newest_window_is_seen_with_its_word,
        }
        records {
            a_buffer_is_refilled_under_a_read,
            a_log_is_refilled_under_a_call,
            a_buffer_returns_under_a_write,
            no_buffer_is_given_to_two_writers,
            a_change_against_a_write,
            a_pause_against_a_plain_call,
            a_record_becomes_a_plain_word,
            the_newest_wall_window_is_seen_with_its_word,
            two_threads_put_a_wrong_date_right,
        }
        own_rules {
            two_threads_disagree[TOKEN, FIXED, ROLLING],
            a_look_against_a_change_of_rule,
            set_policy_against_a_change_of_rule[TOKEN, FIXED],
            a_stranger_judges_a_slot_by_its_whole_rule,
            tidying_against_an_update,
            the_last_units_of_an_own_rule_go_to_one_caller[TOKEN, FIXED],
        }
        reservations {
            cancel_against_reserve[TOKEN, LEAKY, FIXED],
            cancel_against_reserve_on_shards[TOKEN, FIXED],
            cancel_against_acquire[TOKEN, LEAKY, FIXED],
        }
        queue {
            two_newcomers_want_the_last_room,
            a_refund_against_a_newcomer[TOKEN, FIXED, SLIDING],
            a_raise_against_a_newcomer[TOKEN, FIXED, SLIDING],
            the_head_leaves_against_a_newcomer[TOKEN, FIXED, SLIDING],
            the_head_leaves_against_a_refund[TOKEN, FIXED, SLIDING],
            the_head_leaves_against_closing[TOKEN, FIXED, SLIDING],
            nobody_overtakes_during_a_hand_over[TOKEN, FIXED, SLIDING],
        }
        permits {
            the_last_permit_goes_to_one_caller,
            giving_back_against_taking,
            giving_back_against_a_new_limit,
            taking_against_a_lower_limit,
            giving_back_against_a_newcomer,
            nobody_overtakes_a_waiter,
            giving_back_against_a_waiter_that_leaves,
        }
        several {
            a_refund_against_a_newcomer[TOKEN, FIXED, SLIDING],
            opposite_orders_never_wait_for_each_other,
            closing_against_a_watcher,
            nobody_takes_what_is_held,
            a_holder_leaves_against_a_newcomer,
            a_lost_race_charges_neither_limit,
        }
        changes {
            a_stalled_acquire_fails_after_a_change,
            a_lost_race_follows_no_other_rule,
            a_decision_sees_one_whole_rule[TOKEN, FIXED],
            closing_and_reopening_keeps_what_was_used[TOKEN, FIXED, SLIDING],
            a_change_goes_by_the_latest_time,
            pause_against_a_change,
            moving_edges_against_a_call[FIXED, SLIDING, FIRST, ROLLING],
            racing_changes_leave_one_policy[TOKEN, FIXED, SLIDING],
        }
        combined {
            opposite_orders_never_both_pass[TOKEN, "leaky-bucket # capacity=1", FIXED, SLIDING],
            a_late_undo_gives_nothing_away[TOKEN, FIXED, SLIDING],
        }
        leases {
            grant_against_decide[TOKEN, FIXED, SLIDING],
            renew_against_decide[TOKEN, FIXED, SLIDING],
            spend_against_revoking[TOKEN, FIXED, SLIDING],
            settle_against_revoking[TOKEN, FIXED],
            renew_against_revoking[TOKEN, FIXED],
            revoking_against_a_late_spend[TOKEN, FIXED],
            two_grants[TOKEN, UTC],
            a_private_shard_against_decide[false, true],
            a_limiter_gets_hot_under_two_threads,
        }
        lease_changes {
            refund_and_grant_against_decide[TOKEN, FIXED, SLIDING],
            charge_against_grant[TOKEN, FIXED, SLIDING],
            pause_against_a_lease[0, 1, 3],
            a_stop_has_arrived_when_it_returns[false, true],
            refund_against_a_late_charge,
            closing_against_grant_and_spend[TOKEN, FIXED, SLIDING],
            lowering_against_grant_and_spend,
            raising_against_renew[TOKEN, FIXED, SLIDING],
        }
        threads {
            numbers_are_handed_on,
            an_ended_threads_lease_is_settled_exactly,
            a_number_is_taken_under_a_settlement,
        }
        fair {
            the_last_units_go_to_one_key,
            two_calls_of_one_key_both_move_it,
            the_frontier_is_seen_with_a_place,
            two_calls_begin_a_rush,
            a_change_against_a_call,
            a_refund_against_another_keys_newcomer,
            a_call_leaves_room_for_the_next_waiter,
            the_next_waiter_leaves_against_another_keys_newcomer,
            a_stop_against_a_newcomer[true, false],
        }
        values {
            two_threads_insert_one_key,
            a_slot_is_reused_under_an_update,
            a_move_against_an_update,
        }
        keys {
            two_threads_insert_one_key[TOKEN, LEAKY, FIXED, SLIDING],
            two_keys_want_one_slot,
            an_idle_slot_is_reused_under_an_update[ROLLING, TOKEN, FIXED, SLIDING],
            a_slot_in_debt_is_reused_under_an_update,
            a_key_leaves_and_returns_under_a_read,
            a_forgotten_key_earns_no_time_twice,
            a_stale_reading_shuts_no_key_out[false, true],
            set_policy_against_an_insert[TOKEN, FIXED, SLIDING],
            set_policy_against_a_takeover,
            two_changes_against_an_insert,
            set_policy_against_an_update[TOKEN, FIXED, SLIDING],
            a_pause_against_losing_the_slot[ForgetLeast, RefuseNew, Share],
            sharing_against_getting_a_slot[TOKEN, FIXED, FIRST, ROLLING],
            losing_a_slot_against_a_call[TOKEN, FIXED],
            two_keys_charge_one_shared_word,
            an_overwritten_shared_word_earns_no_time_twice,
            set_policy_against_sharing,
            set_policy_against_leaving_a_shared_word,
            a_batch_refuses_on_no_stale_reading,
            a_ready_refusal_is_refilled_under_a_read,
            a_lost_race_follows_no_strangers_word,
            a_lost_race_refuses_on_no_strangers_word,
        }
        moves {
            a_move_against_a_decision[TOKEN, FIXED, ROLLING],
            a_move_against_a_decision_under_an_own_rule,
            a_move_against_a_look,
            a_move_against_an_insertion,
            two_threads_grow_the_table_for_one_key,
            a_move_against_a_change,
            growth_against_a_change,
            a_move_against_a_snapshot,
            a_spill_is_rewritten_under_a_search,
        }
        clocks {
            a_noted_reading_brings_its_offset,
            an_old_offset_overwrites_no_new_one,
            a_repeated_refusal_against_a_refund,
            a_repeated_refusal_against_changes,
        }
        stores {
            a_look_against_losing_the_slot,
            a_look_against_leaving_a_spill,
            counting_against_a_settlement,
            a_private_shard_is_handed_on,
            a_buffer_is_freed_under_a_read,
            a_time_brings_what_came_before_it,
        }
    }
}
