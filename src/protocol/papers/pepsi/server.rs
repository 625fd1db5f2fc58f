//! The server's role: a greeting, the tags, any long table, the client's keys, and then for
//! each batch its encrypted words and one message for each pass over the entries.

use std::ops::Range;

use ethnum::{I256, U256};

use super::circuit::{EqualityCircuit, Sum};
use super::params::{BINS, BITS_PER_MESSAGE, Contents, LIMB_BITS, LIMB_PRIMES, MODULUS, Params};
use crate::codec::{Reader, Writer};
use crate::crypto::random::{Generator, random};
use crate::crypto::seal::{Ciphertext, Context, PublicKeys};
use crate::error::Result;
use crate::host::parallel;
use crate::protocol::parts::long::LongTable;
use crate::protocol::parts::role::Serve;
use crate::protocol::parts::stream::Stream;
use crate::protocol::parts::tags::{Order, TagServer};
use crate::query::{Measure, Task, Terms};
use crate::store::entry::Entry;
use crate::store::payload::{self, Width};
use crate::store::sorter::{Records, Sorted, Sorter};
use crate::store::{ColumnSummary, IndexView, StoredIndex};
use crate::wire::unexpected;

struct PepsiServer {
    params: Params,
    /// Those whose payloads a join returns.
    columns: Vec<usize>,
    tags: TagServer,
    long: Stream,
    circuit: Option<EqualityCircuit>,
    batch: usize,
    /// The present batch's encrypted code bits so far.
    words: Vec<Ciphertext>,
    /// Its passes still to come, last first.
    passes: Vec<Range<usize>>,
    masks: SumMasks,
}

/// For each total, a mask for every bin of the batch, and the sum of all masks so far.
struct SumMasks(Vec<(Vec<U256>, U256)>);

pub(super) fn serve(task: &Task, _terms: &Terms, view: &mut IndexView) -> Result<Box<dyn Serve>> {
    let long = LongTable::of_busy_keys(task, view)?;
    let summary = &view.manifest.summary;
    let widest =
        |column| summary.columns.get(column).map_or(Width::OF_ROW_COUNT, ColumnSummary::widest);
    let widths: Vec<_> = task.payloads().map(widest).collect();
    let (mut greeting, nonce) = (Writer::new(), random());
    greeting.varint(summary.keys).raw(&nonce);
    widths.iter().for_each(|width| _ = greeting.u8(width.0));
    if long.replies > 0 {
        greeting.count(long.replies);
    }
    let params = Params::new(&view.index.layout, task, summary.keys, widths, nonce);
    let totals = if let Contents::Totals(totals) = &params.contents { totals.len() } else { 0 };
    Ok(Box::new(PepsiServer {
        params,
        columns: task.payloads().collect(),
        tags: TagServer::new(task, Order::OfKeys, Some(greeting)),
        long,
        circuit: None,
        batch: 0,
        words: Vec::new(),
        passes: Vec::new(),
        masks: SumMasks(vec![Default::default(); totals]),
    }))
}

impl Serve for PepsiServer {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        if !self.tags.is_done() {
            return self.tags.respond(message, reply, view);
        }
        if self.long.replies > 0 {
            return self.long.respond(reply);
        }
        if self.batch == self.params.batches {
            return Err(unexpected());
        }
        let Some(circuit) = &self.circuit else {
            self.circuit = Some(read_keys(&self.params, message)?);
            return Ok(());
        };
        let Some(pass) = self.passes.pop() else {
            for _ in (self.words.len()..self.params.code.length).take(BITS_PER_MESSAGE) {
                let bit = read_ciphertext(circuit, message, self.params.word_primes())?;
                self.words.push(bit.for_products(true)?);
            }
            if self.words.len() == self.params.code.length {
                self.passes = self.params.passes().collect();
                self.passes.reverse();
                self.masks.draw(self.batch + 1 == self.params.batches);
            }
            return Ok(());
        };
        self.evaluate(circuit, &pass, message, reply, view)?;
        if self.passes.is_empty() {
            self.words.clear();
            self.batch += 1;
        }
        Ok(())
    }
}

fn read_keys(params: &Params, message: &mut Reader) -> Result<EqualityCircuit> {
    let (ring, mut polynomials) = (&params.ring, Vec::new());
    for _ in &ring.primes {
        polynomials.extend(ring.read_fresh(message, ring.primes.len())?);
    }
    let context = Context::new(ring, true)?;
    Ok(EqualityCircuit {
        keys: PublicKeys::import(&context, &polynomials)?,
        slots: ring.slots(),
        context,
    })
}

fn read_ciphertext(
    circuit: &EqualityCircuit,
    message: &mut Reader,
    primes: usize,
) -> Result<Ciphertext> {
    circuit.context.import(primes, &circuit.context.ring().read_fresh(message, primes)?)
}

impl SumMasks {
    /// In the `last` batch, one mask brings the sum of all to zero. So no batch's
    /// own total shows, which could be a single key's.
    fn draw(&mut self, last: bool) {
        let mut generator = Generator::fresh();
        for (masks, sum) in &mut self.0 {
            *masks = (0..BINS).map(|_| U256::from_le_bytes(generator.array())).collect();
            *sum = masks.iter().fold(*sum, |sum, mask| sum.wrapping_add(*mask));
            if last {
                masks[0] = masks[0].wrapping_sub(*sum);
            }
        }
    }
}

fn limbs_of(number: U256, count: usize) -> impl Iterator<Item = u32> {
    (0..count as u32).map(move |limb| (number >> (LIMB_BITS * limb)).as_u16().into())
}

