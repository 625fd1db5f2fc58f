//! Downloaded filters, kept in this backend's memory.

use std::cell::RefCell;
use std::collections::VecDeque;

use pgpsi::protocol::Cache;

const MAX_BYTES: usize = 128 << 20;

thread_local! {
    /// By the identity of their indexes, the one saved last at the front.
    static FILTERS: RefCell<VecDeque<([u8; 16], Vec<u8>)>> = const { RefCell::new(VecDeque::new()) };
}

pub struct Filters;

impl Cache for Filters {
    fn load(&self, identity: &[u8; 16]) -> Option<Vec<u8>> {
        FILTERS.with_borrow(|filters| {
            filters.iter().find(|(index, _)| index == identity).map(|(_, bytes)| bytes.clone())
        })
    }

    fn save(&self, identity: &[u8; 16], bytes: &[u8]) {
        FILTERS.with_borrow_mut(|filters| {
            filters.retain(|(index, _)| index != identity);
            if bytes.len() > MAX_BYTES {
                return;
            }
            let mut total = bytes.len();
            filters.retain(|(_, older)| {
                total += older.len();
                total <= MAX_BYTES
            });
            filters.push_front((*identity, bytes.into()));
        });
    }
}
