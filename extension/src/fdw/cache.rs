//! Downloaded filters, kept in this backend's memory.

use pgpsi_core::protocol::{Cache, MemoryCache, Saved};

thread_local! {
    static FILTERS: MemoryCache = MemoryCache::default();
}

pub struct Filters;

impl Cache for Filters {
    fn open(&self, name: &[u8; 16]) -> Option<Box<dyn Saved>> {
        FILTERS.with(|filters| filters.open(name))
    }

    fn save(&self, name: &[u8; 16], bytes: &[u8]) {
        FILTERS.with(|filters| filters.save(name, bytes));
    }

    fn names(&self) -> Vec<[u8; 16]> {
        FILTERS.with(MemoryCache::names)
    }
}
