//! The server's role. It holds the VOLEs of a few slices, and the keys of a few pieces.

use std::collections::VecDeque;

use zeroize::Zeroizing;

use super::hashes::{Hashes, item, pad};
use super::payloads::{Columns, LongContent};
use super::{Geometry, MOST_THREADS, TableShape, step, threads};
use crate::codec::{Reader, Writer};
use crate::crypto::gf128::add_multiples;
use crate::crypto::okvs::{Decoder, Okvs};
use crate::crypto::random::random;
use crate::crypto::silent::{ServerSeed, SilentServer, SilentServerSetup};
use crate::error::Result;
use crate::host::{Host, parallel};
use crate::protocol::parts::masks::MaskStream;
use crate::protocol::parts::role::Serve;
use crate::query::{Task, Terms};
use crate::store::IndexView;
use crate::store::bins::long;
use crate::wire::unexpected;

/// Words that are worked on together, few enough for the nearest cache.
const STEP: usize = 512;

enum Stage {
    Greeting(Task, TableShape),
    SettingUp(Box<(SilentServerSetup, Geometry, Hashes)>),
    Running(Box<Run>),
    Done,
}

struct Run {
    generator: SilentServer,
    geometry: Geometry,
    hashes: Hashes,
    /// The slices whose VOLE has not been grown.
    ungrown: usize,
    /// The `b` and the trees of the slices that were grown before the client asked.
    grown: VecDeque<(Vec<u128>, Vec<u8>)>,
    /// The `b` of those whose trees have been sent. Each meets one table, and no other.
    without_table: VecDeque<Vec<u128>>,
    /// Of the slice that has pieces left to make.
    key: Option<SliceKey>,
    next_piece: usize,
    /// The pieces that were made before the client asked.
    made: VecDeque<Vec<u8>>,
    long_table: MaskStream,
}

/// What gives any key of a slice its value.
struct SliceKey {
    okvs: Okvs,
    /// `K`.
    cells: Vec<u128>,
    delta: Zeroizing<u128>,
}

/// Makes a slice's pieces, on any thread.
struct Masker<'a> {
    geometry: &'a Geometry,
    hashes: &'a Hashes,
    key: &'a SliceKey,
    decoder: Decoder<'a>,
}

/// The keys of one piece, as they were read.
struct PieceKeys {
    number: usize,
    items: Vec<u128>,
    payloads: Writer,
}

pub(crate) fn serve(task: &Task, _terms: &Terms, _view: &mut IndexView) -> Result<Box<dyn Serve>> {
    let greeting = |tables| Stage::Greeting(task.clone(), tables);
    Ok(Box::new(TableShape::new(task).map_or(Stage::Done, greeting)))
}

impl Serve for Stage {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        *self = match std::mem::replace(self, Self::Done) {
            Self::Greeting(task, tables) => {
                let (summary, salt) = (&view.manifest.summary, [random(), random()]);
                let columns = Columns::chosen(&task, summary);
                columns.encode(reply.varint(summary.keys).raw(salt.as_flattened()));
                let setup = SilentServerSetup::start(tables.transfers(), message, reply)?;
                let bits = view.index.layout.false_match_bits;
                let geometry = Geometry::new(&task, tables, summary.keys, bits, columns);
                Self::SettingUp(Box::new((setup, geometry, Hashes::new(salt))))
            }
            Self::SettingUp(parts) => {
                let (setup, geometry, hashes) = *parts;
                Self::Running(Box::new(Run::new(setup.finish(message)?, geometry, hashes)))
            }
            Self::Running(mut run) => {
                match message.u8()? {
                    step::TREES => run.send_trees(reply, view.host),
                    step::TABLE => run.take_table(message),
                    step::PIECE => run.send_piece(reply, view),
                    step::LONG if run.is_at_long_table() => {
                        run.long_table.respond(reply, view.host)
                    }
                    _ => Err(unexpected()),
                }?;
                Self::Running(run)
            }
            Self::Done => return Err(unexpected()),
        };
        Ok(())
    }
}

impl Run {
    fn new(generator: SilentServer, geometry: Geometry, hashes: Hashes) -> Self {
        Self {
            ungrown: geometry.tables.count,
            next_piece: geometry.own_pieces().start,
            generator,
            geometry,
            hashes,
            grown: VecDeque::new(),
            without_table: VecDeque::new(),
            key: None,
            made: VecDeque::new(),
            long_table: MaskStream::default(),
        }
    }

