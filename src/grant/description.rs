//! What a partner is told about an index before it asks anything.
//!
//! It is sent before the two sides have agreed on a version. So it starts in a way that every
//! release can read, and whatever is newer than that goes in the tagged fields at its end.

use super::{Privacy, Rights};
use crate::codec::{Reader, Writer};
use crate::crypto::hash::hash;
use crate::error::Result;
use crate::key::Decimal;
use crate::query::{Column, DimensionKind, IndexInfo, Measure, QueryKind, Sizes, Terms};
use crate::store::{BuildId, Layout, Shapes, SumType};
use crate::wire::{Field, FieldWriter, Fields, Side, Versions};

/// The first byte. It stays 1 in every release, and so does the layout up to the tagged fields.
const OPENING: u8 = 1;

/// The oldest and the newest version of the wire that the server speaks.
const VERSIONS: Field = Field::optional(1);
/// For every column, how its values compare.
const ORDERS: Field = Field::optional(2);
/// For every column, whether it has NULLs.
const NULLS: Field = Field::optional(3);
const BUDGET: Field = Field::optional(4);
/// Only for a grant with `epsilon`.
const PRIVACY: Field = Field::required(5);
/// The granted dimensions, and for every INCLUDE column how a report reads it.
const DIMENSIONS: Field = Field::optional(6);
const SAMPLE_SIZE: Field = Field::optional(7);
const KNOWN: &[Field] = &[VERSIONS, ORDERS, NULLS, BUDGET, PRIVACY, DIMENSIONS, SAMPLE_SIZE];

/// An index, as one role sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub index: IndexInfo,
    pub rights: Rights,
    pub budget: Budget,
}

/// Where the role's `keys_per_day` and `epsilon_per_month` stand. Only `psi.describe` fills it in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    /// `None` is no limit.
    pub keys_left: Option<u64>,
    /// In millionths; `None` if the grant has no `epsilon`.
    pub epsilon_left: Option<u64>,
    /// Whether the server is a standby, which needs the primary's ticket for a query.
    pub needs_ticket: bool,
}

impl Description {
    /// Under `epsilon` it has nothing that depends on the table's rows, and so neither have the
    /// checks that go by it.
    pub fn new(mut index: IndexInfo, mut rights: Rights) -> Self {
        if let Some(privacy) = &mut rights.privacy {
            index.conceal_rows(privacy.capacity);
            let is_granted = |name: &String| rights.columns.contains(name);
            privacy.bounds.retain(|bounds| bounds.measure.column().is_none_or(is_granted));
            privacy.labels.retain(|of| rights.dimensions.contains(&of.column));
        }
        Self { index, rights, budget: Budget::default() }
    }

    /// Under `epsilon`, each figure that may be asked for, and its 95% margin if a query spends all
    /// that it may on that alone.
    pub fn margins(&self) -> Vec<(Measure, Decimal)> {
        let Rights { queries, columns, privacy: Some(privacy), .. } = &self.rights else {
            return Vec::new();
        };
        let count = queries.contains(&QueryKind::Count).then_some(Measure::Keys);
        let sums = columns.iter().cloned().map(Measure::Sum).chain([Measure::Rows]);
        let measures = count.into_iter().chain(sums.filter(|_| queries.contains(&QueryKind::Sum)));
        let with_margin = |measure| privacy.margin(&measure, &self.index).map(|of| (measure, of));
        measures.filter_map(with_margin).collect()
    }

