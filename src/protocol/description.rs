//! What a partner is told about an index before it asks anything.

use super::link::{WIRE_VERSION, open_versioned};
use super::rights::Rights;
use crate::codec::Writer;
use crate::crypto::hash::hash;
use crate::error::{Error, ErrorKind, Result};
use crate::store::payload::Width;
use crate::store::{BuildId, Index, Layout, Manifest, Shapes, Source};

/// The start of a bound identity, which is the same at every origin.
const CLAIM_BYTES: usize = 4;

/// An index, as one role sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    /// Qualified by its schema, and quoted where SQL needs it.
    pub name: String,
    /// Names the client's cache of this index. It outlasts rebuilds, and is the same on replicas.
    pub identity: [u8; 16],
    pub layout: Layout,
    /// One for each of the layout's key columns.
    pub key_columns: Vec<Column>,
    /// One for each of the layout's INCLUDE columns, granted or not.
    pub value_columns: Vec<Column>,
    pub rights: Rights,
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
}

impl Column {
    #[doc(hidden)]
    pub fn new(name: String, sql_type: String) -> Self {
        Self { name, sql_type }
    }
}

/// The index as of its last merge, for planning; a query learns the present sizes itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes {
    pub keys: u64,
    pub(crate) build: BuildId,
    pub(crate) shapes: Shapes,
}

impl Sizes {
    /// A guess at the width of most payloads in a column.
    pub(super) fn usual_width(&self, column: usize) -> Width {
        let in_bins = self.shapes.bins.as_ref().and_then(|shape| shape.columns.get(column)?.width);
        in_bins.unwrap_or(Width(4))
    }

    /// Reads one block.
    pub fn read(index: &Index, source: &mut dyn Source) -> Result<Self> {
        let Manifest { summary, shapes } = Manifest::read(index, source)?;
        Ok(Self { keys: summary.keys, build: index.build, shapes })
    }
}

impl Description {
    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        writer.u8(WIRE_VERSION).str(&self.name).raw(&self.identity);
        self.encode_definition(&mut writer);
        self.rights.encode(&mut writer);
        self.sizes.shapes.encode(writer.varint(self.sizes.keys).raw(&self.sizes.build.0));
        // A place for a later release to say more, which this one ignores.
        writer.bytes(&[]);
        writer.finish_with_checksum()
    }

    fn encode_definition(&self, writer: &mut Writer) {
        self.layout.encode(writer);
        for column in self.key_columns.iter().chain(&self.value_columns) {
            writer.str(&column.name).str(&column.sql_type);
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = open_versioned(bytes)?;
        let (name, identity) = (reader.str()?.into(), reader.array()?);
        let layout = Layout::decode(&mut reader)?;
        let mut columns = |count: usize| -> Result<Vec<Column>> {
            let mut column =
                || Ok(Column { name: reader.str()?.into(), sql_type: reader.str()?.into() });
            (0..count).map(|_| column()).collect()
        };
        let key_columns = columns(layout.key.columns().len())?;
        let value_columns = columns(layout.values.len())?;
        let rights = Rights::decode(&mut reader)?;
        let (keys, build) = (reader.count(1 << 40)? as u64, BuildId(reader.array()?));
        let sizes = Sizes { keys, build, shapes: Shapes::decode(&mut reader, &layout)? };
        reader.bytes()?;
        reader.finish()?;
        Ok(Self { name, identity, layout, key_columns, value_columns, rights, sizes })
    }

    /// A server chooses its indexes' identities, and must not write to another's cached filters.
    /// So a client ties the identity to where it connected.
    pub fn bind_to_origin(&mut self, origin: &[u8]) {
        let claim: [u8; 16] = hash("psi/v1/claimed-identity", &[&self.identity]);
        self.identity = hash("psi/v1/cached-filter", &[&self.identity, origin]);
        self.identity[..CLAIM_BYTES].copy_from_slice(&claim[..CLAIM_BYTES]);
    }

    /// Whether that may be this index's identity at another origin, such as a replica.
    pub(super) fn resembles(&self, identity: &[u8; 16]) -> bool {
        *identity != self.identity && identity[..CLAIM_BYTES] == self.identity[..CLAIM_BYTES]
    }

    /// Fails unless this build makes the same digest of a key as the index's does.
    pub fn require_current_rules(&self) -> Result<()> {
        if self.layout.key.rules_are_current() {
            return Ok(());
        }
        let message =
            format!("index {} normalizes keys by other rules than this client has", self.name);
        Err(Error::new(ErrorKind::Unsupported, message)
            .with_detail("They were built with different Unicode or telephone tables.")
            .with_hint(
                "Build the client as the server was built, or ask the table's owner to REINDEX.",
            ))
    }

    /// Changes with whatever a client relies on when it prepares a request; a plain
    /// rebuild leaves it alone.
    pub(super) fn definition(&self) -> [u8; 16] {
        let mut writer = Writer::new();
        self.encode_definition(&mut writer);
        hash("psi/v1/definition", &[&writer.0])
    }
}
