//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use pgpsi::{Error, Protocol};

const AFTER_HELP: &str = "\
Examples:
  pgpsi intersect members leads.csv -d 'host=db.example.com dbname=crm user=partner'
  cut -f 2 leads.tsv | pgpsi count members
  pgpsi sum members leads.csv --key work_email --columns spend

Exit status: 0 answered, 1 failed, 2 wrong usage, 3 withheld by min_count.";

/// Asks a PostgreSQL psi index about your keys, without showing them to its server.
#[derive(Parser)]
#[command(name = "pgpsi", after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,

    /// Database name, connection string or URI; PG* variables and .pgpass apply too
    #[arg(short, long, global = true, value_name = "CONNINFO")]
    pub dbname: Option<String>,

    /// The protocol to use; auto takes the cheapest that the grant allows
    #[arg(long, global = true, value_name = "NAME", default_value = "auto", value_parser = choice)]
    pub protocol: ProtocolChoice,

    /// Threads to compute on [default: one a core]
    #[arg(long, global = true, value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    /// Where downloaded filters are kept [default: $XDG_CACHE_HOME/pgpsi]
    #[arg(long, global = true, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,

    /// End standard error with a line of JSON: protocol, bytes, round trips and seconds
    #[arg(long, global = true)]
    pub stats: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the file's matching rows
    Intersect(Keys),
    /// Print the file's matching rows with the owner's columns appended
    Join {
        #[command(flatten)]
        keys: Keys,
        /// The index's columns to append [default: all that are granted]
        #[arg(long, value_name = "COL", value_delimiter = ',')]
        columns: Vec<String>,
    },
    /// Print how many distinct keys match
    Count(Keys),
    /// Print the totals of the owner's columns over the rows that match
    Sum {
        #[command(flatten)]
        keys: Keys,
        /// The index's columns to add up; * counts the rows
        #[arg(long, value_name = "COL", value_delimiter = ',', required = true)]
        columns: Vec<String>,
        /// The file's column by which to multiply each key's rows; it stays private too
        #[arg(long, value_name = "COL")]
        weight: Option<String>,
    },
    /// Show an index's key, what you may ask, and what each protocol would cost
    Describe {
        /// The index's name, which may have a schema
        index: String,
        /// How many keys to estimate costs for
        #[arg(long, value_name = "N", default_value_t = 1000)]
        for_keys: u64,
    },
}

#[derive(Args)]
pub struct Keys {
    /// The index's name, which may have a schema
    pub index: String,
    /// CSV with a header, or one key a line; - is standard input
    #[arg(default_value = "-")]
    pub file: PathBuf,
    /// The file's key columns [default: those named like the index's]
    #[arg(long, value_name = "COL", value_delimiter = ',')]
    pub key: Vec<String>,
}

/// `None` leaves it to the planner.
#[derive(Clone, Copy)]
pub struct ProtocolChoice(pub Option<Protocol>);

impl Arguments {
    /// Exits on wrong usage, `--help` and `--version`.
    pub fn of_process() -> Self {
        let version = format!("{} ({})", env!("CARGO_PKG_VERSION"), pgpsi::kernels());
        let matches = Self::command().version(&*version.leak()).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

fn choice(name: &str) -> Result<ProtocolChoice, String> {
    let explain = |error: Error| format!("{error}. {}", error.hint().unwrap_or_default());
    Protocol::parse_choice(name).map(ProtocolChoice).map_err(explain)
}
