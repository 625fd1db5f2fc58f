//! One connection.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::{fmt, io};

use pgpsi_driver::{Driver, Libpq, wait_in_poll};

use crate::{Index, Protocol, Result, Traffic};

/// A connection to a database that has `psi` indexes.
///
/// It is idle between queries, also after one has failed.
pub struct Client(Driver);

impl Client {
    /// Connects with a libpq connection string, URI or database name.
    ///
    /// What it leaves out comes from the `PG*` variables, service files and `.pgpass`.
    /// It never prompts for a password.
    ///
    /// ```
    /// let mut client = pgpsi::Client::connect("dbname=crm user=partner")?.with_cache_dir(None);
    /// let members = client.index("members")?;
    /// assert_eq!(members.name(), "public.members");
    /// assert_eq!(members.key_columns()[0].name, "email");
    /// # Ok::<(), pgpsi::Error>(())
    /// ```
    pub fn connect(conninfo: &str) -> Result<Self> {
        Ok(Self(Driver::over(Libpq::connect(conninfo, wait_in_poll)?)))
    }

    /// Computes on at most this many threads, rather than one a core.
    #[must_use]
    pub fn with_threads(self, threads: NonZeroUsize) -> Self {
        Self(self.0.with_threads(threads))
    }

    /// Keeps downloaded filters here, or nowhere, rather than in `$XDG_CACHE_HOME/pgpsi`.
    #[must_use]
    pub fn with_cache_dir(self, directory: Option<PathBuf>) -> Self {
        Self(self.0.with_cache_dir(directory))
    }

    /// Looks up an index by its SQL name, which may have a schema.
    pub fn index(&mut self, name: &str) -> Result<Index<'_>> {
        self.0.index(name).map(Index::new)
    }

    /// The names of the indexes that the role may ask, each with its schema, in order.
    ///
    /// ```
    /// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
    /// assert_eq!(client.indexes()?, ["public.members"]);
    /// # Ok::<(), pgpsi::Error>(())
    /// ```
    pub fn indexes(&mut self) -> Result<Vec<String>> {
        self.0.indexes()
    }

    /// All that the connection has carried so far, with the connections of any parts.
    pub fn traffic(&self) -> Traffic {
        self.0.traffic()
    }

    /// The protocol of the latest query that reached the server.
    pub fn last_protocol(&self) -> Option<Protocol> {
        self.0.last_protocol()
    }

    /// How many parts that query ran in; see [`Index::with_jobs`].
    pub fn last_parts(&self) -> u32 {
        self.0.last_parts()
    }

    /// Why the latest filter could not be kept on disk, which fails no query.
    pub fn take_cache_error(&mut self) -> Option<io::Error> {
        self.0.take_cache_error()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("traffic", &self.traffic()).finish_non_exhaustive()
    }
}
