//! Where a client keeps what it has downloaded.

use std::io::{Read, Seek};

/// Keeps some bytes under each name between queries. It may lose or damage them.
pub trait Cache {
    /// What was saved last. A later `save` does not change what is open.
    fn open(&self, name: &[u8; 16]) -> Option<Box<dyn Saved>>;

    /// A failure to save must not fail the query.
    fn save(&self, name: &[u8; 16], bytes: &[u8]);

    /// All that was saved last.
    fn load(&self, name: &[u8; 16]) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(name)?.read_to_end(&mut bytes).ok().map(|_| bytes)
    }
}

/// An open entry of a [`Cache`].
pub trait Saved: Read + Seek {}

impl<T: Read + Seek> Saved for T {}
