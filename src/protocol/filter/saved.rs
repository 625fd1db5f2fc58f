//! A downloaded filter in the cache, read one shard at a time, since it may take gigabytes.
//!
//! It is a version, some records that each start with their length, and a CRC-32. The first
//! record is the build id and the shape; the shards and the sketch follow.

use std::io::SeekFrom;

use crc32fast::Hasher;

use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::parts::cache::Saved;
use crate::store::BuildId;
use crate::store::filter::sketch::Sketch;
use crate::store::filter::{FilterShape, Shard};

const VERSION: u8 = 1;
/// The longest record is a sketch, of some 2.6 MB.
const MOST_RECORD_BYTES: usize = 4 << 20;

pub(super) struct SavedFilter {
    pub build: BuildId,
    pub shape: FilterShape,
    /// Of the whole entry.
    pub checksum: u32,
    records: Records,
    /// Each shard's offset and checksum.
    shards: Vec<(u64, u32)>,
}

struct Records {
    entry: Box<dyn Saved>,
    offset: u64,
    buffer: Vec<u8>,
}

impl Records {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.entry.read_exact(&mut bytes)?;
        self.offset += N as u64;
        Ok(bytes)
    }

    /// Gives the next record to `read`, which must use all of it.
    fn next<T>(
        &mut self,
        hasher: &mut Hasher,
        read: impl FnOnce(&mut Reader) -> Result<T>,
    ) -> Result<T> {
        let prefix = self.array()?;
        let length = u32::from_le_bytes(prefix) as usize;
        Reader::stored(&prefix).require(length <= MOST_RECORD_BYTES, "a record is too long")?;
        self.buffer.resize(length, 0);
        self.entry.read_exact(&mut self.buffer)?;
        self.offset += length as u64;
        hasher.update(&prefix);
        hasher.update(&self.buffer);
        let mut reader = Reader::stored(&self.buffer);
        let value = read(&mut reader)?;
        reader.finish().map(|()| value)
    }
}

impl SavedFilter {
    pub fn encode(
        build: BuildId,
        shape: FilterShape,
        shards: &[Shard],
        sketch: &Sketch,
    ) -> Vec<u8> {
        let mut writer = Writer::new();
        writer.u8(VERSION);
        let mut record = |bytes: &[u8]| _ = writer.u32(bytes.len() as u32).raw(bytes);
        let mut header = Writer::new();
        shape.encode(header.raw(&build.0));
        record(&header.0);
        shards.iter().for_each(|shard| record(&shard.to_bytes()));
        record(&sketch.to_bytes());
        writer.finish_with_checksum()
    }

    /// Checks all of it now: a download must not depend on where the client's keys fall.
    pub fn open(entry: Box<dyn Saved>, expected: BuildId) -> Result<(Self, Sketch)> {
        let (mut records, mut whole) =
            (Records { entry, offset: 0, buffer: Vec::new() }, Hasher::new());
        let version = records.array()?;
        Reader::stored(&version).require(version == [VERSION], "unknown version")?;
        whole.update(&version);
        let (build, shape) = records.next(&mut whole, |reader| {
            let build = BuildId(reader.array()?);
            reader.require(build == expected, "it is of another build")?;
            Ok((build, FilterShape::decode(reader)?))
        })?;
        let mut shards = Vec::new();
        for number in 0..shape.shards {
            let (offset, mut own) = (records.offset, Hasher::new());
            records.next(&mut own, |reader| Shard::decode(reader, shape, number))?;
            whole.combine(&own);
            shards.push((offset, own.finalize()));
        }
        let sketch = records.next(&mut whole, |reader| Sketch::decode(reader, shape))?;
        let checksum = whole.finalize();
        let intact = records.array()? == checksum.to_le_bytes() && records.array::<1>().is_err();
        Reader::stored(&[]).require(intact, "wrong checksum")?;
        Ok((Self { build, shape, checksum, records, shards }, sketch))
    }

    pub fn shard(&mut self, number: usize) -> Result<Shard> {
        let ((offset, checksum), mut hasher) = (self.shards[number], Hasher::new());
        self.records.offset = self.records.entry.seek(SeekFrom::Start(offset))?;
        let shard =
            self.records.next(&mut hasher, |reader| Shard::decode(reader, self.shape, number));
        shard.ok().filter(|_| hasher.finalize() == checksum).ok_or_else(|| {
            Error::new(ErrorKind::Changed, "the cached filter was overwritten during the query")
                .with_hint("Run the query again.")
        })
    }
}
