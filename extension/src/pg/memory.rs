//! When freed memory goes back to the system. The C library's allocator would give it back in
//! the middle of a query, and yet keep hundreds of megabytes after one for the whole session.

use std::cell::Cell;

thread_local! {
    static HAS_WORKED: Cell<bool> = const { Cell::new(false) };
}

/// Notes that this transaction runs a build, a merge or a query.
pub fn note_work() {
    if !HAS_WORKED.replace(true) {
        // glibc trims its heap at twice the largest block that it has unmapped. Without this
        // one, which is never touched, a query would fault the same memory in again and again.
        drop(std::hint::black_box(Vec::<u8>::with_capacity(16 << 20)));
    }
}

/// Call it when a transaction has ended.
pub fn release() {
    #[cfg(target_env = "gnu")]
    if HAS_WORKED.take() {
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
