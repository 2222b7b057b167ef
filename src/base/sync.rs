//! The only import of atomics and locks. `loom-tests` swaps this module for its own.

pub(crate) use std::{
    sync::{
        Mutex, MutexGuard, OnceLock,
        atomic::{AtomicU64, Ordering, fence},
    },
    thread::yield_now,
};

/// Allocates `len` atomics that hold zero, if there is memory for them.
///
/// The system gives a large block its pages only as they are used. Writing the zeros would stall a
/// table that grows to a million keys for over 10 ms.
#[allow(unsafe_code, reason = "zeroed memory that may fail has no safe form")]
pub(crate) fn zeroed(len: usize) -> Option<Box<[AtomicU64]>> {
    let layout = std::alloc::Layout::array::<AtomicU64>(len).ok().filter(|it| it.size() > 0)?;
    // SAFETY: the size is not zero.
    let start = unsafe { std::alloc::alloc_zeroed(layout) }.cast::<AtomicU64>();
    if start.is_null() {
        return None;
    }
    // SAFETY: the global allocator gave it with the layout of this slice, nothing else points to it,
    // and zero bytes are an `AtomicU64`.
    Some(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(start, len)) })
}
