//! The command line.

mod examples;
mod report;

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, ValueHint};
use clap_complete::Shell;
use encoding_rs::Encoding;
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::Epsilon;

use report::Reporting;

/// Asks a PostgreSQL psi index about your keys, without showing them to its server.
#[derive(Parser)]
#[command(name = "pgpsi", after_help = examples::COMMAND)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub asking: Asking,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the file's matching rows
    #[command(after_help = examples::INTERSECT)]
    Intersect {
        /// Print the rows that do not match instead
        #[arg(long)]
        invert: bool,
        /// Print only rows that did not match last time, and pay only for new keys; STATE is a
        /// file in which to remember them
        #[arg(long, value_name = "STATE", conflicts_with = "invert")]
        #[arg(value_hint = ValueHint::FilePath)]
        watch: Option<PathBuf>,
        #[command(flatten)]
        others: Others,
        #[command(flatten)]
        splitting: Splitting,
        #[command(flatten)]
        query: Query,
    },
    /// Print the file's matching rows with the owner's columns appended
    #[command(after_help = examples::JOIN)]
    Join {
        /// The index's columns to append [default: all that are granted]
        #[arg(long, value_name = "COL", value_delimiter = ',')]
        columns: Vec<String>,
        /// Print the rows that do not match too, with nothing in the owner's columns
        #[arg(long)]
        left: bool,
        #[command(flatten)]
        others: Others,
        #[command(flatten)]
        splitting: Splitting,
        #[command(flatten)]
        query: Query,
    },
    /// Print how many distinct keys match
    #[command(after_help = examples::COUNT)]
    Count {
        #[command(flatten)]
        spending: Spending,
        #[command(flatten)]
        splitting: Splitting,
        #[command(flatten)]
        query: Query,
    },
    /// Print the totals of the owner's columns over the rows that match
    #[command(after_help = examples::SUM)]
    Sum {
        /// The index's columns to add up; * counts the rows
        #[arg(long, value_name = "COL", value_delimiter = ',', required = true)]
        columns: Vec<String>,
        /// The file's column by which to multiply each key's rows; it stays private too
        #[arg(long, value_name = "COL")]
        weight: Option<String>,
        #[command(flatten)]
        spending: Spending,
        #[command(flatten)]
        splitting: Splitting,
        #[command(flatten)]
        query: Query,
    },
    /// Print counts, sums and averages by group, with no right to any row
    #[command(after_help = examples::REPORT)]
    Report {
        #[command(flatten)]
        reporting: Reporting,
        #[command(flatten)]
        splitting: Splitting,
        #[command(flatten)]
        query: Query,
    },
    /// Print the file's rows for some of the matching keys, drawn at random
    #[command(after_help = examples::SAMPLE)]
    Sample {
        /// How many keys to draw; if fewer match, all of those
        #[arg(short = 'n', long, value_name = "K")]
        size: NonZeroU64,
        #[command(flatten)]
        query: Query,
    },
    /// Show an index's key, what you may ask, and what each protocol would cost
    #[command(after_help = examples::DESCRIBE)]
    Describe {
        /// The index's name, which may have a schema
        index: String,
        /// How many keys to estimate costs for
        #[arg(long, value_name = "N", default_value_t = 1000)]
        for_keys: u64,
    },
    /// List the indexes that you may ask, with what is left of each budget
    #[command(after_help = examples::LIST)]
    List,
    /// Print a script that completes this command in a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions { shell: Shell },
}

#[derive(Args)]
pub struct Query {
    /// The index's name, which may have a schema
    pub index: String,
    /// CSV, one key a line, JSON Lines, Parquet or .xlsx, plain, gzip or zstd; - is standard input
    #[arg(default_value = "-", value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub writing: Writing,
}

#[derive(Args)]
pub struct Spending {
    /// What to spend under a grant with epsilon; less gives more noise [default: all that it allows a query]
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    pub epsilon: Option<Epsilon>,
}

#[derive(Args)]
pub struct Splitting {
    /// Run in up to N parts at once, on connections that are spread over all listed hosts
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroU32>,
}

#[derive(Args)]
pub struct Others {
    /// Another index to try for each row, and the file's columns for it if their names differ
    #[arg(long, value_name = "INDEX[=COL,...]", value_parser = other_index)]
    pub or: Vec<OtherIndex>,
}

