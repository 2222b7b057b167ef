//! The deliberate faults. `tests/broken.rs` says which model catches each.

use crate::patch::Patch;

const SEQLOCK: &str = "store/rules.rs";
const ENGINE: &str = "store/engine.rs";
const GLOBAL: &str = "sharded/global.rs";
const SHARDS: &str = "sharded/store.rs";
const SLOT: &str = "keyed/slot.rs";
const TABLE: &str = "keyed/table.rs";

const fn patch(
    variant: &'static str,
    file: &'static str,
    old: &'static str,
    new: &'static str,
) -> Patch {
    Patch { variant, file, old, new }
}

pub fn all() -> impl Iterator<Item = &'static Patch> {
    [WORD, RULES, LEASES, KEYS, ORDERINGS].into_iter().flatten()
}

const WORD: &[Patch] = &[
    patch(
        "load_then_store",
        ENGINE,
        "atomic.compare_exchange(old.0, new.0,",
        "if BROKEN {
            let is_same = atomic.load(Acquire) == old.0;
            if is_same { atomic.store(new.0, sync::Ordering::Release) }
            return is_same;
        }
        OLD",
    ),
    patch(
        "refuse_on_an_early_reading",
        ENGINE,
        "Some((Effect::Read, _)) => {}",
        "Some((Effect::Read, answer)) => if BROKEN { return Ok(answer) },",
    ),
    patch("give_less_on_an_early_reading", ENGINE, "step.is_best(&answer)", "BROKEN || OLD"),
    patch(
        "announce_after_the_swap",
        ENGINE,
        "self.announce(&state);",
        "if BROKEN {
            let won = swap(cell.atomic(), stored, mask.store(word));
            OLD
            return won.then_some((Effect::Wrote, answer));
        }
        OLD",
    ),
    patch(
        "cancel_from_mid_queue",
        "algorithm/request.rs",
        "ticket.after == self.word",
        "(BROKEN || OLD)",
    ),
    patch(
        "undo_by_refund",
        "combined.rs",
        "Credit::Undo(ticket)",
        "if BROKEN { Credit::Refund(claim.cost) } else { OLD }",
    ),
];

const RULES: &[Patch] = &[
    patch(
        "wait_for_a_change",
        SEQLOCK,
        "let slot = &self.slots[slot];",
        "if BROKEN && version.0 % 2 == 1 { return None }
        OLD",
    ),
    patch(
        "no_mask",
        SEQLOCK,
        "round(round(generation + 1))",
        "round(round(if BROKEN { 1 } else { generation + 1 }))",
    ),
    patch(
        "no_second_look_at_the_version",
        SEQLOCK,
        "Version(self.version.load(Relaxed)) == version",
        "BROKEN || OLD",
    ),
];

const LEASES: &[Patch] = &[
    patch(
        "load_the_holds_before_the_word",
        GLOBAL,
        "let (stored, _) = Cell::load(&&self.word)?;",
        "if BROKEN {
            let held = self.held();
            OLD
            return Ok((stored, held));
        }
        OLD",
    ),
    patch(
        "raise_after_the_grant",
        SHARDS,
        "self.global.raise(size)",
        "BROKEN || OLD",
    ),
    patch(
        "raise_after_the_grant",
        SHARDS,
        "if !(taken && shard.fill(hold)) {",
        "if BROKEN && old.granted() == 0 { assert!(self.global.raise(size)) }
        OLD",
    ),
    patch(
        "read_the_clock_before_the_claim",
        SHARDS,
        "if let Some(lease) = shard.recall() {",
        "let early = BROKEN.then(|| self.engine.now());
        OLD
            if let Some(now) = early {
                let charge = debit_step(lease.spent());
                self.apply(KeyHash::NONE, move |state: &State| charge.run(&State { now, ..*state }));
                self.lower(shard, lease.granted());
                continue;
            }",
    ),
    patch(
        "lower_before_the_charge",
        SHARDS,
        "self.apply(KeyHash::NONE, debit_step(lease.spent()));",
        "if BROKEN {
            self.global.lower(lease.granted());
            OLD
            shard.release();
            continue;
        }
        OLD",
    ),
    patch("fill_a_recalled_shard", "sharded/shard.rs", "word & RECALLED == 0", "BROKEN || OLD"),
    patch(
        "refund_under_the_same_mask",
        SHARDS,
        "editor.remask()",
        "if BROKEN { return self.apply(key, credit_step(credit)) }
        OLD",
    ),
    patch("grant_during_a_change", SHARDS, "self.global.withdraw_offer();", "if !BROKEN { OLD }"),
    patch("change_without_waiting", SHARDS, "self.global.held() > 0", "!BROKEN && OLD"),
];

const KEYS: &[Patch] = &[
    patch("no_salt", SLOT, "self.owner.0\n", "if BROKEN { 0 } else { OLD }\n"),
    patch("no_salt", TABLE, "mask.salted(key.0)", "if BROKEN { mask } else { OLD }"),
    patch("no_second_look_at_the_word", SLOT, "self.slot.word() == word", "BROKEN || OLD"),
    patch("no_insert_lock", TABLE, "self.stripe(key).lock()", "(!BROKEN).then(|| OLD)"),
    patch("no_wait_for_inserts", TABLE, "drop(stripe.lock());", "if !BROKEN { OLD }"),
    patch(
        "no_time_of_forgetting",
        TABLE,
        "self.stripe(owner).forgotten_at.fetch_max(state.now.0, Relaxed);",
        "if !BROKEN { OLD }",
    ),
    patch(
        "shut_out_on_an_early_reading",
        TABLE,
        "match self.engine.ledger(resident).ok()",
        "match if BROKEN { self.judge(resident, fresh, mask) } else { self.engine.ledger(resident).ok() }",
    ),
];

const ORDERINGS: &[Patch] = &[
    patch(
        "relaxed_swap",
        ENGINE,
        "new.0, AcqRel,",
        "new.0, if BROKEN { Relaxed } else { AcqRel },",
    ),
    patch(
        "relaxed_load_of_the_version",
        SEQLOCK,
        "self.version.load(Acquire)",
        "self.version.load(if BROKEN { Relaxed } else { Acquire })",
    ),
    patch("no_fence_after_reading_a_rule", SEQLOCK, "fence(Acquire);", "if !BROKEN { OLD }"),
    patch("no_fence_before_writing_a_rule", SEQLOCK, "fence(Release);", "if !BROKEN { OLD }"),
    patch(
        "relaxed_claim",
        "sharded/shard.rs",
        "fetch_or(flags, AcqRel)",
        "fetch_or(flags, if BROKEN { Relaxed } else { AcqRel })",
    ),
    patch(
        "relaxed_settle_of_a_slot",
        SLOT,
        "self.word.store(word.0, Release)",
        "self.word.store(word.0, if BROKEN { Relaxed } else { Release })",
    ),
];
