//! One text replacement in the copy of the source.

use std::{fs, io, path::Path};

pub struct Patch {
    /// The name that switches it on. A fault may have several patches.
    pub fault: &'static str,
    /// Relative to `src`.
    pub file: &'static str,
    /// Must occur exactly once.
    pub old: &'static str,
    /// In this text, `OLD` stands for the text above and `BROKEN` for whether the fault is on.
    pub new: &'static str,
}

impl Patch {
    /// Returns what is wrong with the patch, if it no longer fits the source.
    pub fn apply(&self, source: &Path) -> io::Result<Option<String>> {
        let Self { fault, file, old, new } = self;
        let text = fs::read_to_string(source.join(file)).unwrap_or_default();
        let found = text.matches(old).count();
        if found != 1 {
            return Ok(Some(format!(
                "the patch needs {old:?} once in src/{file}, and found it {found} times: update it \
                 in loom-tests/build/faults.rs"
            )));
        }
        let is_on = format!("loom_tests::fault::is_on({fault:?})");
        let new = new.replace("BROKEN", &is_on).replace("OLD", old);
        fs::write(source.join(file), text.replace(old, &new)).map(|()| None)
    }
}
