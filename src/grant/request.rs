//! The request that opens a query: all that the server learns, checks and charges for.
//!
//! It is the version of the wire, and then tagged fields. These have their total length in front,
//! since a request that was cut off between two fields would otherwise ask for something else.

use super::Description;
use crate::codec::{Reader, Writer};
use crate::crypto::hash::hash;
use crate::crypto::random::random;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::Protocol;
use crate::query::{Breakdown, Epsilon, Measure, Part, Task, Wanted};
use crate::store::Layout;
use crate::wire::{Field, FieldWriter, Fields, Side, Versions, WIRE_VERSION};

const ID: Field = Field::required(1);
const DEFINITION: Field = Field::required(2);
const PROTOCOL: Field = Field::required(3);
const KEYS: Field = Field::required(4);
/// The columns of a join. A request with neither this nor measures is for an intersection.
const COLUMNS: Field = Field::required(5);
const MEASURES: Field = Field::required(6);
/// Only for a weighted sum.
const WEIGHT_BITS: Field = Field::required(7);
/// Only under a grant with `epsilon`, in millionths.
const EPSILON: Field = Field::required(8);
/// Only for totals with conditions, groupings or a window.
const BREAKDOWN: Field = Field::required(9);
/// The number of the client's groups and the most that a key is in, unless both are 1.
const OWN_GROUPS: Field = Field::required(10);
const SAMPLE_SIZE: Field = Field::required(11);
/// The number of parts, in every step of a query that has some.
const PARTS: Field = Field::required(12);
/// In a part and in a total.
const PASS: Field = Field::required(13);
const PART: Field = Field::required(14);
const SEALS: Field = Field::required(15);
const KNOWN: &[Field] = &[
    ID,
    DEFINITION,
    PROTOCOL,
    KEYS,
    COLUMNS,
    MEASURES,
    WEIGHT_BITS,
    EPSILON,
    BREAKDOWN,
    OWN_GROUPS,
    SAMPLE_SIZE,
    PARTS,
    PASS,
    PART,
    SEALS,
];

/// What a request does of its query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// All of it, on one connection.
    Whole,
    /// Pays for it on the primary, and gets its [pass](super::Pass).
    Start,
    /// Runs the task's part, on any server.
    Part { pass: Vec<u8> },
    /// Opens a count or a sum on the primary, from the sealed share of each part in their order.
    Total { pass: Vec<u8>, seals: Vec<Vec<u8>> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub protocol: Protocol,
    pub task: Task,
    pub step: Step,
    /// Drawn by the client; every later message carries it.
    pub(crate) id: [u8; 8],
    /// Of the index, as the client saw it.
    definition: [u8; 16],
    /// Of the bytes as they were sent, with any field that this release ignores. So a standby and
    /// a primary of different releases agree on what a ticket is for.
    pub(super) fingerprint: [u8; 32],
}

impl Request {
    pub(crate) fn new(description: &Description, task: Task, protocol: Protocol) -> Self {
        let definition = description.definition();
        let request = Self {
            protocol,
            task,
            step: Step::Whole,
            id: [0; 8],
            definition,
            fingerprint: [0; 32],
        };
        request.at_step(Step::Whole)
    }

    /// Another request of the same query.
    #[must_use]
    pub fn at_step(&self, step: Step) -> Self {
        let request = Self { task: self.task.clone(), step, id: random(), ..*self };
        Self { fingerprint: fingerprint(&request.encode()), ..request }
    }

    #[must_use]
    pub fn of_part(&self, number: u32, pass: &[u8]) -> Self {
        let task = Task { part: Part { number, ..self.task.part }, ..self.task.clone() };
        Self { task, step: Step::Start, ..*self }.at_step(Step::Part { pass: pass.into() })
    }

    /// Whether it is a part that shows its answer. The primary must know of every run of such a
    /// part, and charge for all but the first. Any other part is free.
    pub fn is_metered_part(&self) -> bool {
        matches!(self.step, Step::Part { .. }) && self.task.kind().shows_matches()
    }

    /// A hash of all that the steps of one query have in common.
    pub(super) fn question(&self) -> [u8; 32] {
        let task = Task { part: Part { number: 0, ..self.task.part }, ..self.task.clone() };
        fingerprint(&Self { task, step: Step::Start, id: [0; 8], ..*self }.encode())
    }

    /// The keys that it asks about: all of its query's, or a part's share of them.
    pub fn keys(&self) -> u64 {
        self.share_of(self.task.keys)
    }

    /// The keys that it takes from a budget if it is charged, which may be more than it asks about.
    pub fn charge(&self) -> u64 {
        self.share_of((self.protocol.spec().charge)(&self.task))
    }

