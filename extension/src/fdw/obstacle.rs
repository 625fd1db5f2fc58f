//! What keeps a statement from being answered as a report, and what to write in its place.

use pgpsi_core::codec::{Reader, Writer};
use pgpsi_core::grant::Rights;
use pgpsi_core::query::QueryKind;
use pgpsi_core::{Error, ErrorKind, Result};

use super::table::{Column, RemoteTable};
use crate::pg::catalog::quoted;

/// It is only an error for a partner who may not fetch the rows instead.
pub struct Obstacle {
    part: String,
    remedy: String,
}

impl Obstacle {
    /// `part` completes "a report with", and `remedy` is the hint.
    pub fn new(part: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { part: part.into(), remedy: remedy.into() }
    }

    /// For a statement that shows rows, with that column if it reads any but the key.
    pub fn bare(table: &RemoteTable, column: Option<&Column>) -> Self {
        let part =
            format!("column \"{}\" outside an aggregate", column.unwrap_or(&table.keys[0]).name);
        Self::new(part, format!("In the query that names the table, {}", Self::figures(table)))
    }

    /// For an aggregate that the owner cannot compute.
    pub fn figure(part: impl Into<String>, table: &RemoteTable) -> Self {
        Self::new(part, format!("Instead, {}", Self::figures(table)))
    }

    fn figures(table: &RemoteTable) -> String {
        format!(
            "select count(DISTINCT {}), count(*), or the count, sum or avg of one of its columns. \
             GROUP BY takes your own columns and the grant's dimensions.",
            table.key_row()
        )
    }

    pub fn time_zone(column: &Column) -> Self {
        Self::new(
            format!("the days of column \"{}\" in this session's time zone", column.name),
            format!(
                "The owner counts days in UTC. Run SET TimeZone = 'UTC', or take them from {} AT \
                 TIME ZONE 'UTC' if it has a time zone.",
                quoted(&column.name)
            ),
        )
    }

    pub fn error(&self, table: &RemoteTable, rights: &Rights) -> Error {
        let (name, part) = (&table.name, &self.part);
        let allowed: Vec<_> = rights.queries.iter().map(ToString::to_string).collect();
        let message = format!("cannot compute a report on foreign table \"{name}\" with {part}");
        Error::new(ErrorKind::Denied, message)
            .with_detail(format!("The grant allows only: {}.", allowed.join(", ")))
            .with_hint(self.remedy.clone())
    }

    pub fn encode(&self, writer: &mut Writer) {
        writer.str(&self.part).str(&self.remedy);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        Ok(Self::new(reader.str()?, reader.str()?))
    }
}

/// Whether the grant allows any report.
pub fn may_aggregate(rights: &Rights) -> bool {
    let kinds = [QueryKind::Count, QueryKind::Sum, QueryKind::WeightedSum];
    kinds.iter().any(|kind| rights.queries.contains(kind))
}
