//! Payloads that are too wide to pad every key to, in `bins` and `pepsi`.
//!
//! The server must not learn which are wanted, so the client downloads them all and picks out
//! its own. The records are those of the stored long table, and a later one overrules an earlier.

use std::cell::RefCell;
use std::collections::HashMap;

use super::kept::{Keeper, Kept};
use super::role::ClientSide;
use super::stream::{Stream, Unsent};
use crate::crypto::hash::word;
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::host::Host;
use crate::query::Task;
use crate::store::bins::long::{self, Locator, locator};
use crate::store::entry::Entry;
use crate::store::payload::{self, Width};
use crate::store::{IndexView, Source, StoredIndex};

/// Messages sent before their replies are read.
const WINDOW: usize = 32;

/// The long payloads of the client's own keys.
#[derive(Default)]
pub(crate) struct OwnPayloads {
    own: HashMap<Locator, Option<Kept>>,
    keeper: RefCell<Keeper>,
}

impl OwnPayloads {
    /// Fetches so many replies, whatever the client's keys are.
    pub fn download(client: &mut ClientSide, tags: &[Tag], replies: usize) -> Result<Self> {
        let columns = client.task.columns().filter(|_| replies > 0);
        let locators = columns.flat_map(|column| tags.iter().map(move |tag| locator(tag, column)));
        let mut own: HashMap<_, _> = locators.map(|locator| (locator, None)).collect();
        let (mut keeper, host) = (Keeper::default(), client.host);
        client.link.fetch_all(&[], replies, WINDOW, host, |_, reply| {
            while !reply.is_empty() {
                let (locator, sealed) = long::read_record(reply)?;
                let sealed = keeper.copy(sealed, host)?;
                own.entry(locator).and_modify(|own| *own = Some(sealed));
            }
            Ok(())
        })?;
        Ok(Self { own, keeper: keeper.into() })
    }

    /// Opens a key's long payload, or if it has none the `padded` one.
    pub fn open(&self, tag: &Tag, column: usize, padded: &[u8]) -> Result<Vec<u8>> {
        match self.own.get(&locator(tag, column)).and_then(Option::as_ref) {
            Some(long) => payload::open(tag, column, &self.keeper.borrow_mut().read(long)?),
            None => payload::open(tag, column, padded),
        }
    }
}

/// A long table that the server makes for one query.
pub(crate) struct LongTable<'a> {
    index: &'a StoredIndex,
    host: &'a dyn Host,
    columns: Vec<usize>,
    records: Unsent,
}

impl<'a> LongTable<'a> {
    pub fn new(task: &Task, view: &IndexView<'a>) -> Self {
        let columns = task.payloads().collect();
        Self { index: view.index, host: view.host, columns, records: Unsent::default() }
    }

    /// The replies that hold every asked column of the keys that are busy in one of them.
    pub fn of_busy_keys(task: &Task, view: &mut IndexView<'a>) -> Result<Stream> {
        let mut table = Self::new(task, view);
        let columns: Vec<_> = table.columns.iter().copied().filter(|_| task.keys > 0).collect();
        view.for_each_busy(&columns, &mut |entry, source| table.add(entry, source, |_, _| true))?;
        table.finish()
    }

    /// Adds those of a key's payloads for whose column and width `is_long` holds.
    pub fn add(
        &mut self,
        entry: &Entry,
        source: &mut dyn Source,
        is_long: impl Fn(usize, Width) -> bool,
    ) -> Result<()> {
        let contents = entry.contents(self.index, source, self.host, &self.columns)?;
        for (column, (width, content)) in self.columns.iter().zip(contents) {
            if is_long(*column, width) {
                let record = long::record(&entry.tag, *column, width, content);
                self.records.push(word(&record, 0), &record, self.host)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Stream> {
        self.records.sort(self.host)
    }
}
