//! The server's allocator as Rust's, so that `used_memory` counts what the module holds.

use std::alloc::{GlobalAlloc, Layout};

/// All that every build of the server promises: some put a size of eight bytes before each block.
const ALIGNED_TO: usize = 8;

struct ServerAllocator;

#[global_allocator]
static ALLOCATOR: ServerAllocator = ServerAllocator;

// SAFETY: the server's functions may be called from any thread, and abort when memory is out. A block
// with a larger alignment is cut from a larger one, whose address is kept in the word before it.
unsafe impl GlobalAlloc for ServerAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let align = layout.align();
        // SAFETY: the skipped bytes are 8 at least and `align` at most.
        unsafe {
            if align <= ALIGNED_TO {
                return api!(RedisModule_Alloc)(layout.size()).cast();
            }
            let whole = api!(RedisModule_Alloc)(layout.size() + align).cast::<u8>();
            let block = whole.add(align - whole.addr() % align);
            block.cast::<*mut u8>().sub(1).write(whole);
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` made the block for this layout.
        unsafe {
            let whole =
                if layout.align() <= ALIGNED_TO { block } else { block.cast::<*mut u8>().sub(1).read() };
            api!(RedisModule_Free)(whole.cast());
        }
    }
}
