//! What both sides know of an index, whatever the caller's grant is.

use super::{DimensionKind, Measure};
use crate::crypto::hash::hash;
use crate::error::{Error, ErrorKind, Result};
use crate::store::payload::Width;
use crate::store::{BuildId, Layout, Manifest, Shapes, Source, StoredIndex, SumType};

/// The start of a bound identity, which is the same at every origin.
const CLAIM_BYTES: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct IndexInfo {
    /// Qualified by its schema, and quoted where SQL needs it.
    pub name: String,
    /// Names the client's cache of this index. It outlasts rebuilds, and is the same on replicas.
    pub identity: [u8; 16],
    pub layout: Layout,
    /// One for each of the layout's key columns.
    pub key_columns: Vec<Column>,
    /// One for each of the layout's INCLUDE columns. Those that are not granted are blank.
    pub value_columns: Vec<Column>,
    pub sizes: Sizes,
}

/// A key column or an `INCLUDE` column of an index.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// Its name in the owner's table.
    pub name: String,
    /// Its type as SQL writes it, such as `numeric(12,2)`.
    pub sql_type: String,
    /// How its values compare, in a form that only the extension reads.
    #[doc(hidden)]
    pub order: Option<Vec<u8>>,
    /// Whether some row has a NULL in it, if the owner says.
    #[doc(hidden)]
    pub has_nulls: Option<bool>,
    /// How a report groups and filters by it, if its type allows that.
    #[doc(hidden)]
    pub kind: Option<DimensionKind>,
}

impl Column {
    #[doc(hidden)]
    pub fn new(name: String, sql_type: String) -> Self {
        Self { name, sql_type, order: None, has_nulls: None, kind: None }
    }

    /// What stands for a column that is not granted, so that the others keep their positions.
    #[doc(hidden)]
    pub fn blank() -> Self {
        Self::new(String::new(), String::new())
    }

    /// Fails unless it can be a dimension.
    pub(crate) fn dimension_kind(&self) -> Result<&DimensionKind> {
        self.kind.as_ref().ok_or_else(|| {
            let Self { name, sql_type, .. } = self;
            let message = format!("cannot group or filter by column \"{name}\" of type {sql_type}");
            Error::new(ErrorKind::WrongType, message).with_hint(
                "A dimension is an integer, numeric, boolean, enum, uuid, date or timestamp, or \
                 text under a deterministic collation.",
            )
        })
    }
}

/// The index as of its last merge, for planning; a query learns the present sizes itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes {
    pub keys: u64,
    pub build: BuildId,
    pub(crate) shapes: Shapes,
}

impl Sizes {
    /// A guess at the width of most payloads in a column.
    pub(crate) fn usual_width(&self, column: usize) -> Width {
        let in_bins = self.shapes.bins.as_ref().and_then(|shape| shape.columns.get(column)?.width);
        in_bins.unwrap_or(Width(4))
    }

    /// Reads one block.
    pub fn read(index: &StoredIndex, source: &mut dyn Source) -> Result<Self> {
        let Manifest { summary, shapes, .. } = Manifest::read(index, source)?;
        Ok(Self { keys: summary.keys, build: index.build, shapes })
    }
}

impl IndexInfo {
    /// A server chooses its indexes' identities, and must not write to another's cached filters.
    /// So a client ties the identity to where it connected.
    pub fn bind_to_origin(&mut self, origin: &[u8]) {
        let claim: [u8; 16] = hash("psi/v1/claimed-identity", &[&self.identity]);
        self.identity = hash("psi/v1/cached-filter", &[&self.identity, origin]);
        self.identity[..CLAIM_BYTES].copy_from_slice(&claim[..CLAIM_BYTES]);
    }

    /// Whether that may be this index's identity at another origin, such as a replica.
    pub(crate) fn resembles(&self, identity: &[u8; 16]) -> bool {
        *identity != self.identity && identity[..CLAIM_BYTES] == self.identity[..CLAIM_BYTES]
    }

    /// The measure, by its column's position.
    pub(crate) fn place(&self, measure: &Measure) -> Result<Measure<usize>> {
        measure.convert(|name| self.position(name))
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        self.value_columns.iter().position(|column| column.name == name).ok_or_else(|| {
            let message = format!("index {} has no INCLUDE column \"{name}\"", self.name);
            Error::new(ErrorKind::UnknownColumn, message)
        })
    }

    pub fn can_sum(&self, measure: &Measure) -> bool {
        self.place(measure).is_ok_and(|placed| placed.sum_type(&self.layout).is_some())
    }

    /// How a measure is summed, or why it cannot be.
    pub(crate) fn sum_type(&self, measure: Measure<usize>) -> Result<SumType> {
        measure.sum_type(&self.layout).ok_or_else(|| {
            let column = &self.value_columns[measure.position().expect("counts can be summed")];
            let message =
                format!("cannot sum column \"{}\" of type {}", column.name, column.sql_type);
            Error::new(ErrorKind::WrongType, message).with_hint(
                "Integers and numeric(p, s) of up to 64 digits can be summed. \
                 Floats and plain numeric need the index option scale.",
            )
        })
    }

    /// Takes out all that depends on the table's rows, and gives `capacity` as the number of keys.
    pub(crate) fn conceal_rows(&mut self, capacity: u64) {
        self.sizes = Sizes { keys: capacity, build: BuildId([0; 16]), shapes: Shapes::default() };
        self.key_columns.iter_mut().for_each(|column| column.has_nulls = None);
        // That a column is declared NOT NULL does not depend on the rows.
        for column in &mut self.value_columns {
            column.has_nulls.take_if(|has_nulls| *has_nulls);
        }
    }

    /// Fails unless the index keeps each row's values, and not only each key's totals.
    pub(crate) fn require_rows(&self, purpose: &str) -> Result<()> {
        if self.layout.joins() {
            return Ok(());
        }
        let message = format!("index {} keeps no rows for {purpose}", self.name);
        Err(Error::new(ErrorKind::Unsupported, message)
            .with_detail("Its option max_join_bytes is 0.")
            .with_hint("The table's owner can reset that option, then REINDEX."))
    }

    /// Fails unless this build makes the same digest of a key as the index's does.
    pub fn require_current_rules(&self) -> Result<()> {
        if self.layout.key.rules_are_current() {
            return Ok(());
        }
        let message =
            format!("index {} normalizes keys by other rules than this client has", self.name);
        Err(Error::new(ErrorKind::Unsupported, message)
            .with_detail("The two are of different releases, or have different telephone tables.")
            .with_hint("Use the server's release of pg_psi, or ask the table's owner to REINDEX."))
    }
}
