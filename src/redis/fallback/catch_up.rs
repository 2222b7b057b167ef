//! Brings a key in the fallback's table up to what Redis last said of it.

use crate::{
    algorithm::{Kind, Op, State, Use},
    base::{Nanos, Owed},
    engine::StoredLimit,
    redis::entries::LastHeard,
    wait,
};

/// Makes `limit` use at least the share of it that was `heard`, less what has been earned since. A pause
/// carries over too.
pub(super) fn catch_up(limit: StoredLimit<'_>, heard: LastHeard, now: Nanos) {
    let state = &mut limit.look();
    // A pause hides the use, unless the use outlasts it.
    let idle_in = heard.idle_at.since(now.max(heard.paused_until));
    if idle_in > Nanos::ZERO && !state.is_overridden() {
        add_use(state, heard.share, idle_in);
        let _ = limit.run(&Op::Restore(state), &mut State::blank());
    }
    wait::pause(limit, heard.paused_until.since(now));
}

/// Adds the use of a key that has used `share` of its limit, and will be idle after `idle_in`.
fn add_use(state: &mut State, share: u128, idle_in: Nanos) {
    let rule = state.rule;
    let amount_of = |share: u128| Owed(share * u128::from(rule.limit()));
    match rule.kind() {
        Kind::Token | Kind::Leaky | Kind::Sliding => {
            // Under these, use fades evenly, so the time that is left bounds the share that is left.
            let share_left = Owed::whole(idle_in.0).0 / u128::from(rule.window().0.max(idle_in.0));
            state.adopt(amount_of(share.min(share_left)).minus(state.used()));
        }
        Kind::Fixed | Kind::Wall | Kind::Count | Kind::Override => {
            state.adopt(amount_of(share).minus(state.used()));
        }
        Kind::First | Kind::Rolling => {
            let all = Use { units: amount_of(share).rounded_up(), ends_in: idle_in };
            state.recall(&[all], None, Nanos::ZERO);
        }
    }
}
