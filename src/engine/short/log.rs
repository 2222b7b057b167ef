//! The plain call on a rolling window that goes by its store's rule.

use crate::{
    algorithm::{Kind, Log},
    base::{Units, Verdict},
    engine::{DynStore, word::Cell},
};

impl DynStore<'_> {
    /// Tries once on the log in `cell`, if its record has nothing else. An admission is counted.
    #[inline(never)]
    pub(super) fn take_from_log(&self, cell: Cell<'_>, cost: Units) -> Option<Verdict> {
        let records = &self.rare.get()?.records;
        let stored = cell.load()?;
        let mut log = Log::EMPTY;
        if cost == 0 || !records.read_only_log(stored.handle()?, &mut log) {
            return None;
        }
        let (packed, _) = self.rule.read();
        if !packed.is_in_force(Kind::Rolling) || !cell.is_still(stored) {
            return None;
        }
        let now = self.now();
        let rule = self.rule_of(packed, Kind::Rolling, now);
        if let Err(denied) = log.take(&rule, now, cost) {
            return Some(Err(denied));
        }
        self.note_latest_time(&rule, now);
        let shard = self.own_shard();
        let new = records.write_only_log(&log, &rule, now, shard)?.into();
        let swapped = records.swap(stored, new, shard, |new| cell.swap(stored, new));
        if swapped.has_won() { Some(self.counted(Ok(()))) } else { None }
    }
}
