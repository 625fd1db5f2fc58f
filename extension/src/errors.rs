//! The SQLSTATEs that only the extension raises; the core's come with its error kinds.

use pgpsi::Error;

#[derive(Clone, Copy)]
pub enum State {
    AmbiguousName,
    InvalidName,
    /// The object or the transaction is not in the state that the call needs.
    NotReady,
    ObjectInUse,
    UndefinedObject,
    WrongObjectType,
}

impl State {
    pub fn error(self, message: impl Into<String>) -> Error {
        let sqlstate = match self {
            Self::AmbiguousName => "42P09",
            Self::InvalidName => "42602",
            Self::NotReady => "55000",
            Self::ObjectInUse => "55006",
            Self::UndefinedObject => "42704",
            Self::WrongObjectType => "42809",
        };
        Error::remote(sqlstate, message)
    }
}
