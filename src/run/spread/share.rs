//! What one part of a count, a sum or a report hands to whoever makes the total. It holds no key.

use std::collections::HashMap;

use ethnum::I256;

use crate::codec::{Reader, Writer};
use crate::error::{Error, Result};
use crate::protocol::vole::ClientShare;
use crate::protocol::{GroupTotals, Grouped};
use crate::query::layers::{decode_labels, encode_labels};
use crate::query::{Labels, Part};

pub(super) struct Share {
    pub part: u32,
    /// The keys that were in more of the client's groups than the grant allows.
    pub cut_keys: u64,
    pub content: Vec<u8>,
}

impl Share {
    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        writer.count(self.part as usize).u64(self.cut_keys).raw(&self.content);
        writer.finish_with_checksum()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::message(bytes).before_checksum("cut off or damaged")?;
        let (part, cut_keys) = (reader.count(Part::MOST as usize)? as u32, reader.u64()?);
        Ok(Self { part, cut_keys, content: reader.rest().into() })
    }
}

pub(super) fn of_sealed(ClientShare { numbers, sealed, outcome }: ClientShare) -> Vec<u8> {
    let mut writer = Writer::new();
    writer.bytes(&numbers).bytes(&sealed).option(outcome.err(), write_error);
    writer.finish()
}

pub(super) fn to_sealed(content: Vec<u8>) -> Result<ClientShare> {
    let mut reader = Reader::message(&content);
    let (numbers, sealed) = (reader.bytes()?.into(), reader.bytes()?.into());
    Ok(ClientShare { numbers, sealed, outcome: reader.option(read_error)?.map_or(Ok(()), Err) })
}

/// For totals that the client has worked out from the rows. Each group comes with its identity.
pub(super) fn of_local(groups: Vec<(Vec<u8>, GroupTotals)>) -> Vec<u8> {
    let mut writer = Writer::new();
    for (identity, GroupTotals { own_group, labels, totals }) in groups {
        writer.bytes(&identity).u32(own_group).count(labels.len()).bytes(&encode_labels(&labels));
        writer.list(&totals.unwrap_or_default(), |writer, total| {
            _ = writer.raw(&total.to_le_bytes())
        });
    }
    writer.finish()
}

/// No key is in two parts, so even the numbers of distinct keys add up.
pub(super) fn add_local(contents: impl Iterator<Item = Vec<u8>>) -> Result<Grouped> {
    let mut found = HashMap::<Vec<u8>, (u32, Labels, Vec<I256>)>::new();
    for content in contents {
        let reader = &mut Reader::message(&content);
        while !reader.is_empty() {
            let (identity, own_group, groupings) =
                (reader.bytes()?, reader.u32()?, reader.count(1 << 16)?);
            let labels = decode_labels(reader.bytes()?, groupings)?;
            let totals = reader.list(1 << 16, |reader| reader.array().map(I256::from_le_bytes))?;
            let zeros = vec![I256::ZERO; totals.len()];
            let (.., sums) = found.entry(identity.into()).or_insert((own_group, labels, zeros));
            sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = sum.saturating_add(total));
        }
    }
    let group =
        |(own_group, labels, totals)| GroupTotals { own_group, labels, totals: Some(totals) };
    Ok(Grouped { groups: found.into_values().map(group).collect(), margins: None, min_count: 0 })
}

pub(super) fn write_error(writer: &mut Writer, error: Error) {
    writer.str(error.sqlstate()).str(error.message());
    for text in [error.constraint(), error.detail(), error.hint()] {
        writer.option(text, |writer, text| _ = writer.str(text));
    }
}

pub(super) fn read_error(reader: &mut Reader) -> Result<Error> {
    let (sqlstate, message) = (reader.str()?, reader.str()?);
    let error = Error::remote(sqlstate, reader.option(Reader::str)?, message);
    let error = reader.option(Reader::str)?.into_iter().fold(error, Error::with_detail);
    Ok(reader.option(Reader::str)?.into_iter().fold(error, Error::with_hint))
}
