//! The plain call on a key that shares a total, while nobody waits for that total. An admission is counted.

use super::attempt::{Attempt, ShortAnswer};
use crate::{
    algorithm::{Charging, Kind, Meter, Standing, is_plenty},
    base::Units,
    engine::{StoredLimit, fair::FairTarget},
};

impl StoredLimit<'_> {
    /// Decides for a key that has a weight. While the total has plenty, that is one swap of its word.
    #[inline(always)]
    pub(crate) fn try_take_fairly<A: ShortAnswer>(&self, cost: Units) -> Option<A> {
        let target @ FairTarget { store, shares, key, .. } = self.as_fair()?;
        let latest = store.latest_time_for_a_bucket();
        let mut sight = store.see(store.cell(None))?;
        if !sight.packed.is_in_force(Kind::Token) || cost == 0 {
            return None;
        }
        let mut now = store.now();
        if shares.paused_until(key, now) > now {
            return None;
        }
        let rule = sight.packed.rule_of(Kind::Token);
        let burst = rule.limit();

        // As in `take_from_bucket`, the loser of a race may pass on its old reading, and is refused only on a new one.
        let mut is_reading_old = false;
        loop {
            let left = Meter::new(&rule, sight.word, now).available().saturating_sub(cost);
            let has_plenty = is_plenty(left, burst);
            let standing =
                if has_plenty { Standing::default() } else { shares.standing(key, burst) };
            let own_rule = rule.with_less_burst(standing.leaves_beside(cost, burst));
            match store.attempt(sight, &own_rule, now, cost, latest) {
                Attempt::Admitted(word) => {
                    if !has_plenty {
                        target.charge(cost, Charging::Passed, &rule, now, left);
                    }
                    let answer = A::new(cost, Ok(()), &rule, word, now);
                    return Some(store.counted(answer.for_one_key(|| shares.standing(key, burst))));
                }
                Attempt::Refused(_) if is_reading_old => {
                    now = store.now();
                    is_reading_old = false;
                }
                Attempt::Refused(denied) => {
                    let answer = A::new(cost, Err(denied), &rule, sight.word, now);
                    return Some(answer.for_one_key(|| standing));
                }
                Attempt::LostRace(found) => {
                    store.move_to_found(&mut sight, found)?;
                    is_reading_old = true;
                }
            }
        }
    }
}
