//! Downloaded filters, kept in this backend's memory.

use std::cell::RefCell;
use std::collections::VecDeque;

use pgpsi::protocol::Cache;

use crate::pg::Oid;

const MAX_BYTES: usize = 128 << 20;

thread_local! {
    /// The one saved last is at the front.
    static FILTERS: RefCell<VecDeque<Filter>> = const { RefCell::new(VecDeque::new()) };
}

struct Filter {
    /// A server chooses its indexes' identities, so it gets to name only its own filters.
    mapping: Oid,
    identity: [u8; 16],
    bytes: Vec<u8>,
}

/// The filters that came through one user mapping.
pub struct Filters(pub Oid);

impl Filters {
    fn position(&self, filters: &VecDeque<Filter>, identity: &[u8; 16]) -> Option<usize> {
        filters.iter().position(|filter| filter.mapping == self.0 && filter.identity == *identity)
    }
}

impl Cache for Filters {
    fn load(&self, identity: &[u8; 16]) -> Option<Vec<u8>> {
        FILTERS
            .with_borrow(|filters| Some(filters[self.position(filters, identity)?].bytes.clone()))
    }

    fn save(&self, identity: &[u8; 16], bytes: &[u8]) {
        FILTERS.with_borrow_mut(|filters| {
            if let Some(old) = self.position(filters, identity) {
                filters.remove(old);
            }
            if bytes.len() > MAX_BYTES {
                return;
            }
            let mut total = bytes.len();
            filters.retain(|filter| {
                total += filter.bytes.len();
                total <= MAX_BYTES
            });
            filters.push_front(Filter {
                mapping: self.0,
                identity: *identity,
                bytes: bytes.into(),
            });
        });
    }
}
