//! The client's copy of the filter: a version, the filter's id, its pairs and a CRC-32.
//!
//! A copy that is damaged or of another set is ignored, and then replaced.

use std::io::{Cursor, SeekFrom};

use super::{BLOCK, WINDOW};
use crate::codec::Writer;
use crate::crypto::group::Point;
use crate::crypto::hash::hash;
use crate::error::Result;
use crate::host::Host;
use crate::protocol::parts::cache::Saved;
use crate::protocol::parts::role::ClientSide;
use crate::store::bloom::{BloomId, BloomShape};

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 1 + size_of::<BloomId>();

pub(super) struct LocalBloom(Box<dyn Saved>);

pub(super) fn header(shape: BloomShape) -> Vec<u8> {
    [&[VERSION][..], &shape.id].concat()
}

impl LocalBloom {
    /// The filter of this shape: from the cache, or else from the server.
    pub fn get(client: &mut ClientSide, shape: BloomShape) -> Result<Self> {
        let name = hash("psi/v1/cached-bloom", &[&client.index.identity]);
        if let Some(mut entry) = client.cache.and_then(|cache| cache.open(&name))
            && is_whole(&mut *entry, shape, client.host)?
        {
            return Ok(Self(entry));
        }
        let bytes = download(client, shape)?;
        client.cache.inspect(|cache| cache.save(&name, &bytes));
        Ok(Self(Box::new(Cursor::new(bytes))))
    }

    pub fn pair(&mut self, position: usize) -> Result<Point> {
        let mut pair = Point::default();
        self.0.seek(SeekFrom::Start((HEADER_BYTES + size_of::<Point>() * position) as u64))?;
        self.0.read_exact(&mut pair)?;
        Ok(pair)
    }
}

/// Checks all of it now: a download must not depend on where the client's keys fall.
pub(super) fn is_whole(entry: &mut dyn Saved, shape: BloomShape, host: &dyn Host) -> Result<bool> {
    let (mut buffer, mut hasher) = (vec![0; HEADER_BYTES], crc32fast::Hasher::new());
    if entry.read_exact(&mut buffer).is_err() || buffer != header(shape) {
        return Ok(false);
    }
    hasher.update(&buffer);
    for number in 0..shape.blocks() {
        host.poll()?;
        buffer.resize(shape.block_bytes(number), 0);
        if entry.read_exact(&mut buffer).is_err() {
            return Ok(false);
        }
        hasher.update(&buffer);
    }
    let mut checksum = [0; 4];
    Ok(entry.read_exact(&mut checksum).is_ok() && checksum == hasher.finalize().to_le_bytes())
}

fn download(client: &mut ClientSide, shape: BloomShape) -> Result<Vec<u8>> {
    let mut writer = Writer(header(shape));
    client.link.fetch_all(&[BLOCK], shape.blocks(), WINDOW, client.host, |number, reply| {
        writer.raw(reply.take(shape.block_bytes(number))?);
        Ok(())
    })?;
    Ok(writer.finish_with_checksum())
}
