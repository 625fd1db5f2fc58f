//! The client's role.
//!
//! It asks for trees two rounds of slices ahead, and for pieces without waiting, so that it
//! encodes one round while the server masks the last. What it sends follows from its keys, its
//! own coins and the sizes: never from `c`, which a server can spoil, nor from a match.
//! It fills every slice and piece with random keys, so that it takes as long over each.

use std::collections::VecDeque;
use std::ops::Range;

use super::hashes::{Hashes, Outputs, item, pad};
use super::payloads::{Columns, Harvest, open};
use super::piece::{Piece, uneven};
use super::{Geometry, TableShape, step, threads};
use crate::codec::{Reader, Writer};
use crate::crypto::okvs::{Decoder, Okvs};
use crate::crypto::random::random;
use crate::crypto::silent::{ClientSeed, ClientVole, SilentClient, SilentClientSetup};
use crate::error::{Error, Result};
use crate::host::parallel;
use crate::key::Digest;
use crate::protocol::parts::role::{ClientSide, DeferredError, Finish};
use crate::query::{FoundRows, IndexInfo, Task, Wanted};

const MOST_SERVER_KEYS: usize = 1 << 40;
/// Replies that may be on their way, in bytes and in number.
const WINDOW_BYTES: usize = 32 << 20;
const WINDOW: usize = 32;
/// A kept string has the flags of so many keys.
const KEPT_FLAGS: usize = 1 << 20;

/// Takes a piece, the padded outputs of the client's keys in its range, and those keys' positions.
type EachPiece<'a> = &'a mut dyn FnMut(&Piece, Outputs, Range<usize>) -> Result<()>;

/// A query whose generator has been set up.
pub(super) struct Session {
    pub generator: SilentClient,
    pub geometry: Geometry,
    pub hashes: Hashes,
}

/// The messages on their way, and what it takes to read their replies.
struct Pipeline<'a, 'c> {
    client: &'a mut ClientSide<'c>,
    session: Session,
    each: EachPiece<'a>,
    /// The steps whose replies have not been read.
    awaited: VecDeque<u8>,
    /// The slices whose trees have not been asked for.
    unasked: usize,
    seeds: VecDeque<ClientSeed>,
    /// The slices whose tables have been sent, until their last piece has come.
    sent: VecDeque<OwnSlice>,
    next_piece: usize,
    /// The first key that no piece has covered.
    next_key: usize,
}

/// The client's keys in one slice.
struct OwnSlice {
    keys: Range<usize>,
    items: Vec<u128>,
    /// `Decode(c, x)` for each.
    values: Vec<u128>,
}

/// A slice that is ready to be sent. If its keys could not be encoded, the message is as any other.
struct EncodedSlice {
    own: OwnSlice,
    message: Vec<u8>,
    outcome: Result<()>,
}

/// What an intersection or a join has received, as strings whose lengths show nothing of the matches.
pub(crate) struct Kept {
    /// Any error that must not show before the server has heard the last of the query.
    pub outcome: Result<()>,
    pub strings: Box<dyn Iterator<Item = Result<Vec<u8>>>>,
}

pub(crate) fn intersect(client: ClientSide) -> Result<Finish<Vec<bool>>> {
    let (deferred, matches) = flags(client)?;
    Ok(deferred.before(|| Ok(matches)))
}

pub(crate) fn join(client: ClientSide) -> Result<Finish<FoundRows>> {
    let rows = FoundRows::new(client.column_names());
    let (deferred, harvest) = harvest(client)?;
    Ok(deferred.before(|| harvest.open(rows)))
}

/// Either of those, for [`open_matches`] or [`open_rows`] to finish in any process.
pub(crate) fn keep(client: ClientSide) -> Result<Kept> {
    let (deferred, strings): (_, Box<dyn Iterator<Item = _>>) =
        if client.task.wanted == Wanted::Matches {
            let (deferred, matches) = flags(client)?;
            let string = |flags: &[bool]| Ok(flags.iter().copied().map(u8::from).collect());
            (deferred, Box::new(Vec::from_iter(matches.chunks(KEPT_FLAGS).map(string)).into_iter()))
        } else {
            let (deferred, harvest) = harvest(client)?;
            (deferred, Box::new(harvest.into_strings()))
        };
    Ok(Kept { outcome: deferred.before(|| Ok(()))(), strings })
}

pub(crate) fn open_matches(
    keys: usize,
    strings: impl Iterator<Item = Result<Vec<u8>>>,
) -> Result<Vec<bool>> {
    let mut matches = Vec::new();
    for string in strings {
        matches.extend(string?.iter().map(|flag| *flag > 0));
    }
    if matches.len() == keys { Ok(matches) } else { Err(Error::malformed("it is cut off")) }
}

