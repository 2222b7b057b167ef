//! The frontier of a fair limiter, in atomics.

use crate::{
    algorithm::{Distance, Frontier, Point, Rule},
    base::{
        Nanos,
        sync::{AtomicU64, Ordering::Relaxed},
    },
};

/// The frontier, and where it was a while ago. For that, its point is noted twice in each
/// [memory](Frontier::memory), and the older of the last two notes counts.
#[derive(Default)]
pub(super) struct FrontierCell {
    /// It only moves forward. Relaxed: it is moved before a key's place is swapped, and loaded after that place
    /// is, so the place's ordering carries it. With an older frontier, a key would seem too far ahead, and so rested.
    at: AtomicU64,
    /// These four are Relaxed. They publish nothing, and an old value only changes an allowance for one call.
    older_note: AtomicU64,
    newer_note: AtomicU64,
    next_note_at: AtomicU64,
    /// The length of its last long step, less how far it has gone since.
    long_step: AtomicU64,
}

impl FrontierCell {
    #[inline(always)]
    pub(super) fn load(&self) -> Frontier {
        let (at, earlier) = (self.at.load(Relaxed), self.older_note.load(Relaxed));
        Frontier::new(Point(at), Point(earlier), self.long_step.load(Relaxed))
    }

    /// Moves the frontier to `point`, unless it is that far already.
    #[inline]
    pub(super) fn move_to(&self, point: Point) {
        // `fetch_max` would not know that the line wraps.
        let moved =
            self.at.fetch_update(Relaxed, Relaxed, |at| (point > Point(at)).then_some(point.0));
        if let Ok(from) = moved {
            self.note_step(point.after(Point(from)));
        }
    }

    pub(super) fn move_by(&self, step: Distance) {
        self.at.fetch_add(step, Relaxed);
        self.note_step(step);
    }

    fn note_step(&self, step: Distance) {
        let rest_of_the_last = self.long_step.load(Relaxed).saturating_sub(step);
        self.long_step.store(step.max(rest_of_the_last), Relaxed);
    }

    /// Notes the frontier's point if it is time to. Only admissions call it, so a refusal stays true until the next.
    /// `had_plenty` says whether the total had that before this call.
    #[inline(always)]
    pub(super) fn note_if_due(&self, rule: &Rule, now: Nanos, had_plenty: bool) {
        let due = Nanos(self.next_note_at.load(Relaxed));
        if now >= due {
            self.note(due, now, Frontier::memory(rule), had_plenty);
        }
    }

    /// Makes the note that is `due`, unless another thread has.
    #[cold]
    fn note(&self, due: Nanos, now: Nanos, memory: Nanos, had_plenty: bool) {
        let next = now.plus(Nanos(memory.0 / 2));
        if self.next_note_at.compare_exchange(due.0, next.0, Relaxed, Relaxed).is_err() {
            return;
        }
        if had_plenty && now.since(due) > memory {
            // A new rush begins, long after the last. Who was busy then no longer matters.
            self.at.fetch_add(Frontier::FRESH_START, Relaxed);
            self.long_step.store(0, Relaxed);
            self.newer_note.store(self.at.load(Relaxed), Relaxed);
        }
        let newer = self.newer_note.swap(self.at.load(Relaxed), Relaxed);
        self.older_note.store(newer, Relaxed);
    }

    /// Brings the next note forward, if it is further off than the `rule` that has just come into force allows.
    pub(super) fn follow(&self, rule: &Rule, now: Nanos) {
        self.next_note_at.fetch_min(now.plus(Frontier::memory(rule)).0, Relaxed);
    }
}
