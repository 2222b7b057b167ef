//! Whether a limit is enforced.

use std::sync::{
    Arc,
    atomic::{AtomicU8, Ordering::Relaxed},
};

/// What a layer does with its limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// It refuses or holds what is over the limit.
    #[default]
    Enforce,
    /// It decides and counts, and clients notice nothing: it refuses and holds no request, and sets no header.
    DryRun,
    /// Every request is exempt.
    Off,
}

/// A mode that all clones share. Relaxed, and not loom's: it publishes nothing.
#[derive(Clone)]
pub(super) struct SharedMode(Arc<AtomicU8>);

impl SharedMode {
    pub(super) fn new(mode: Mode) -> Self {
        Self(Arc::new(AtomicU8::new(mode as u8)))
    }

    #[inline]
    pub(super) fn get(&self) -> Mode {
        match self.0.load(Relaxed) {
            code if code == Mode::Enforce as u8 => Mode::Enforce,
            code if code == Mode::DryRun as u8 => Mode::DryRun,
            _ => Mode::Off,
        }
    }

    pub(super) fn set(&self, mode: Mode) {
        self.0.store(mode as u8, Relaxed);
    }
}
