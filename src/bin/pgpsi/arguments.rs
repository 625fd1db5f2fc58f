//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, ValueHint};
use clap_complete::Shell;
use encoding_rs::Encoding;
use pgpsi::Protocol;

const EXAMPLES: &str = "\
Examples:
  pgpsi describe members -d 'host=db.example.com dbname=crm user=partner'
  pgpsi intersect members leads.csv --output known.csv
  pgpsi join members leads.csv --columns tier --format table
  cut -d , -f 2 leads.csv | pgpsi count members
  pgpsi sum members leads.csv --columns spend

Exit status: 0 answered, 1 failed, 2 wrong usage, 3 withheld by min_count.";

const INTERSECT_EXAMPLES: &str = "\
Examples:
  pgpsi intersect members leads.csv
  pgpsi intersect members leads.csv --key email --invert --output new.csv";

const JOIN_EXAMPLES: &str = "\
Examples:
  pgpsi join members leads.csv --columns tier,spend --format json
  pgpsi join members leads.csv --spreadsheet --output joined.csv";

const COUNT_EXAMPLES: &str = "\
Examples:
  pgpsi count members leads.csv
  echo ann@example.org | pgpsi count members";

const SUM_EXAMPLES: &str = "\
Examples:
  pgpsi sum members leads.csv --columns 'spend,*'
  pgpsi sum members leads.csv --columns spend --weight clicks";

const DESCRIBE_EXAMPLES: &str = "\
Examples:
  pgpsi describe members --for-keys 50000";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(pgpsi completions bash)
  pgpsi completions zsh > _pgpsi";

/// Asks a PostgreSQL psi index about your keys, without showing them to its server.
#[derive(Parser)]
#[command(name = "pgpsi", after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub asking: Asking,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the file's matching rows
    #[command(after_help = INTERSECT_EXAMPLES)]
    Intersect {
        /// Print the rows that do not match instead
        #[arg(long)]
        invert: bool,
        #[command(flatten)]
        query: Query,
    },
    /// Print the file's matching rows with the owner's columns appended
    #[command(after_help = JOIN_EXAMPLES)]
    Join {
        /// The index's columns to append [default: all that are granted]
        #[arg(long, value_name = "COL", value_delimiter = ',')]
        columns: Vec<String>,
        #[command(flatten)]
        query: Query,
    },
    /// Print how many distinct keys match
    #[command(after_help = COUNT_EXAMPLES)]
    Count {
        #[command(flatten)]
        query: Query,
    },
    /// Print the totals of the owner's columns over the rows that match
    #[command(after_help = SUM_EXAMPLES)]
    Sum {
        /// The index's columns to add up; * counts the rows
        #[arg(long, value_name = "COL", value_delimiter = ',', required = true)]
        columns: Vec<String>,
        /// The file's column by which to multiply each key's rows; it stays private too
        #[arg(long, value_name = "COL")]
        weight: Option<String>,
        #[command(flatten)]
        query: Query,
    },
    /// Show an index's key, what you may ask, and what each protocol would cost
    #[command(after_help = DESCRIBE_EXAMPLES)]
    Describe {
        /// The index's name, which may have a schema
        index: String,
        /// How many keys to estimate costs for
        #[arg(long, value_name = "N", default_value_t = 1000)]
        for_keys: u64,
    },
    /// Print a script that completes this command in a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: Shell },
}

#[derive(Args)]
pub struct Query {
    /// The index's name, which may have a schema
    pub index: String,
    /// CSV, one key a line, JSON Lines or .xlsx, plain or with gzip; - is standard input
    #[arg(default_value = "-", value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub writing: Writing,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Reading the file")]
pub struct Reading {
    /// The file's key columns [default: those named like the index's]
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
    /// Such as windows-1251 or shift_jis [default: UTF-8, UTF-16 or windows-1252]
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
    /// Remove spaces around keys
    #[arg(long)]
    pub trim: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Writing the answer")]
pub struct Writing {
    /// Write to this file, whole or not at all
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: Option<PathBuf>,
    /// The form of the answer
    #[arg(long, default_value = "csv")]
    pub format: Format,
    /// Write CSV in which a spreadsheet finds no formulas
    #[arg(long)]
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
    Json,
    Table,
}

impl Arguments {
    /// Exits on wrong usage, `--help` and `--version`.
    pub fn of_process() -> Self {
        let version = crate::tuning::version();
        let matches = Self::command().version(&*version.leak()).get_matches();
        let arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let Command::Intersect { query, .. }
        | Command::Join { query, .. }
        | Command::Count { query }
        | Command::Sum { query, .. } = &arguments.command
            && query.writing.spreadsheet
            && query.writing.format != Format::Csv
        {
            Self::command()
                .error(ErrorKind::ArgumentConflict, "--spreadsheet needs --format csv")
                .exit();
        }
        arguments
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