    fn share_of(&self, whole: u64) -> u64 {
        match self.step {
            Step::Part { .. } => whole.div_ceil(self.task.part.count.into()),
            _ => whole,
        }
    }

    /// Fails unless the described index can answer this, and its rights allow it.
    pub fn authorize(&self, description: &Description) -> Result<()> {
        if self.definition != description.definition() {
            let name = &description.index.name;
            let message = format!("index {name} changed while the query was being prepared");
            return Err(Error::new(ErrorKind::Changed, message).with_hint("Run the query again."));
        }
        description.authorize_task(&self.task)?;
        description.authorize_protocol(&self.task, self.protocol)?;
        match self.step {
            Step::Whole => Ok(()),
            _ if self.protocol != Protocol::Vole => {
                let message = format!("protocol {} cannot run in parts", self.protocol);
                Err(Error::new(ErrorKind::Unsupported, message).with_hint("Use vole, or one job."))
            }
            Step::Start => description.authorize_start(&self.task),
            Step::Total { .. } if self.task.kind().shows_matches() => {
                Err(Error::malformed("the query has no total"))
            }
            // The pass shows that the number of parts was allowed.
            Step::Part { .. } | Step::Total { .. } => Ok(()),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        frame(&self.encode_fields())
    }

    fn encode_fields(&self) -> Vec<u8> {
        let mut fields = FieldWriter::default();
        fields.put(ID, |writer| _ = writer.raw(&self.id));
        fields.put(DEFINITION, |writer| _ = writer.raw(&self.definition));
        fields.put(PROTOCOL, |writer| _ = writer.u8(self.protocol as u8));
        fields.put(KEYS, |writer| _ = writer.u64(self.task.keys));
        match &self.task.wanted {
            Wanted::Matches | Wanted::Sample(_) => {}
            Wanted::Rows(columns) => fields.put(COLUMNS, |writer| {
                writer.list(columns, |writer, position| _ = writer.count(*position));
            }),
            Wanted::Totals { measures, is_weighted, .. } => {
                fields.put(MEASURES, |writer| _ = writer.list(measures, encode_measure));
                if *is_weighted {
                    fields.put(WEIGHT_BITS, |writer| _ = writer.u16(self.task.weight_bits as u16));
                }
            }
        }
        if let Some(epsilon) = self.task.epsilon {
            fields.put(EPSILON, |writer| _ = writer.u64(epsilon.millionths()));
        }
        if let Some(breakdown) = self.task.wanted.breakdown().filter(|all| !all.is_empty()) {
            fields.put(BREAKDOWN, |writer| breakdown.encode(writer));
        }
        if let Task { own_groups, seats, .. } = self.task
            && (own_groups, seats) != (1, 1)
        {
            fields.put(OWN_GROUPS, |writer| _ = writer.u32(own_groups).u32(seats));
        }
        if let Wanted::Sample(size) = self.task.wanted {
            fields.put(SAMPLE_SIZE, |writer| _ = writer.u64(size));
        }
        if self.step != Step::Whole {
            fields.put(PARTS, |writer| _ = writer.u32(self.task.part.count));
        }
        if let Step::Part { pass } | Step::Total { pass, .. } = &self.step {
            fields.put(PASS, |writer| _ = writer.bytes(pass));
        }
        match &self.step {
            Step::Whole | Step::Start => {}
            Step::Part { .. } => fields.put(PART, |writer| _ = writer.u32(self.task.part.number)),
            Step::Total { seals, .. } => {
                fields.put(SEALS, |writer| {
                    _ = writer.list(seals, |writer, seal| _ = writer.bytes(seal))
                });
            }
        }
        fields.finish()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::message(bytes);
        Versions::only(reader.u8()?).require_common(Side::Server)?;
        let fields = Fields::read(reader.bytes()?, KNOWN, Side::Server)?;
        reader.finish()?;
        let protocol = Protocol::from_code(fields.expect(PROTOCOL, Reader::u8)?);
        let most = Layout::MAX_COLUMNS;
        let columns = fields.get(COLUMNS, |reader| reader.list(most, decode_column))?;
        let measures = fields.get(MEASURES, |reader| reader.list(2 * most + 2, decode_measure))?;
        let weight_bits = fields.get(WEIGHT_BITS, Reader::u16)?;
        let breakdown = fields.get(BREAKDOWN, Breakdown::decode)?;
        let own_groups = fields.get(OWN_GROUPS, |reader| Ok((reader.u32()?, reader.u32()?)))?;
        let is_of_totals = weight_bits.is_some() || breakdown.is_some() || own_groups.is_some();
        let wanted = match (columns, measures, fields.get(SAMPLE_SIZE, Reader::u64)?) {
            (None, None, None) if !is_of_totals => Wanted::Matches,
            (Some(columns), None, None) if !is_of_totals => Wanted::Rows(columns),
            (None, None, Some(size)) if !is_of_totals => Wanted::Sample(size),
            (None, Some(measures), None) if weight_bits != Some(0) => Wanted::Totals {
                measures,
                is_weighted: weight_bits.is_some(),
                breakdown: breakdown.unwrap_or_default(),
            },
            _ => return Err(Error::malformed("its fields make no question")),
        };
        let keys = fields.expect(KEYS, Reader::u64)?;
        let epsilon = fields.get(EPSILON, |reader| {
            Epsilon::from_millionths(reader.u64()?).map_err(Error::malformed)
        })?;
        let (own_groups, seats) = own_groups.unwrap_or((1, 1));
        let weight_bits = weight_bits.map_or(0, u32::from);
        let (step, part) = decode_step(&fields)?;
        Ok(Self {
            step,
            protocol: protocol.ok_or_else(|| Error::malformed("unknown protocol"))?,
            task: Task { wanted, keys, weight_bits, epsilon, own_groups, seats, part },
            id: fields.expect(ID, Reader::array)?,
            definition: fields.expect(DEFINITION, Reader::array)?,
            fingerprint: fingerprint(bytes),
        })
    }
}

fn decode_step(fields: &Fields) -> Result<(Step, Part)> {
    let owned = |reader: &mut Reader| reader.bytes().map(Vec::from);
    let (count, number) = (fields.get(PARTS, Reader::u32)?, fields.get(PART, Reader::u32)?);
    let seals = fields.get(SEALS, |reader| reader.list(Part::MOST as usize, owned))?;
    let step = match (count, fields.get(PASS, owned)?, number, seals) {
        (None, None, None, None) => Step::Whole,
        (Some(_), None, None, None) => Step::Start,
        (Some(_), Some(pass), Some(_), None) => Step::Part { pass },
        (Some(_), Some(pass), None, Some(seals)) => Step::Total { pass, seals },
        _ => return Err(Error::malformed("its fields make no step of a query")),
    };
    let part = Part { number: number.unwrap_or(0), count: count.unwrap_or(1) };
    if part.number >= part.count || part.count > Part::MOST {
        return Err(Error::malformed("a part is out of range"));
    }
    Ok((step, part))
}

fn fingerprint(bytes: &[u8]) -> [u8; 32] {
    hash("psi/v2/request", &[bytes])
}

fn frame(fields: &[u8]) -> Vec<u8> {
    let mut writer = Writer::new();
    writer.u8(WIRE_VERSION).bytes(fields);
    writer.finish()
}

fn decode_column(reader: &mut Reader) -> Result<usize> {
    reader.count(Layout::MAX_COLUMNS)
}

fn encode_measure(writer: &mut Writer, measure: &Measure<usize>) {
    match measure {
        Measure::Keys => writer.u8(0),
        Measure::Rows => writer.u8(1),
        Measure::Sum(position) => writer.u8(2).count(*position),
        Measure::Values(position) => writer.u8(3).count(*position),
    };
}

fn decode_measure(reader: &mut Reader) -> Result<Measure<usize>> {
    match reader.u8()? {
        0 => Ok(Measure::Keys),
        1 => Ok(Measure::Rows),
        2 => decode_column(reader).map(Measure::Sum),
        3 => decode_column(reader).map(Measure::Values),
        _ => Err(reader.invalid("unknown measure")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::testing::Fixture;

    #[test]
    fn a_server_ignores_an_unknown_optional_field_and_refuses_a_required_one() {
        let description = Fixture::new(0..3).description();
        let task = description.task(&Wanted::Rows(vec!["value".into()]), 5).unwrap();
        let request = Request::new(&description, task, Protocol::Bins);
        let with_later = |field: Field| {
            let mut later = FieldWriter::default();
            later.put(field, |writer| _ = writer.str("from a later release"));
            Request::decode(&frame(&[request.encode_fields(), later.finish()].concat()))
        };
        let read = with_later(Field::optional(1000)).unwrap();
        assert_eq!(read.encode(), request.encode());
        assert_ne!(read.fingerprint, request.fingerprint, "a ticket covers what was ignored");
        assert_eq!(Request::decode(&request.encode()).unwrap(), request);
        let refusal = with_later(Field::required(1000)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        assert!(refusal.hint().unwrap().starts_with("Upgrade the server"));
        assert_eq!(with_later(KEYS).unwrap_err().kind(), ErrorKind::Malformed);
    }
}
