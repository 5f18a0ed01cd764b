//! The system's allocator, with two changes for Linux. Large allocations ask for huge pages, as NumPy's do: otherwise a
//! fit on thousands of columns spends much of its time in page faults. And aligned ones avoid glibc's `memalign`, which
//! would be a fifth of a small fit.

use std::alloc::{GlobalAlloc, Layout, System};

#[global_allocator]
static ALLOCATOR: Tuned = Tuned;

struct Tuned;

/// What `malloc` aligns to.
const PLAIN: usize = 16;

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

/// A plain layout with room to align a block inside it, if `layout` needs that and one byte can say how far in it lies.
fn roomy(layout: Layout) -> Option<Layout> {
    let needs_room = (PLAIN + 1..=128).contains(&layout.align());
    needs_room.then(|| Layout::from_size_align(layout.size() + layout.align(), PLAIN).ok()).flatten()
}

/// Allocates `layout` through `allocate`, which is one of the system's two ways.
fn placed(layout: Layout, allocate: impl Fn(Layout) -> *mut u8) -> *mut u8 {
    let Some(roomy) = roomy(layout) else { return advised(allocate(layout), layout.size()) };
    let start = advised(allocate(roomy), roomy.size());
    if start.is_null() {
        return start;
    }
    let offset = layout.align() - start.addr() % layout.align();
    // SAFETY: `offset` is from 1 to the alignment, which is the spare room, so the block and the byte before it fit.
    unsafe {
        start.add(offset - 1).write(offset as u8);
        start.add(offset)
    }
}

// SAFETY: a block is the system's own, or lies aligned inside one. Its layout decides which, so `dealloc` knows too.
unsafe impl GlobalAlloc for Tuned {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's size is not zero, and a roomy one is larger.
        placed(layout, |layout| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        placed(layout, |layout| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that `start` has `layout`, and that `size` is valid at its alignment.
        unsafe {
            if layout.align() <= PLAIN {
                return advised(System.realloc(start, layout, size), size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(start, size.min(layout.size()));
                self.dealloc(start, layout);
            }
            moved
        }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: this undoes `placed`, which wrote the offset in the byte before the block.
        unsafe {
            match roomy(layout) {
                Some(roomy) => System.dealloc(start.sub(start.sub(1).read().into()), roomy),
                None => System.dealloc(start, layout),
            }
        }
    }
}
