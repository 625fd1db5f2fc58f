//! The client's payloads: from the long tables, or from pieces in the bins.

use crate::codec::Writer;
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::protocol::parts::long::OwnPayloads;
use crate::protocol::parts::role::ClientSide;
use crate::query::{FoundRows, Task};
use crate::store::bins::shape::PIECE_BITS;
use crate::store::bins::{BinsShape, item};

/// Fetches every long payload of the asked columns, and keeps the client's own.
pub(super) fn download(
    client: &mut ClientSide,
    shape: &BinsShape,
    tags: &[Tag],
) -> Result<OwnPayloads> {
    let columns = client.task.columns().filter(|_| !tags.is_empty());
    let blocks = columns.map(|column| shape.columns[column].long_blocks).sum();
    OwnPayloads::download(client, tags, blocks)
}

/// Each key's rows, from the pieces of those that matched.
pub(super) fn rows(
    task: &Task,
    names: Vec<String>,
    shape: &BinsShape,
    tags: &[Tag],
    found: Vec<Option<Vec<u32>>>,
    long: &OwnPayloads,
) -> Result<FoundRows> {
    let mut rows = FoundRows::new(names);
    for (key, (tag, pieces)) in tags.iter().zip(found).enumerate() {
        let Some(pieces) = pieces else { continue };
        if task.is_bare_join() {
            rows.push_count(key, item::row_count(tag, &pieces))?;
            continue;
        }
        let mut pieces = pieces.into_iter().map(|piece| u64::from(piece) & ((1 << PIECE_BITS) - 1));
        let column = |column: usize| {
            let mut inline = Writer::new();
            inline.packed(pieces.by_ref().take(shape.pieces(column).len()), PIECE_BITS);
            inline.0.truncate(shape.columns[column].width.map_or(0, |width| width.sealed_bytes()));
            long.open(tag, column, &inline.0)
        };
        rows.push(key, &task.columns().map(column).collect::<Result<Vec<_>>>()?)?;
    }
    Ok(rows)
}
