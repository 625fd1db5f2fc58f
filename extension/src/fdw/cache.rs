//! Downloaded filters, kept in this backend's memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Cursor;
use std::rc::Rc;

use pgpsi::protocol::{Cache, Saved};

const MAX_BYTES: usize = 128 << 20;

type Entry = ([u8; 16], Rc<[u8]>);

thread_local! {
    /// By the identity of their indexes, the one saved last at the front.
    static FILTERS: RefCell<VecDeque<Entry>> = const { RefCell::new(VecDeque::new()) };
}

pub struct Filters;

impl Cache for Filters {
    fn open(&self, identity: &[u8; 16]) -> Option<Box<dyn Saved>> {
        let bytes = FILTERS.with_borrow(|filters| {
            filters.iter().find(|(index, _)| index == identity).map(|(_, bytes)| bytes.clone())
        });
        Some(Box::new(Cursor::new(bytes?)))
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
