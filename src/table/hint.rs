//! Hints to the processor and the kernel. Only speed depends on them.

#![allow(unsafe_code, reason = "neither hint has a safe form")]

/// Starts to bring `place` into the cache.
#[inline(always)]
pub(crate) fn prefetch<T: ?Sized>(place: &T) {
    let address = std::ptr::from_ref(place).cast::<u8>();
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither faults nor changes memory.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    // SAFETY: `prfm` neither faults nor changes memory, flags or the stack.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Asks for huge pages under memory that has not been touched yet. A large table otherwise misses
/// the TLB on nearly every decision.
#[cfg(all(target_os = "linux", not(miri)))]
pub(crate) fn use_huge_pages<T>(memory: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = memory.as_mut_ptr().cast::<u8>();
    let len = size_of_val(memory);
    let skipped = start.align_offset(HUGE_PAGE).min(len);
    let len = (len - skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range lies within `memory`, and this advice changes neither its contents nor
        // who may use it. A kernel without huge pages returns an error, which is of no interest.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
pub(crate) fn use_huge_pages<T>(_: &mut [T]) {}