    /// What a protocol must enforce.
    pub(crate) fn terms(&self) -> Terms {
        let noise = self.rights.privacy.as_ref().map(|privacy| privacy.terms(&self.index));
        Terms {
            min_count: self.rights.min_count,
            noise,
            columns: self.index.value_columns.clone(),
            part: None,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        writer.u8(OPENING).str(&self.index.name).raw(&self.index.identity);
        self.encode_definition(&mut writer);
        self.rights.encode(&mut writer);
        self.granted_shapes()
            .encode(writer.varint(self.index.sizes.keys).raw(&self.index.sizes.build.0));
        writer.bytes(&self.encode_fields());
        writer.finish_with_checksum()
    }

    fn encode_definition(&self, writer: &mut Writer) {
        self.granted_layout().encode(writer);
        for column in self.columns() {
            writer.str(&column.name).str(&column.sql_type);
        }
    }

    fn columns(&self) -> impl Iterator<Item = &Column> {
        self.index.key_columns.iter().chain(&self.index.value_columns)
    }

    fn columns_mut(&mut self) -> impl Iterator<Item = &mut Column> {
        self.index.key_columns.iter_mut().chain(&mut self.index.value_columns)
    }

    /// For each INCLUDE column, whether it is granted.
    pub(crate) fn granted(&self) -> Vec<bool> {
        self.index
            .value_columns
            .iter()
            .map(|column| self.rights.columns.contains(&column.name))
            .collect()
    }

    /// The shapes, less the sizes of columns that are not granted.
    fn granted_shapes(&self) -> Shapes {
        let shapes = &self.index.sizes.shapes;
        let bins = shapes.bins.as_ref().map(|bins| bins.showing(&self.granted()));
        Shapes { bins, ..shapes.clone() }
    }

    /// The layout, less what it tells of the types of columns that are not granted. Whether one
    /// can be summed stays, since a client checks the shape of the bins against that.
    fn granted_layout(&self) -> Layout {
        let mut layout = self.index.layout.clone();
        for (value, is_granted) in layout.values.iter_mut().zip(self.granted()) {
            if !is_granted {
                value.binary = false;
                value.sum = value.sum.map(|_| SumType { scale: 0, digits: 0 });
            }
        }
        layout
    }

    fn encode_fields(&self) -> Vec<u8> {
        let mut fields = FieldWriter::default();
        fields.put(VERSIONS, |writer| Versions::SPOKEN.encode(writer));
        fields.put(ORDERS, |writer| {
            for column in self.columns() {
                writer.option(column.order.as_deref(), |writer, order| _ = writer.bytes(order));
            }
        });
        fields.put(NULLS, |writer| {
            for column in self.columns() {
                writer.option(column.has_nulls, |writer, has_nulls| _ = writer.bool(has_nulls));
            }
        });
        if self.budget != Budget::default() {
            let Budget { keys_left, epsilon_left, needs_ticket } = self.budget;
            fields.put(BUDGET, |writer| {
                for left in [keys_left, epsilon_left] {
                    writer.option(left, |writer, left| _ = writer.u64(left));
                }
                writer.bool(needs_ticket);
            });
        }
        if let Some(privacy) = &self.rights.privacy {
            fields.put(PRIVACY, |writer| privacy.encode(writer));
        }
        fields.put(DIMENSIONS, |writer| self.encode_dimensions(writer));
        if let Some(size) = self.rights.sample_size {
            fields.put(SAMPLE_SIZE, |writer| _ = writer.u64(size));
        }
        fields.finish()
    }

    fn encode_dimensions(&self, writer: &mut Writer) {
        writer.list(&self.rights.dimensions, |writer, name| _ = writer.str(name));
        for column in &self.index.value_columns {
            writer.option(column.kind.as_ref(), |writer, kind| {
                let mut encoded = Writer::new();
                kind.encode(&mut encoded);
                writer.bytes(&encoded.0);
            });
        }
    }

    fn decode_fields(&mut self, bytes: &[u8]) -> Result<()> {
        let fields = Fields::read(bytes, KNOWN, Side::Client)?;
        let offered = fields.get(VERSIONS, Versions::decode)?.unwrap_or(Versions::FIRST);
        offered.require_common(Side::Client)?;
        fields.get(ORDERS, |reader| {
            for column in self.columns_mut() {
                column.order = reader.option(Reader::bytes)?.map(Vec::from);
            }
            Ok(())
        })?;
        fields.get(NULLS, |reader| {
            for column in self.columns_mut() {
                column.has_nulls = reader.option(Reader::bool)?;
            }
            Ok(())
        })?;
        let budget = fields.get(BUDGET, |reader| {
            let (keys_left, epsilon_left) =
                (reader.option(Reader::u64)?, reader.option(Reader::u64)?);
            Ok(Budget { keys_left, epsilon_left, needs_ticket: reader.bool()? })
        })?;
        self.budget = budget.unwrap_or_default();
        self.rights.privacy = fields.get(PRIVACY, Privacy::decode)?;
        self.rights.sample_size = fields.get(SAMPLE_SIZE, Reader::u64)?;
        fields.get(DIMENSIONS, |reader| {
            self.rights.dimensions =
                reader.list(Layout::MAX_COLUMNS, |reader| reader.str().map(String::from))?;
            for column in &mut self.index.value_columns {
                let encoded = reader.option(Reader::bytes)?;
                column.kind = encoded.map(DimensionKind::decode).transpose()?.flatten();
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Fails if the server speaks no version of the wire that this release does.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::message(bytes).before_checksum("cut off or damaged")?;
        let opening = reader.u8()?;
        reader.require(opening == OPENING, "it is no description of an index")?;
        let (name, identity) = (reader.str()?.into(), reader.array()?);
        let layout = Layout::decode(&mut reader)?;
        let mut columns = |count: usize| -> Result<Vec<Column>> {
            let mut column = || Ok(Column::new(reader.str()?.into(), reader.str()?.into()));
            (0..count).map(|_| column()).collect()
        };
        let key_columns = columns(layout.key.columns().len())?;
        let value_columns = columns(layout.values.len())?;
        let rights = Rights::decode(&mut reader)?;
        let (keys, build) = (reader.count(1 << 40)? as u64, BuildId(reader.array()?));
        let sizes = Sizes { keys, build, shapes: Shapes::decode(&mut reader, &layout)? };
        let index = IndexInfo { name, identity, layout, key_columns, value_columns, sizes };
        let mut description = Self { index, rights, budget: Budget::default() };
        description.decode_fields(reader.bytes()?)?;
        reader.finish().map(|()| description)
    }

    /// Changes with whatever a client relies on when it prepares a request; a plain
    /// rebuild leaves it alone.
    pub(crate) fn definition(&self) -> [u8; 16] {
        let mut writer = Writer::new();
        self.encode_definition(&mut writer);
        self.rights.privacy.iter().for_each(|privacy| privacy.encode(&mut writer));
        self.encode_dimensions(&mut writer);
        // A report asks for other totals of a column that cannot be NULL.
        for column in &self.index.value_columns {
            writer.bool(column.has_nulls == Some(false));
        }
        hash("psi/v1/definition", &[&writer.0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::testing::Fixture;

    #[test]
    fn a_client_ignores_an_unknown_optional_field_and_refuses_a_required_one() {
        let plain = Fixture::new(0..3).description();
        let mut told = plain.clone();
        told.index.key_columns[0].has_nulls = Some(true);
        told.budget = Budget { keys_left: Some(7), epsilon_left: Some(0), needs_ticket: true };
        told.index.value_columns[0].order = Some(b"an order".into());
        assert_eq!(Description::decode(&told.encode()).unwrap(), told);
        assert_eq!(told.definition(), plain.definition());

        let with_later = |field: Field| {
            let mut later = FieldWriter::default();
            later.put(field, |writer| _ = writer.str("from a later release"));
            [told.encode_fields(), later.finish()].concat()
        };
        let (later, mut read) = (with_later(Field::optional(1000)), plain);
        read.decode_fields(&later).unwrap();
        assert_eq!(read, told);
        assert!(read.decode_fields(&later[..later.len() - 1]).is_err());
        let refusal = read.decode_fields(&with_later(Field::required(1000))).unwrap_err();
        assert!(refusal.hint().unwrap().starts_with("Upgrade the client"));
    }

    #[test]
    fn the_scale_of_an_ungranted_column_is_not_sent() {
        let mut narrow = Fixture::new(0..3).description();
        (narrow.rights.columns, narrow.index.value_columns) = (Vec::new(), vec![Column::blank()]);
        let mut other = narrow.clone();
        other.index.layout.values[0].sum = Some(SumType { scale: 7, digits: 9 });
        assert_eq!(other.encode(), narrow.encode());
        assert_eq!(Description::decode(&other.encode()).unwrap().definition(), other.definition());
    }
}