pub(crate) fn open_rows(
    index: &IndexInfo,
    task: &Task,
    mut strings: impl Iterator<Item = Result<Vec<u8>>>,
) -> Result<FoundRows> {
    let names = task.columns().map(|column| index.value_columns[column].name.clone());
    let head = strings.next().transpose()?.unwrap_or_default();
    let mut head = Reader::message(&head);
    let columns = Columns::decode(task, &index.layout, &mut head)?;
    open(&columns, head.count(usize::MAX)?, strings, FoundRows::new(names.collect()))
}

/// For each key, whether it matches.
fn flags(mut client: ClientSide) -> Result<(DeferredError, Vec<bool>)> {
    let Some(session) = Session::start(&mut client)? else { return Ok(Default::default()) };
    let mut matches = vec![false; client.keys.len()];
    let deferred = session.run(&mut client, &mut |piece, outputs, keys| {
        let found = search(piece, &outputs, keys.len());
        matches[keys].iter_mut().zip(found).for_each(|(is_match, found)| *is_match = found > 0);
        Ok(())
    })?;
    Ok((deferred, matches))
}

fn harvest(mut client: ClientSide) -> Result<(DeferredError, Harvest)> {
    let host = client.host;
    let Some(session) = Session::start(&mut client)? else {
        return Ok((DeferredError::default(), Harvest::new(Columns::none(client.task))));
    };
    let has_long_table = session.geometry.columns.has_long_table;
    let mut harvest = Harvest::new(session.geometry.columns.clone());
    let deferred = session.run(&mut client, &mut |piece, outputs, keys| {
        let found = search(piece, &outputs, keys.len());
        harvest.keep(piece, outputs, keys.start, &found, host)
    })?;
    if has_long_table {
        let replies = client.link.exchange(&[step::LONG], |reply| reply.count(1 << 24))?;
        client.link.fetch_all(&[step::LONG], replies, WINDOW, host, |_, reply| {
            harvest.keep_long(reply.rest(), host)
        })?;
    }
    Ok((deferred, harvest))
}

/// [`Piece::find`] of every output. Those after the first `keys` are padding, and never match.
fn search(piece: &Piece, outputs: &Outputs, keys: usize) -> Vec<u32> {
    let mut found: Vec<_> = outputs.masks().into_iter().map(|mask| piece.find(mask)).collect();
    found[keys..].fill(0);
    found
}

impl Session {
    /// `None` for a query without keys.
    pub fn start(client: &mut ClientSide) -> Result<Option<Self>> {
        let (task, layout) = (client.task, &client.index.layout);
        let Some(tables) = TableShape::new(task) else { return Ok(None) };
        let (mut greeting, mut transfers) = (Writer::new(), Writer::new());
        let setup = SilentClientSetup::start(&mut greeting);
        let session = client.link.exchange(&greeting.0, |reply| {
            let keys = reply.count(MOST_SERVER_KEYS)? as u64;
            let hashes = Hashes::new([reply.array()?, reply.array()?]);
            let geometry = Geometry::new(
                task,
                tables,
                keys,
                layout.false_match_bits,
                Columns::decode(task, layout, reply)?,
            );
            Ok(Self {
                generator: setup.finish(tables.transfers(), reply, &mut transfers)?,
                geometry,
                hashes,
            })
        })?;
        client.link.send_only(&transfers.0)?;
        Ok(Some(session))
    }

    /// Sends every slice, and gives `each` every piece.
    pub fn run<'a>(self, client: &'a mut ClientSide, each: EachPiece<'a>) -> Result<DeferredError> {
        let (TableShape { first, count, .. }, round) = (self.geometry.tables, threads(client.host));
        let (end, next_piece) = (first + count, self.geometry.own_pieces().start);
        let mut pipeline = Pipeline {
            client,
            session: self,
            each,
            awaited: VecDeque::new(),
            unasked: count,
            seeds: VecDeque::new(),
            sent: VecDeque::new(),
            next_piece,
            next_key: 0,
        };
        (0..2 * round).try_for_each(|_| pipeline.ask_for_trees())?;
        let mut deferred = DeferredError::default();
        for first in (first..end).step_by(round) {
            for slice in pipeline.encode(first..end.min(first + round))? {
                deferred.defer(slice.outcome);
                pipeline.send(&slice.message, slice.own)?;
            }
        }
        while !pipeline.awaited.is_empty() {
            pipeline.receive()?;
        }
        Ok(deferred)
    }
}

impl Pipeline<'_, '_> {
    fn ask_for_trees(&mut self) -> Result<()> {
        let Some(unasked) = self.unasked.checked_sub(1) else { return Ok(()) };
        self.unasked = unasked;
        self.ask(step::TREES)
    }

    fn ask(&mut self, step: u8) -> Result<()> {
        self.awaited.push_back(step);
        self.client.link.send(&[step])
    }

