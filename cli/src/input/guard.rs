//! Holds the libraries that read workbooks and Parquet to limits on memory and on the stack,
//! and to errors.
//!
//! They allocate what a file tells them to, in more places than could each be checked, and
//! they panic at some damage. So the allocator counts what a thread holds while it is in one.
//! They also recurse as deeply as a file nests, and allocate at each level. So the allocator looks
//! at the stack too, long before that could overflow.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use pgpsi_core::Result;

use super::Name;
use super::limits::Limit;
use crate::interrupt;

/// Many times what a file within [`Limit::Nesting`] needs, and an eighth of the usual stack.
const STACK_BYTES: usize = 1 << 20;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
    /// Bytes allocated under guard, less those freed under it.
    static HELD: Cell<isize> = const { Cell::new(0) };
    /// Where the stack stood when the guard began.
    static STACK_START: Cell<usize> = const { Cell::new(0) };
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

/// Runs a library's reader. If that passes the limit, the command fails then and there, since an
/// allocator can neither return an error nor unwind.
pub(super) fn guarded<T>(name: &Name, read: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        // What a library says in a panic may quote the file.
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| _ = (!IS_GUARDED.get()).then(|| usual(panic))));
    });
    STACK_START.set(stack_position());
    IS_GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_GUARDED.set(false);
    outcome.unwrap_or_else(|_| Err(name.unreadable("it is damaged")))
}

/// Inside [`guarded`], runs what the command itself does with a row.
pub(super) fn unguarded<T>(work: impl FnOnce() -> T) -> T {
    IS_GUARDED.set(false);
    let outcome = work();
    IS_GUARDED.set(true);
    outcome
}

#[inline]
fn count(bytes: isize) {
    if IS_GUARDED.get() {
        HELD.set(HELD.get().saturating_add(bytes));
        if HELD.get() > Limit::Memory.most() as isize {
            refuse(Limit::Memory);
        }
        if stack_position().abs_diff(STACK_START.get()) > STACK_BYTES {
            refuse(Limit::Nesting);
        }
    }
}

#[inline]
fn stack_position() -> usize {
    let local = 0u8;
    (&raw const local).addr()
}

#[cold]
fn refuse(limit: Limit) -> ! {
    IS_GUARDED.set(false);
    interrupt::fail(&limit.passed("the file"))
}

// SAFETY: every call goes to the system's allocator as it came, and counting does not unwind.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller has promised the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller has promised the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller has promised the same.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller has promised the same.
        unsafe { System.dealloc(block, layout) }
    }
}