#[derive(Clone)]
pub struct OtherIndex {
    pub name: String,
    /// As [`Reading::key`].
    pub key: Vec<String>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Reading the file")]
pub struct Reading {
    /// The file's key columns, or several sets of which any may match [default: those named like the index's]
    #[arg(long, value_name = "COL", value_delimiter = ',')]
    pub key: Vec<String>,
    /// The first row is data, and columns go by their numbers, from 1
    #[arg(long)]
    pub no_header: bool,
    /// Pass over the first N lines
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    pub skip: u64,
    /// The character between fields, or tab [default: found from the header]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// Such as windows-1251 or shift_jis [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
    /// The workbook's sheet [default: the one with the key's columns]
    #[arg(long, value_name = "NAME")]
    pub sheet: Option<String>,
    /// Whether 03/04/2025 has the day first or the month
    #[arg(long, value_name = "ORDER", ignore_case = true)]
    pub date_order: Option<DateOrder>,
    /// Whether numbers are like 1,234.50 or like 1.234,50
    #[arg(long, value_name = "MARK")]
    pub decimal_mark: Option<DecimalMark>,
    /// Whether a key such as 1.2E+11 is meant so, or is to be left out
    #[arg(long, value_name = "WHAT")]
    pub exponents: Option<Exponents>,
    /// Telephone numbers begin with their country code, even without a plus
    #[arg(long)]
    pub country_codes: bool,
    /// Remove spaces around keys, and around the labels of a report
    #[arg(long)]
    pub trim: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Writing the answer")]
pub struct Writing {
    /// Write to this file, whole or not at all
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: Option<PathBuf>,
    /// The form of the answer [default: what the name of --output says, or csv]
    #[arg(long)]
    format: Option<Format>,
    /// In CSV, give the owner's values and a report's labels exactly, even if a spreadsheet would run them as formulas
    #[arg(long)]
    pub raw: bool,
    /// Start CSV with a byte-order mark, so that Excel takes it for UTF-8
    #[arg(long, conflicts_with = "raw")]
    pub spreadsheet: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Asking the server")]
pub struct Asking {
    /// Database name, connection string or URI; PG* variables and .pgpass apply too
    #[arg(short, long, global = true, value_name = "CONNINFO")]
    pub dbname: Option<String>,
    /// Never prompt for a password
    #[arg(short = 'w', long, global = true, conflicts_with = "password")]
    pub no_password: bool,
    /// Prompt for a password before connecting
    #[arg(short = 'W', long, global = true)]
    pub password: bool,
    /// The protocol to use; auto takes the cheapest that the grant allows
    #[arg(long, global = true, value_name = "NAME", default_value = "auto")]
    #[arg(ignore_case = true, value_parser = protocols())]
    pub protocol: ProtocolChoice,
    /// Threads to compute on [default: one a core]
    #[arg(long, global = true, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Where downloaded filters are kept [default: $XDG_CACHE_HOME/pgpsi]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub cache_dir: Option<PathBuf>,
    /// End standard error with a line of JSON: protocol, bytes, round trips and seconds
    #[arg(long, global = true)]
    pub stats: bool,
}

/// `None` leaves it to the planner.
#[derive(Clone, Copy)]
pub struct ProtocolChoice(pub Option<Protocol>);

#[derive(Clone, Copy, ValueEnum)]
pub enum DateOrder {
    Dmy = 0,
    Mdy = 1,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DecimalMark {
    #[value(alias = ".")]
    Point = 0,
    #[value(alias = ",")]
    Comma = 1,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Exponents {
    Exact,
    Skip,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Csv,
    Tsv,
    Json,
    #[value(alias = "ndjson")]
    Jsonl,
    Parquet,
    Xlsx,
    Table,
}

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Writing {
    pub fn format(&self) -> Format {
        let named = || Format::from_str(&self.extension()?, true).ok();
        self.format.or_else(named).unwrap_or(Format::Csv)
    }

    /// What the output's name ends in.
    pub fn compression(&self) -> Option<Compression> {
        match &*extension(self.output.as_deref()?)? {
            "gz" => Some(Compression::Gzip),
            "zst" => Some(Compression::Zstd),
            _ => None,
        }
    }

    /// The output's, apart from one for compression.
    fn extension(&self) -> Option<String> {
        let path = self.output.as_deref()?;
        extension(if self.compression().is_some() { path.file_stem()?.as_ref() } else { path })
    }

    fn conflict(&self) -> Option<String> {
        const UNWRITTEN: [&str; 9] =
            ["xls", "xlsm", "ods", "zip", "xz", "bz2", "arrow", "feather", "avro"];
        if let Some(end) = self.extension().filter(|end| UNWRITTEN.contains(&&**end))
            && self.format.is_none()
        {
            return Some(format!(
                "cannot write .{end}: name a .csv, .json, .parquet or .xlsx file"
            ));
        }
        let is_delimited = matches!(self.format(), Format::Csv | Format::Tsv);
        (self.spreadsheet && !is_delimited).then(|| "--spreadsheet needs --format csv".into())
    }
}

impl Command {
    pub fn jobs(&self) -> Option<NonZeroU32> {
        match self {
            Self::Intersect { splitting, .. }
            | Self::Join { splitting, .. }
            | Self::Count { splitting, .. }
            | Self::Sum { splitting, .. }
            | Self::Report { splitting, .. } => splitting.jobs,
            _ => None,
        }
    }
}

impl Arguments {
    /// Exits on wrong usage, `--help` and `--version`.
    pub fn of_process() -> Self {
        let version = crate::tuning::version();
        let matches = Self::command().version(&*version.leak()).get_matches();
        let arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let Some(conflict) = arguments.conflict() {
            Self::command().error(ErrorKind::ArgumentConflict, conflict).exit();
        }
        arguments
    }

    fn conflict(&self) -> Option<String> {
        let is_by_filter = self.asking.protocol.0.is_none_or(|named| named == Protocol::Filter);
        let is_by_vole = self.asking.protocol.0.is_none_or(|named| named == Protocol::Vole);
        let has_jobs = self.command.jobs().is_some_and(|jobs| jobs.get() > 1);
        match &self.command {
            Command::Intersect { watch: Some(_), .. } if has_jobs => {
                Some("--watch cannot run with --jobs".into())
            }
            _ if has_jobs && !is_by_vole => Some("--jobs needs --protocol vole, or auto".into()),
            Command::Intersect { watch: Some(_), .. } if !is_by_filter => {
                Some("--watch needs --protocol filter".into())
            }
            Command::Intersect { query, .. }
            | Command::Join { query, .. }
            | Command::Count { query, .. }
            | Command::Report { query, .. }
            | Command::Sample { query, .. }
            | Command::Sum { query, .. } => query.writing.conflict(),
            _ => None,
        }
    }

    pub fn completions(shell: Shell) -> String {
        let (mut command, mut script) =
            (Self::command().version(env!("CARGO_PKG_VERSION")), vec![]);
        clap_complete::generate(shell, &mut command, "pgpsi", &mut script);
        String::from_utf8_lossy(&script).into()
    }
}

fn protocols() -> impl TypedValueParser<Value = ProtocolChoice> {
    let names = Protocol::ALL.map(|protocol| &*protocol.to_string().leak());
    PossibleValuesParser::new(["auto"].into_iter().chain(names))
        .try_map(|name| Protocol::parse_choice(&name).map(ProtocolChoice))
}

fn extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_ascii_lowercase())
}

fn other_index(text: &str) -> Result<OtherIndex, &'static str> {
    // A name in quotes may have an equals sign of its own.
    let is_unquoted = |at: &usize| text[..*at].matches('"').count().is_multiple_of(2);
    let (name, key) = match text.match_indices('=').map(|(at, _)| at).find(is_unquoted) {
        Some(at) => (&text[..at], text[at + 1..].split(',').map(String::from).collect()),
        None => (text, Vec::new()),
    };
    if name.is_empty() || key.iter().any(String::is_empty) {
        return Err("write an index's name, perhaps with = and the file's columns after it");
    }
    Ok(OtherIndex { name: name.into(), key })
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("write one ASCII character other than a quote, or tab"),
    }
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("write a name that web browsers know, such as windows-1252 or utf-16le")
}
