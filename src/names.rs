//! The names of choices, such as protocols and curves, as users write and read them.

use std::fmt::Display;

use crate::error::{Error, ErrorKind, Result};

/// Finds `name` among the `known` choices, in any case.
pub(crate) fn parse_name<T: Copy + Display>(name: &str, what: &str, known: &[T]) -> Result<T> {
    let found = known.iter().find(|choice| name.eq_ignore_ascii_case(&choice.to_string()));
    found.copied().ok_or_else(|| {
        Error::new(ErrorKind::InvalidArgument, format!("unknown {what} \"{name}\""))
            .with_hint(format!("The choices are: {}.", listed(known)))
    })
}

pub(crate) fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
