//! The crate's one error type. No key, value or secret ever appears in it.

use std::fmt;

/// The result of everything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, sorted by whose fault it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The caller passed an argument or option that is not valid.
    InvalidArgument,
    /// A key's text is not of the index's type.
    InvalidKey,
    /// The name is not that of exactly one psi index.
    UnknownIndex,
    /// The index has no such column.
    UnknownColumn,
    /// The column's type does not suit the query.
    WrongType,
    /// The index, protocol or release cannot do what was asked.
    Unsupported,
    /// The caller's grant does not allow it.
    Denied,
    /// The count is below the grant's `min_count`.
    Withheld,
    /// A column holds a value that cannot be summed.
    OutOfRange,
    /// A stated limit was passed.
    Limit,
    /// A budget of the grant, such as `keys_per_day`, is used up.
    Exhausted,
    /// The index changed shape under the query; asking again will work.
    Changed,
    /// The other party sent something that the protocol does not allow.
    Malformed,
    /// Stored data is damaged.
    Damaged,
    /// The operation was cancelled.
    Canceled,
    /// The connection could not be made, or broke.
    Connection,
    /// A local file could not be read or written.
    Io,
    /// An event of negligible probability, or a fault in a library.
    Internal,
    /// Any other error that the server reported; see [`Error::sqlstate`].
    Server,
}

/// Marks an error as being of a grant's budget, in the field for a constraint's name. PostgreSQL's
/// own limits, such as `temp_file_limit`, have the same SQLSTATE.
const BUDGET_CONSTRAINT: &str = "psi_budget";

/// Makes [`Condition`] from each one's name, its SQLSTATE, and the kind of error that it is.
macro_rules! conditions {
    ($($(#[$doc:meta])* $name:ident = $sqlstate:literal, $kind:ident;)*) => {
        /// A SQLSTATE that pg_psi raises or recognises. [`Error::new`] takes its kind's first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Condition {
            $($(#[$doc])* $name,)*
        }

        /// In the order of [`Condition`].
        const CONDITIONS: &[(&str, ErrorKind)] = &[$(($sqlstate, ErrorKind::$kind),)*];
    };
}

conditions! {
    InvalidArgument = "22023", InvalidArgument;
    InvalidKey = "22P02", InvalidKey;
    UndefinedObject = "42704", UnknownIndex;
    InvalidName = "42602", UnknownIndex;
    WrongObjectType = "42809", UnknownIndex;
    AmbiguousName = "42P09", UnknownIndex;
    UnknownColumn = "42703", UnknownColumn;
    WrongType = "42804", WrongType;
    Unsupported = "0A000", Unsupported;
    Denied = "42501", Denied;
    Withheld = "PS001", Withheld;
    OutOfRange = "22003", OutOfRange;
    Limit = "54000", Limit;
    Exhausted = "53400", Exhausted;
    Changed = "40001", Changed;
    Malformed = "08P01", Malformed;
    Damaged = "XX002", Damaged;
    Canceled = "57014", Canceled;
    ConnectionLost = "08006", Connection;
    IdleTransactionTimeout = "25P03", Connection;
    TransactionTimeout = "25P04", Connection;
    Shutdown = "57P01", Connection;
    Crash = "57P02", Connection;
    IdleSessionTimeout = "57P05", Connection;
    Io = "58030", Io;
    Internal = "XX000", Internal;
    /// An error of PostgreSQL's that pg_psi passes on.
    OfPostgres = "XX000", Server;
    /// The object or the transaction is not in the state that the call needs.
    NotReady = "55000", Server;
    CannotConnect = "08001", Server;
    ReadOnly = "25006", Server;
    Unencrypted = "28000", Server;
    StillNeeded = "2BP01", Server;
    PasswordRequired = "2F003", Server;
    NotCalledByTrigger = "39P01", Server;
    NotCalledByEventTrigger = "39P03", Server;
    OutOfResources = "53000", Server;
    ObjectInUse = "55006", Server;
    InvalidOption = "HV00D", Server;
    Notice = "00000", Server;
    Warning = "01000", Server;
}

impl Condition {
    pub fn error(self, message: impl Into<String>) -> Error {
        let (sqlstate, kind) = CONDITIONS[self as usize];
        Error::of(kind, sqlstate, message.into())
    }
}

/// An error in PostgreSQL's form: a message, and perhaps a detail and a hint.
#[derive(Clone, Debug)]
pub struct Error(Box<Report>);

#[derive(Clone, Debug)]
struct Report {
    kind: ErrorKind,
    sqlstate: String,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The five-character SQLSTATE: the server's own, if the error came from there.
    pub fn sqlstate(&self) -> &str {
        &self.0.sqlstate
    }

    /// A short lower-case phrase.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The facts, as sentences.
    pub fn detail(&self) -> Option<&str> {
        self.0.detail.as_deref()
    }

    /// What to do, as sentences.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// What a server reports with it as the name of a constraint.
    #[doc(hidden)]
    pub fn constraint(&self) -> Option<&'static str> {
        (self.kind() == ErrorKind::Exhausted).then_some(BUDGET_CONSTRAINT)
    }

    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let first = CONDITIONS.iter().find(|(_, of_kind)| *of_kind == kind);
        Self::of(kind, first.expect("every kind has a condition").0, message.into())
    }

    /// An error that a server reported.
    #[doc(hidden)]
    pub fn remote(sqlstate: &str, constraint: Option<&str>, message: impl Into<String>) -> Self {
        let kind = match CONDITIONS.iter().find(|(known, _)| *known == sqlstate) {
            Some((_, ErrorKind::Exhausted)) if constraint != Some(BUDGET_CONSTRAINT) => {
                ErrorKind::Server
            }
            Some((_, kind)) => *kind,
            None => ErrorKind::Server,
        };
        Self::of(kind, sqlstate, message.into())
    }

    fn of(kind: ErrorKind, sqlstate: &str, message: String) -> Self {
        Self(Box::new(Report {
            kind,
            sqlstate: sqlstate.into(),
            message,
            detail: None,
            hint: None,
        }))
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// The other party broke the protocol.
    #[doc(hidden)]
    pub fn malformed(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Malformed, format!("invalid psi message: {cause}"))
    }

    /// Stored bytes are not what was written.
    pub(crate) fn damaged(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Damaged, format!("psi index is damaged: {cause}"))
            .with_hint("The table's owner can repair it with REINDEX.")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}