impl PepsiServer {
    /// Every limb of a bin: at a match with `entry`, or else.
    fn limbs(&self, index: &StoredIndex, entry: Option<&Entry>, bin: usize) -> Vec<u32> {
        let mut limbs = Vec::with_capacity(self.params.limbs());
        match (&self.params.contents, entry) {
            (Contents::Matches(_), None) => limbs.resize(self.params.limbs(), 0),
            (Contents::Matches(columns), Some(entry)) => {
                limbs.push(1);
                let entry = entry.padded_part(&index.layout, &self.columns);
                for (column, width) in columns {
                    let sealed = match Width::of(&index.layout, &entry.values, *column) {
                        Some(_) => payload::seal(index, &entry, *column, *width),
                        None => vec![0; width.sealed_bytes()],
                    };
                    let limb = |pair: &[u8]| {
                        pair.iter().rfold(0, |high, byte| high << 8 | u32::from(*byte))
                    };
                    limbs.extend(sealed.chunks(2).map(limb));
                }
            }
            (Contents::Totals(totals), _) => {
                for ((measure, count), (masks, _)) in totals.iter().zip(&self.masks.0) {
                    let value = entry.map_or(I256::ZERO, |entry| match measure {
                        Measure::Sum(column) => entry.values.totals[*column].units,
                        Measure::Rows => entry.values.rows.into(),
                        Measure::Keys => I256::ONE,
                        Measure::Values(_) => unreachable!("it answers no reports"),
                    });
                    limbs.extend(limbs_of(masks[bin].wrapping_add(value.as_u256()), *count));
                }
            }
        }
        limbs
    }

    /// Puts each entry in the next free row of its three bins. A record is the bin, the
    /// fingerprint, and what a match adds to each of the pass's `unmatched` limbs.
    fn rows(
        &self,
        pass: &Range<usize>,
        unmatched: &[Vec<u32>],
        view: &mut IndexView,
    ) -> Result<Sorted> {
        let (index, host) = (view.index, view.host);
        let (mut sorter, mut loads, mut record) = (Sorter::default(), vec![0; BINS], Writer::new());
        view.for_each_entry(&mut |entry| {
            let (bins, fingerprint) = self.params.locate(&entry.tag);
            for bin in bins {
                let pads = match self.params.is_aggregate() {
                    true => self.params.pads(&entry.tag, self.batch, bin, pass),
                    false => vec![0; pass.len()],
                };
                let matched = &self.limbs(index, Some(entry), bin)[pass.clone()];
                record.0.clear();
                record.u16(bin as u16).raw(&fingerprint.to_le_bytes());
                for ((matched, unmatched), pad) in matched.iter().zip(unmatched).zip(pads) {
                    record.u32((matched + MODULUS - unmatched[bin] + pad) % MODULUS);
                }
                sorter.push(loads[bin], &record.0, host)?;
                loads[bin] += 1;
            }
            Ok(())
        })?;
        sorter.finish(host)
    }

    fn evaluate(
        &self,
        circuit: &EqualityCircuit,
        pass: &Range<usize>,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        let (params, words, host) = (&self.params, &self.words, view.host);
        let pads = pass.clone().filter(|_| params.is_aggregate());
        let pads = pads
            .map(|_| read_ciphertext(circuit, message, LIMB_PRIMES))
            .collect::<Result<Vec<_>>>()?;
        let mut unmatched = vec![Vec::with_capacity(BINS); pass.len()];
        for bin in 0..BINS {
            let limbs = self.limbs(view.index, None, bin);
            unmatched
                .iter_mut()
                .zip(&limbs[pass.clone()])
                .for_each(|(slots, limb)| slots.push(*limb));
        }

        let mut rows = self.rows(pass, &unmatched, view)?;
        let mut limbs: Vec<Sum> = pass.clone().map(|_| Sum::default()).collect();
        let mut matches = Sum::default();
        while let Some((first, _)) = rows.current() {
            let round = (first..first + host.threads() as u64).map(|row| rows.take_below(row + 1));
            let mut round = round.collect::<Result<Vec<_>>>()?;
            round.retain(|row| row.iter().len() > 0);
            let equal = parallel(host, &round, |row| {
                let fingerprints = cells(row).map(|(bin, fingerprint, _)| (bin, fingerprint));
                circuit.equality(params, words, params.code.spread(fingerprints))
            })?;
            parallel(host, limbs.iter_mut().enumerate(), |(limb, sum)| {
                round.iter().zip(&equal).try_for_each(|(row, equal)| {
                    let mut slots = vec![0; BINS];
                    cells(row)
                        .for_each(|(bin, _, limbs)| slots[bin] = u32::from_le_bytes(limbs[limb]));
                    sum.add_product(equal, params.divide_by_factorial(slots), &circuit.slots)
                })
            })?;
            equal.into_iter().try_for_each(|equal| matches.add(equal))?;
        }

        let matches = matches.finish()?;
        let jobs = limbs.into_iter().zip(unmatched).enumerate();
        let replies = parallel(host, jobs, |(position, (mut limb, unmatched))| {
            if let (Some(matches), Some(pad)) = (&matches, pads.get(position)) {
                limb = circuit.unpad(limb, matches, pad)?;
            }
            circuit.reply(limb, unmatched)
        })?;
        replies.iter().for_each(|bytes| _ = reply.raw(bytes));
        Ok(())
    }
}

/// The bin, fingerprint and limbs of each record from [`PepsiServer::rows`].
fn cells(row: &Records) -> impl Iterator<Item = (usize, u128, &[[u8; 4]])> {
    row.iter().map(|(_, record)| {
        let (bin, rest) = record.split_first_chunk().expect("a bin");
        let (fingerprint, limbs) = rest.split_first_chunk().expect("a fingerprint");
        (u16::from_le_bytes(*bin).into(), u128::from_le_bytes(*fingerprint), limbs.as_chunks().0)
    })
}
