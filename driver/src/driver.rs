//! One connection, with the cache and the threads that its queries use.

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::thread::available_parallelism;

use pgpsi_core::grant::Description;
use pgpsi_core::host::{Host, ProcessHost};
use pgpsi_core::protocol::Protocol;
use pgpsi_core::run::{Plan, Question};
use pgpsi_core::{Error, Result};

use crate::cache::DiskCache;
use crate::handle::IndexHandle;
use crate::transport::{SqlChannel, Traffic, Transport};

const MAX_LISTED: usize = 1 << 16;

/// It is idle between queries, also after one has failed.
pub struct Driver {
    pub(crate) channel: SqlChannel,
    pub(crate) cache: DiskCache,
    pub(crate) host: ProcessHost,
    pub(crate) last_protocol: Option<Protocol>,
    pub(crate) last_parts: u32,
}

impl Driver {
    pub fn over(transport: impl Transport + Send + 'static) -> Self {
        Self {
            channel: SqlChannel::new(Box::new(transport)),
            cache: DiskCache::of_user(),
            host: ProcessHost::new(available_parallelism().map_or(1, NonZeroUsize::get)),
            last_protocol: None,
            last_parts: 1,
        }
    }

    /// Computes on at most this many threads, rather than one a core.
    #[must_use]
    pub fn with_threads(mut self, threads: NonZeroUsize) -> Self {
        self.host.threads = threads.get();
        self
    }

    /// Keeps downloaded filters here, or nowhere, rather than in `$XDG_CACHE_HOME/pgpsi`.
    #[must_use]
    pub fn with_cache_dir(mut self, directory: Option<PathBuf>) -> Self {
        self.cache.directory = directory;
        self
    }

    /// Calls `poll` on the asking thread between batches of work; an error cancels the query.
    #[must_use]
    pub fn with_poll(mut self, poll: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        self.host.poll = Some(Box::new(poll));
        self
    }

    /// Looks up an index by its SQL name, which may have a schema.
    pub fn index(&mut self, name: &str) -> Result<IndexHandle<'_>> {
        let description = self.describe(name)?;
        Ok(self.described(description))
    }

    /// A handle on an index that has been looked up before.
    pub fn described(&mut self, description: Description) -> IndexHandle<'_> {
        IndexHandle::new(self, description)
    }

    /// All that the connection has carried so far, with the connections of any parts.
    pub fn traffic(&self) -> Traffic {
        self.channel.traffic()
    }

    /// The protocol of the latest query that reached the server.
    pub fn last_protocol(&self) -> Option<Protocol> {
        self.last_protocol
    }

    /// How many parts that query ran in, each on a connection of its own.
    pub fn last_parts(&self) -> u32 {
        self.last_parts
    }

    /// Why the latest filter could not be kept on disk, which fails no query.
    pub fn take_cache_error(&mut self) -> Option<io::Error> {
        self.cache.failure.take()
    }

    pub fn describe(&mut self, name: &str) -> Result<Description> {
        let mut description = Description::decode(&self.channel.describe(name)?)?;
        description.index.bind_to_origin(&self.channel.origin());
        Ok(description)
    }

    /// The names of the indexes that the role may ask, each with its schema, in order.
    pub fn indexes(&mut self) -> Result<Vec<String>> {
        Ok(self.listed()?.into_iter().map(|[_, _, qualified]| qualified).collect())
    }

    /// The plain names of those in one schema.
    pub fn list(&mut self, schema: &str) -> Result<Vec<String>> {
        let listed = self.listed()?.into_iter();
        Ok(listed.filter(|[of, ..]| of == schema).map(|[_, name, _]| name).collect())
    }

    /// Each index's schema, its name, and both as SQL writes them.
    fn listed(&mut self) -> Result<Vec<[String; 3]>> {
        let names = String::from_utf8(self.channel.list()?)
            .map_err(|_| Error::malformed("a name is not UTF-8"))?;
        // One more than the limit is enough to tell.
        let names: Vec<_> = names.split_terminator('\0').take(3 * MAX_LISTED + 1).collect();
        match names.as_chunks() {
            (indexes, []) => Ok(indexes.iter().map(|index| index.map(String::from)).collect()),
            _ => Err(Error::malformed("the list of indexes is too long or cut off")),
        }
    }

    /// Runs a plan for the described index, on a host other than this process's own.
    pub fn run<Q: Question>(
        &mut self,
        description: &Description,
        plan: Plan<Q>,
        host: &dyn Host,
    ) -> Result<Q::Answer> {
        self.channel.exchange(description, plan, host)?.open()
    }
}
