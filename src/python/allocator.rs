//! The system's allocator, asking Linux for huge pages as NumPy's does. Otherwise a fit on thousands of columns spends
//! much of its time in page faults.

use std::alloc::{GlobalAlloc, Layout, System};

#[global_allocator]
static ALLOCATOR: HugePages = HugePages;

struct HugePages;

fn advised(start: *mut u8, size: usize) -> *mut u8 {
    const LARGE: usize = 4 << 20;
    /// A multiple of every page size.
    const PAGE: usize = 1 << 16;
    if size >= LARGE && !start.is_null() {
        // SAFETY: the range lies inside the allocation, and this advice changes how it is backed, never its contents.
        unsafe {
            libc::madvise(start.map_addr(|at| at.next_multiple_of(PAGE)).cast(), size - 2 * PAGE, libc::MADV_HUGEPAGE)
        };
    }
    start
}

// SAFETY: every block is the system's own, and each call passes its caller's promises on.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.realloc(start, layout, size) }, size)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}
