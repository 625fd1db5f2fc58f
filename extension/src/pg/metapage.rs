//! The only page of a psi index's own file. For a partitioned index, [`metarow`] stands in.
//!
//! It holds bytes that a build writes once, through the WAL, and some counters that are only
//! hints: they are not logged, and a rollback does not undo them.

use pgrx::pg_sys;
use zeroize::Zeroizing;

use super::{MergeHint, Relation, metarow};

/// "psi" and the version of the page's format.
const MAGIC: u32 = u32::from_be_bytes(*b"psi\x01");
const CAPACITY_BYTES: usize = 4096;

#[repr(C)]
struct Contents {
    magic: u32,
    length: u32,
    hint: MergeHint,
    bytes: [u8; CAPACITY_BYTES],
}

/// Writes the page of an index whose file is empty.
pub fn create(index: &Relation, bytes: &[u8], hint: MergeHint) {
    if index.is_partitioned() {
        return metarow::write(index.oid(), bytes, hint);
    }
    assert!(bytes.len() <= CAPACITY_BYTES && index.block_count() == 0);
    let buffer = Buffer::lock(index, pg_sys::InvalidBlockNumber, pg_sys::BUFFER_LOCK_EXCLUSIVE);
    // SAFETY: the registered page is a private copy, larger than its header and the contents,
    // that `GenericXLogFinish` logs and copies into the locked buffer.
    unsafe {
        let record = pg_sys::GenericXLogStart(index.0);
        let page = pg_sys::GenericXLogRegisterBuffer(
            record,
            buffer.0,
            pg_sys::GENERIC_XLOG_FULL_IMAGE as i32,
        );
        pg_sys::PageInit(page, pg_sys::BLCKSZ as usize, 0);
        let contents = &mut *pg_sys::PageGetContents(page).cast::<Contents>();
        (contents.magic, contents.length, contents.hint) = (MAGIC, bytes.len() as u32, hint);
        contents.bytes[..bytes.len()].copy_from_slice(bytes);
        let end = contents.bytes.as_ptr().add(bytes.len()).byte_offset_from(page);
        (*page.cast::<pg_sys::PageHeaderData>()).pd_lower = end as u16;
        pg_sys::GenericXLogFinish(record);
    }
}

/// What the build wrote; `None` before it has, or if the page is not ours.
pub fn read(index: &Relation) -> Option<Zeroizing<Vec<u8>>> {
    if index.is_partitioned() {
        return metarow::read(index.oid());
    }
    let buffer = Buffer::lock_existing(index, pg_sys::BUFFER_LOCK_SHARE)?;
    // SAFETY: the buffer is pinned and locked, and any bytes are valid contents.
    let contents = unsafe { &*buffer.contents() };
    let bytes = contents.bytes.get(..contents.length as usize)?;
    (contents.magic == MAGIC).then(|| bytes.to_vec().into())
}

pub fn read_hint(index: &Relation) -> Option<MergeHint> {
    if index.is_partitioned() {
        return metarow::read_hint(index.oid());
    }
    let buffer = Buffer::lock_existing(index, pg_sys::BUFFER_LOCK_SHARE)?;
    // SAFETY: the buffer is pinned and locked, and any bytes are valid contents.
    let contents = unsafe { &*buffer.contents() };
    (contents.magic == MAGIC).then_some(contents.hint)
}

/// Changes the hint, if the index has its page.
pub fn update_hint<T>(index: &Relation, update: impl FnOnce(&mut MergeHint) -> T) -> Option<T> {
    if index.is_partitioned() {
        return metarow::update_hint(index.oid(), update);
    }
    let buffer = Buffer::lock_existing(index, pg_sys::BUFFER_LOCK_EXCLUSIVE)?;
    // SAFETY: the buffer is pinned and locked exclusively, and any bytes are valid contents.
    unsafe {
        let contents = &mut *buffer.contents();
        let result = (contents.magic == MAGIC).then(|| update(&mut contents.hint))?;
        pg_sys::MarkBufferDirtyHint(buffer.0, true);
        Some(result)
    }
}

/// A pinned and locked buffer.
struct Buffer(pg_sys::Buffer);

impl Buffer {
    /// The invalid block number adds a block.
    fn lock(index: &Relation, block: u32, mode: u32) -> Self {
        // SAFETY: the relation is open, and only its one build extends it.
        unsafe {
            let buffer = pg_sys::ReadBuffer(index.0, block);
            pg_sys::LockBuffer(buffer, mode as i32);
            Self(buffer)
        }
    }

    fn lock_existing(index: &Relation, mode: u32) -> Option<Self> {
        (index.block_count() > 0).then(|| Self::lock(index, 0, mode))
    }

    fn contents(&self) -> *mut Contents {
        // SAFETY: the buffer is pinned.
        unsafe { pg_sys::PageGetContents(pg_sys::BufferGetPage(self.0)).cast() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: pinned and locked by `lock`, and released once.
            unsafe { pg_sys::UnlockReleaseBuffer(self.0) }
        }
    }
}
