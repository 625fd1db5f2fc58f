//! The client's payloads: from the long tables, or from pieces in the bins.

use std::collections::HashMap;

use super::Params;
use crate::codec::Writer;
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::protocol::query::{JoinedRow, rows_of_columns};
use crate::protocol::request::Request;
use crate::protocol::table::Client;
use crate::store::bins::long::{Locator, block_number, locator, read_record};
use crate::store::bins::shape::PIECE_BITS;
use crate::store::bins::{BinsShape, item};
use crate::store::payload;

/// The long payloads of the client's own keys.
pub(super) type Long = HashMap<Locator, Option<Vec<u8>>>;

/// The blocks that a request downloads, in order.
pub(super) fn long_blocks(request: &Request, params: &Params) -> impl Iterator<Item = u64> {
    let columns = request.columns().filter(|_| request.keys > 0);
    columns.flat_map(|at| {
        (0..params.shape.columns[at].long_blocks).map(move |block| block_number(at, block))
    })
}

/// Fetches every long payload of the asked columns, whatever the client's keys are.
pub(super) fn download(client: &mut Client, params: &Params, tags: &[Tag]) -> Result<Long> {
    const WINDOW_BLOCKS: usize = 32;
    let own = client
        .request
        .columns()
        .flat_map(|column| tags.iter().map(move |tag| locator(tag, column)));
    let mut long: Long = own.map(|locator| (locator, None)).collect();
    let blocks = long_blocks(client.request, params).count();
    client.link.fetch_all(&[], blocks, WINDOW_BLOCKS, client.host, |_, reply| {
        while !reply.is_empty() {
            let (locator, sealed) = read_record(reply)?;
            long.entry(locator).and_modify(|own| *own = Some(sealed.to_vec()));
        }
        Ok(())
    })?;
    Ok(long)
}

/// Each key's rows, from the pieces of those that matched.
pub(super) fn rows(
    request: &Request,
    shape: &BinsShape,
    tags: &[Tag],
    found: Vec<Option<Vec<u32>>>,
    long: &Long,
) -> Result<Vec<Vec<JoinedRow>>> {
    let rows = |(tag, pieces): (&Tag, Option<Vec<u32>>)| {
        let Some(pieces) = pieces else { return Ok(Vec::new()) };
        if request.fields.is_empty() {
            return Ok(vec![vec![Some(item::row_count(tag, &pieces).to_le_bytes().into())]]);
        }
        let mut pieces = pieces.into_iter().map(|piece| u64::from(piece) & ((1 << PIECE_BITS) - 1));
        let column = |column: usize| {
            let mut inline = Writer::new();
            inline.packed(pieces.by_ref().take(shape.pieces(column).len()), PIECE_BITS);
            inline.0.truncate(shape.columns[column].width.map_or(0, |width| width.sealed_bytes()));
            payload::open(tag, column, long[&locator(tag, column)].as_ref().unwrap_or(&inline.0))
        };
        rows_of_columns(request.columns().map(column).collect::<Result<_>>()?)
    };
    tags.iter().zip(found).map(rows).collect()
}
