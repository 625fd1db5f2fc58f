//! When freed memory goes back to the system. The C library's allocator would give it back in
//! the middle of a query, and yet keep hundreds of megabytes after one for the whole session.

use std::cell::Cell;

/// Less is left for the next query, which is faster for not having to fault it in again.
const MOST_KEPT_KB: u64 = 128 << 10;

thread_local! {
    static HAS_WORKED: Cell<bool> = const { Cell::new(false) };
    /// The backend's size when it last held nothing to give back.
    static FLOOR_KB: Cell<u64> = const { Cell::new(0) };
}

/// Notes that this transaction runs a build, a merge or a query.
pub fn note_work() {
    if !HAS_WORKED.replace(true) {
        // glibc trims its heap at twice the largest block that it has unmapped. Without this
        // one, which is never touched, a query would fault the same memory in again and again.
        drop(std::hint::black_box(Vec::<u8>::with_capacity(16 << 20)));
    }
}

/// Call it when a transaction has ended. One that failed or was cancelled leaves nothing.
pub fn release(has_failed: bool) {
    if !HAS_WORKED.take() {
        return;
    }
    let mut size = private_kb().unwrap_or(0);
    if has_failed || size > FLOOR_KB.get() + MOST_KEPT_KB {
        trim();
        size = private_kb().unwrap_or(0);
        FLOOR_KB.set(size);
    }
    FLOOR_KB.set(size.min(FLOOR_KB.get()));
}

fn private_kb() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()
}

fn trim() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