    fn send_trees(&mut self, reply: &mut Writer, host: &dyn Host) -> Result<()> {
        if self.without_table.len() == 2 * MOST_THREADS {
            return Err(unexpected());
        }
        if self.grown.is_empty() {
            let count = threads(host).min(self.ungrown);
            self.ungrown -= count;
            let seeds = (0..count).map(|_| {
                let mut trees = Writer::new();
                (self.generator.seed(self.geometry.tables.cells, &mut trees), trees)
            });
            let grow = |(seed, mut trees): (ServerSeed, Writer)| {
                Ok((seed.grow(&mut trees), trees.finish()))
            };
            self.grown = parallel(host, seeds, grow)?.into();
        }
        let (b, trees) = self.grown.pop_front().ok_or_else(unexpected)?;
        self.without_table.push_back(b);
        reply.raw(&trees);
        Ok(())
    }

    fn take_table(&mut self, message: &mut Reader) -> Result<()> {
        let is_due = self.key.is_none() && self.made.is_empty();
        let mut cells = self.without_table.pop_front().filter(|_| is_due).ok_or_else(unexpected)?;
        let okvs = Okvs::new(self.geometry.tables.slices.capacity(), message.array()?);
        let (delta, mut words) = (Zeroizing::new(self.generator.delta()), [0; STEP]);
        for cells in cells.chunks_mut(STEP) {
            let sent = message.take(16 * cells.len())?.as_chunks().0;
            words.iter_mut().zip(sent).for_each(|(word, sent)| *word = u128::from_le_bytes(*sent));
            add_multiples(cells, *delta, &words[..sent.len()]);
        }
        self.key = Some(SliceKey { okvs, cells, delta });
        Ok(())
    }

    fn send_piece(&mut self, reply: &mut Writer, view: &mut IndexView) -> Result<()> {
        if self.made.is_empty() {
            let (key, geometry) = (self.key.as_ref().ok_or_else(unexpected)?, &self.geometry);
            let decoder = Decoder::new(&key.cells);
            let masker = Masker { geometry, hashes: &self.hashes, key, decoder };
            let slice_end = (self.next_piece + 1).next_multiple_of(geometry.pieces_per_slice());
            let numbers = self.next_piece..slice_end.min(self.next_piece + threads(view.host));
            self.next_piece = numbers.end;
            let keys = numbers.map(|number| masker.read(number, view, &mut self.long_table));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            self.made = parallel(view.host, keys, |keys| masker.piece(keys))?.into();
            self.key.take_if(|_| self.next_piece == slice_end);
        }
        reply.raw(&self.made.pop_front().expect("a slice has a piece"));
        Ok(())
    }

    fn is_at_long_table(&self) -> bool {
        self.next_piece == self.geometry.own_pieces().end && self.geometry.columns.has_long_table
    }
}

impl Masker<'_> {
    /// Reads a piece's keys, and adds their wide contents to the long table.
    fn read(
        &self,
        number: usize,
        view: &mut IndexView,
        long_table: &mut MaskStream,
    ) -> Result<PieceKeys> {
        let (Geometry { pieces, piece, columns, .. }, index, host) =
            (self.geometry, view.index, view.host);
        let mut items = Vec::with_capacity(pieces.capacity());
        let mut payloads = Writer(Vec::with_capacity(pieces.capacity() * piece.payload_bytes));
        view.for_each_in(pieces.prefixes(number), |entry, source| {
            let item = item(&entry.digest());
            items.push(item);
            piece.require_room(items.len())?;
            if piece.payload_bytes == 0 {
                return Ok(());
            }
            let long = columns.write(entry, (index, source, host), &mut payloads)?;
            for LongContent { column, width, content } in long {
                let outputs = self.hashes.outputs(number, vec![item], self.values(&[item]));
                let tag = outputs.tags().next().expect("one key");
                let record = long::record(&tag, column, width, content);
                let locator = u128::from_be_bytes(*record.first_chunk().expect("a locator"));
                long_table.push(locator, &record, host)?;
            }
            Ok(())
        })?;
        Ok(PieceKeys { number, items, payloads })
    }

    /// The padding is random keys with blank payloads, which go the way of all others.
    fn piece(&self, keys: PieceKeys) -> Result<Vec<u8>> {
        let (PieceKeys { number, mut items, mut payloads }, shape) = (keys, self.geometry.piece);
        let records = shape.padded(items.len())?;
        pad(&mut items, records);
        let values = self.values(&items);
        payloads.0.resize(records * shape.payload_bytes, 0);
        let outputs = self.hashes.outputs(number, items, values);
        outputs.add_pads(&mut payloads.0, shape.payload_bytes);
        Ok(shape.write(&outputs.masks(), &payloads.0))
    }

    /// `Decode(K, y) − Δ·H(y)` for each.
    fn values(&self, items: &[u128]) -> Vec<u128> {
        let mut values = Vec::with_capacity(items.len());
        for items in items.chunks(STEP) {
            let (start, footprints) = (values.len(), self.key.okvs.footprints(items));
            self.decoder.get_all(&footprints, &mut values);
            add_multiples(&mut values[start..], *self.key.delta, &self.hashes.targets(items));
        }
        values
    }
}
