//! `pgpsi list`: the indexes that the connected role may ask.

use pgpsi_core::query::{Column, QueryKind};
use pgpsi_core::{Error, ErrorKind, Result};
use pgpsi_driver::Driver;
use unicode_width::UnicodeWidthStr;

use crate::escape::for_terminal;

/// The last is left out if no grant has `epsilon`.
const HEADER: [&str; 6] = ["index", "key", "queries", "columns", "keys_left", "epsilon_left"];

/// One line for each. An index that cannot answer now has the reason in place of its key.
pub fn text(client: &mut Driver) -> Result<String> {
    let mut rows = vec![HEADER.map(String::from).to_vec()];
    for name in client.indexes()? {
        let row = match client.index(&name) {
            Ok(index) => {
                let mut row = vec![
                    name,
                    names(index.key_columns()),
                    index.queries().iter().map(QueryKind::to_string).collect::<Vec<_>>().join(","),
                    names(index.columns()),
                    index.keys_left().map_or("no limit".into(), |keys| keys.to_string()),
                ];
                row.extend(index.epsilon_left().map(|left| left.to_string()));
                row
            }
            Err(error) if is_of_the_session(&error) => return Err(error),
            Err(error) => vec![name, format!("({error})")],
        };
        rows.push(row.iter().map(|cell| for_terminal(cell).into_owned()).collect());
    }
    if rows[1..].iter().all(|row| row.len() < HEADER.len()) {
        rows[0].pop();
    }
    Ok(aligned(&rows))
}

/// Whether every index would give it, so that the user needs to see its hint.
fn is_of_the_session(error: &Error) -> bool {
    let is_denied = error.kind() == ErrorKind::Denied && error.hint().is_some();
    is_denied || error.kind() == ErrorKind::Connection || error.sqlstate() == "28000"
}

fn names<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    columns.into_iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(",")
}

/// A row's last cell is not padded, and does not widen its column.
fn aligned(rows: &[Vec<String>]) -> String {
    let mut widths = [0; HEADER.len()];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(&row[..row.len() - 1]) {
            *width = cell.width().max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let padded = row.iter().zip(widths).map(|(cell, width)| {
            format!("{cell}{}", " ".repeat(width.saturating_sub(cell.width())))
        });
        format!("{}\n", padded.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