    /// Waits for the trees of these slices, and encodes each on a thread.
    fn encode(&mut self, numbers: Range<usize>) -> Result<Vec<EncodedSlice>> {
        while self.seeds.len() < numbers.len() {
            self.receive()?;
        }
        let (keys, slices) = (self.client.keys, self.session.geometry.tables.slices);
        let start = |number: usize| keys.partition_point(|key| slices.of(key) < number);
        let jobs = numbers.map(|number| {
            let range = start(number)?..start(number + 1)?;
            let mut items = Vec::with_capacity(slices.capacity());
            read_items(self.client, range.clone(), &mut items)?;
            pad(&mut items, slices.capacity());
            Ok((self.seeds.pop_front().expect("its trees have come"), range, items))
        });
        let (jobs, hashes) = (jobs.collect::<Result<Vec<_>>>()?, &self.session.hashes);
        parallel(self.client.host, jobs, |(seed, keys, items)| {
            let (message, values, outcome) = encode(seed.grow(), slices.capacity(), hashes, &items);
            Ok(EncodedSlice { own: OwnSlice { keys, items, values }, message, outcome })
        })
    }

    /// Sends a slice's table, and asks for its pieces.
    fn send(&mut self, message: &[u8], own: OwnSlice) -> Result<()> {
        self.client.link.send_only(message)?;
        self.sent.push_back(own);
        self.ask_for_trees()?;
        let window = (WINDOW_BYTES / self.session.geometry.piece.bytes()).clamp(1, WINDOW);
        for _ in 0..self.session.geometry.pieces_per_slice() {
            while self.awaited.iter().filter(|step| **step == step::PIECE).count() >= window {
                self.receive()?;
            }
            self.ask(step::PIECE)?;
        }
        Ok(())
    }

    /// Reads the oldest reply that is awaited.
    fn receive(&mut self) -> Result<()> {
        self.client.host.poll()?;
        let Session { generator, geometry, hashes } = &mut self.session;
        if self.awaited.pop_front().expect("a reply is awaited") == step::TREES {
            let cells = geometry.tables.cells;
            self.seeds.push_back(self.client.link.receive(|reply| generator.seed(cells, reply))?);
            return Ok(());
        }
        let (own, number) = (self.sent.front().expect("its table was sent"), self.next_piece);
        let is_covered = |key: &Digest| geometry.pieces.of(key) <= number;
        let keys = self.next_key..self.client.keys.partition_point(is_covered)?;
        let within = keys.start - own.keys.start..keys.end - own.keys.start;
        let length = geometry.client_keys_in_a_piece();
        let [items, values] = [&own.items, &own.values].map(|words| {
            let mut part = Vec::with_capacity(length);
            part.extend_from_slice(&words[within.clone()]);
            pad(&mut part, length);
            part
        });
        let outputs = hashes.outputs(number, items, values);
        let each = &mut self.each;
        self.client
            .link
            .receive(|reply| each(&geometry.piece.read(reply)?, outputs, keys.clone()))?;
        (self.next_piece, self.next_key) = (number + 1, keys.end);
        if self.next_piece.is_multiple_of(geometry.pieces_per_slice()) {
            self.sent.pop_front();
        }
        Ok(())
    }
}

/// Adds the items of the keys at these positions, which it reads a few at a time.
fn read_items(client: &ClientSide, keys: Range<usize>, items: &mut Vec<u128>) -> Result<()> {
    const STEP: usize = 4096;
    for start in keys.clone().step_by(STEP) {
        items.extend(client.keys.read(start..keys.end.min(start + STEP))?.iter().map(item));
    }
    Ok(())
}

/// The message with `P + a`, each item's value, and whether `P` encodes the items.
fn encode(
    ClientVole { a, c }: ClientVole,
    capacity: usize,
    hashes: &Hashes,
    items: &[u128],
) -> (Vec<u8>, Vec<u128>, Result<()>) {
    let seed = random();
    let okvs = Okvs::new(capacity, seed);
    let (footprints, decoder) = (okvs.footprints(items), Decoder::new(&c));
    let mut values = Vec::new();
    decoder.get_all(&footprints, &mut values);
    drop(c);
    let encoder =
        if items.len() <= capacity { okvs.encoder(&footprints) } else { Err(uneven("query")) };
    let (table, outcome) = match encoder {
        Ok(encoder) => (encoder.encode(&hashes.targets(items)), Ok(())),
        Err(error) => (vec![0; a.len()], Err(error)),
    };
    (table_message(seed, &table, &a), values, outcome)
}

pub(super) fn table_message(seed: [u8; 16], table: &[u128], a: &[u128]) -> Vec<u8> {
    let mut message = Writer(Vec::with_capacity(1 + seed.len() + 16 * a.len()));
    message.u8(step::TABLE).raw(&seed);
    table.iter().zip(a).for_each(|(cell, a)| _ = message.raw(&(cell ^ a).to_le_bytes()));
    message.finish()
}
