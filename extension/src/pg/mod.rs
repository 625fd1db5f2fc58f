//! Thin wrappers over PostgreSQL's C interface: the only home of `unsafe` in this crate.
//!
//! It calls the rest of the crate only through traits.
//!
//! Three things hold throughout, and the `SAFETY` comments take them as read:
//!
//! - Everything runs on the backend's main thread, inside a transaction, below [`call::enter`].
//! - Any call may unwind. Destructors then leave locks, pins and settings to the abort.
//! - What PostgreSQL allocates lives until the current memory context is reset. A [`Value`] is
//!   therefore never kept past the SQL call, the row of a scan, or the look-up of a foreign scan
//!   that produced it.

#![allow(unsafe_code)]

pub mod access_method;
pub mod attempt;
pub mod call;
mod capture;
pub mod catalog;
pub mod dimension;
pub mod encoding;
pub mod executor;
mod expr;
pub mod foreign;
pub mod gate;
pub mod hooks;
pub mod inheritance;
pub mod lock_table;
pub mod memory;
mod merge_hint;
pub mod metapage;
pub mod metarow;
pub mod operator;
pub mod order;
pub mod planner;
pub mod projection;
pub mod queueing;
pub mod reach;
pub mod relation;
pub mod roles;
pub mod session;
pub mod settings;
pub mod snapshot;
pub mod statement;
pub mod table;
pub mod temp_file;
pub mod text_form;
pub mod time;
pub mod timer;
pub mod trigger;
pub mod types;
pub mod value;
mod versions;
pub mod worker;

use std::collections::BTreeSet;
use std::ffi::c_void;

use pgrx::pg_sys;
pub use pgrx::pg_sys::Oid;

pub use call::Call;
pub use merge_hint::MergeHint;
pub use relation::{Lock, Relation};
pub use snapshot::Snapshot;
pub use types::{Class, Type};
pub use value::Value;

/// The cells of a `List`, which may be NIL.
///
/// # Safety
/// The list must outlive the slice, unchanged.
unsafe fn cells<'a>(list: *const pg_sys::List) -> &'a [pg_sys::ListCell] {
    // SAFETY: a list that is not NIL has `length` initialised elements.
    unsafe {
        list.as_ref().map_or(&[], |l| std::slice::from_raw_parts(l.elements, l.length as usize))
    }
}

/// The items of a `List` of pointers.
///
/// # Safety
/// The list must be NIL or hold pointers to `T`.
unsafe fn pointers<T>(list: *const pg_sys::List) -> Vec<*mut T> {
    // SAFETY: the caller vouches for the cells.
    unsafe { cells(list).iter().map(|cell| cell.ptr_value.cast()).collect() }
}

/// A new `List` of pointers.
fn list_of<T>(items: impl IntoIterator<Item = *mut T>) -> *mut pg_sys::List {
    // SAFETY: the list is NIL or of pointers, which are only stored.
    let append = |list, item: *mut T| unsafe { pg_sys::lappend(list, item.cast()) };
    items.into_iter().fold(std::ptr::null_mut(), append)
}

/// Moves a plain structure into the current memory context.
fn allocate<T: Copy>(value: T) -> *mut T {
    // SAFETY: the memory is of the right size, and aligned for any of PostgreSQL's types.
    unsafe {
        let place = pg_sys::palloc(size_of::<T>()).cast::<T>();
        place.write(value);
        place
    }
}

/// Runs `body` with another memory context as the current one.
///
/// # Safety
/// The context must be alive until `body` returns.
unsafe fn in_context<T>(context: pg_sys::MemoryContext, body: impl FnOnce() -> T) -> T {
    // SAFETY: the caller vouches for the context; after an error the abort picks its own.
    unsafe {
        let outer = pg_sys::MemoryContextSwitchTo(context);
        let result = body();
        pg_sys::MemoryContextSwitchTo(outer);
        result
    }
}

/// Hands `value` to a memory context, which drops it when it is reset or deleted.
///
/// # Safety
/// The context must be alive.
unsafe fn give_to_context<T: 'static>(context: pg_sys::MemoryContext, value: T) -> *mut c_void {
    pgrx::PgMemoryContexts::For(context).leak_and_drop_on_delete(value).cast()
}

/// A memory context for the work on one row or block, so that long loops stay flat.
pub struct Arena(pg_sys::MemoryContext);

impl Arena {
    pub fn new() -> Self {
        // SAFETY: the name is static, and the parent outlives the arena or deletes it on abort.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(
                pg_sys::CurrentMemoryContext,
                c"pg_psi row".as_ptr(),
                pg_sys::ALLOCSET_DEFAULT_MINSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
            )
        })
    }

    /// Frees whatever `body` allocates.
    pub fn scope<T>(&self, body: impl FnOnce() -> T) -> T {
        // SAFETY: the arena owns its context, which is not current when it is reset.
        unsafe {
            let result = in_context(self.0, body);
            pg_sys::MemoryContextReset(self.0);
            result
        }
    }

    /// Frees whatever `body` allocates but the variable-length value that it returns.
    pub fn keep(
        &self,
        body: impl FnOnce() -> pgpsi_core::Result<Value>,
    ) -> pgpsi_core::Result<Value> {
        // SAFETY: as in `scope`; the value is copied out before the reset.
        unsafe {
            let value = in_context(self.0, body).map(Value::copy);
            pg_sys::MemoryContextReset(self.0);
            value
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the arena owns its context, and no scope is running.
            unsafe { pg_sys::MemoryContextDelete(self.0) }
        }
    }
}

/// # Safety
/// The set must be null or valid.
unsafe fn members(set: *const pg_sys::Bitmapset) -> BTreeSet<i32> {
    // SAFETY: the caller vouches for the set.
    let after = |member| Some(unsafe { pg_sys::bms_next_member(set, member) }).filter(|m| *m >= 0);
    std::iter::successors(after(-1), |member| after(*member)).collect()
}

/// A table of callbacks, which holds only pointers to what is static.
pub struct Methods<T>(pub T);

// SAFETY: nothing writes to a table, or through its pointers.
unsafe impl<T> Sync for Methods<T> {}
