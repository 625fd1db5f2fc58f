//! Where a client keeps what it has downloaded.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{Cursor, Read, Seek};
use std::rc::Rc;

/// Keeps some bytes under each name between queries. It may lose or damage them.
pub trait Cache {
    /// What was saved last. A later `save` does not change what is open.
    fn open(&self, name: &[u8; 16]) -> Option<Box<dyn Saved>>;

    /// A failure to save must not fail the query.
    fn save(&self, name: &[u8; 16], bytes: &[u8]);

    /// The names under which something is saved.
    fn names(&self) -> Vec<[u8; 16]>;

    /// All that was saved last.
    fn load(&self, name: &[u8; 16]) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(name)?.read_to_end(&mut bytes).ok().map(|_| bytes)
    }
}

/// An open entry of a [`Cache`].
pub trait Saved: Read + Seek {}

impl<T: Read + Seek> Saved for T {}

/// A cache in memory, which drops its oldest entries to stay within a size.
#[derive(Default)]
pub struct MemoryCache {
    /// The one saved last is at the front.
    entries: RefCell<VecDeque<Entry>>,
}

type Entry = ([u8; 16], Rc<[u8]>);

impl MemoryCache {
    pub const MOST_BYTES: usize = 128 << 20;

    /// Each name and its bytes, longest first.
    pub fn entries(&self) -> Vec<([u8; 16], Vec<u8>)> {
        let entries = self.entries.borrow();
        let mut entries: Vec<_> =
            entries.iter().map(|(name, bytes)| (*name, bytes.to_vec())).collect();
        entries.sort_by_key(|(_, bytes)| std::cmp::Reverse(bytes.len()));
        entries
    }
}

impl Cache for MemoryCache {
    fn open(&self, name: &[u8; 16]) -> Option<Box<dyn Saved>> {
        let entries = self.entries.borrow();
        let (_, bytes) = entries.iter().find(|(own, _)| own == name)?;
        Some(Box::new(Cursor::new(bytes.clone())))
    }

    fn save(&self, name: &[u8; 16], bytes: &[u8]) {
        let (mut entries, mut total) = (self.entries.borrow_mut(), bytes.len());
        entries.retain(|(own, _)| own != name);
        if total > Self::MOST_BYTES {
            return;
        }
        entries.retain(|(_, older)| {
            total += older.len();
            total <= Self::MOST_BYTES
        });
        entries.push_front((*name, bytes.into()));
    }

    fn names(&self) -> Vec<[u8; 16]> {
        self.entries.borrow().iter().map(|(name, _)| *name).collect()
    }
}
