//! `circuit`: the sort-compare-shuffle circuit of Huang, Evans and Katz, evaluated under GMW
//! with vector multiplication triples as in Pinkas, Schneider and Zohner (2014, §3).
//!
//! Each side hashes its keys to *elements* and sorts them. The circuit merges the two lists
//! and compares neighbours. For intersect it shuffles the matches and opens them to the
//! client. For a count or a sum it opens only a total; in a sum, values travel through the
//! merge with their elements.
//!
//! The server learns the number of keys, even if it cheats. A client that follows the
//! protocol learns its answer and the number of keys: a sum does not show the count. One that
//! cheats can undo the transfers, and with them learn every element and the granted values.

mod evaluate;
mod networks;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use ethnum::{I256, U256};

use crate::codec::{Reader, Writer};
use crate::crypto::mpc::{Role, Session, Wide};
use crate::crypto::ot::Cipher;
use crate::crypto::random::random;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::parts::role::{
    Asks, ClientSide, Cost, Finish, Limit, Serve, Spec, Tags, each_key, refuses_nothing,
};
use crate::protocol::parts::turns::{converse, take_turn};
use crate::query::{IndexInfo, Measure, Task, Terms};
use crate::store::{IndexView, Layout};
use crate::wire::unexpected;
use evaluate::{SortCircuit, Wires};

pub(crate) const SPEC: Spec = Spec {
    name: "circuit",
    asks: Asks { intersect: Some(intersect), count: Some(total), sum: Some(total), ..Asks::NONE },
    serve,
    reads: None,
    check: refuses_nothing,
    estimate,
    charge: each_key,
    download: None,
    shuffles: false,
    tags: Tags::None,
    enforces_min_count: false,
    only_named: Some(LIMIT),
    granted_by_default: false,
};

const LIMIT: Limit = Limit { index_keys: 1 << 18, query_keys: 1 << 18 };
/// Each side holds 32 bytes for each column of a sum on each wire.
const MOST_VALUES: usize = 1 << 22;
const COUNT_BITS: u32 = 32;

fn derive(layout: &Layout, task: &Task, server_keys: u64) -> SortCircuit {
    let log = |keys: u64| keys.next_power_of_two().ilog2();
    let sum_bits = task.sums().map(|measure| measure.sum_bits(layout)).max();
    SortCircuit {
        kind: task.kind(),
        server_keys: server_keys as usize,
        client_keys: task.keys as usize,
        // Never fewer than 40: two matches that shared an element would count as one.
        element_bits: u32::from(layout.false_match_bits).max(40)
            + log(server_keys)
            + log(task.keys),
        values: task.sums().count(),
        ring: Wide { bytes: sum_bits.unwrap_or(COUNT_BITS).div_ceil(8) as usize },
    }
}

fn check_width(circuit: &SortCircuit) -> Result<()> {
    let values = (circuit.server_keys + circuit.client_keys) * circuit.values;
    if values <= MOST_VALUES {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Limit, "the sum is too wide for protocol circuit")
        .with_detail(format!(
            "Both sides' keys times the columns make {values}, and the limit is {MOST_VALUES}."
        ))
        .with_hint("Ask for fewer columns at a time."))
}

fn estimate(index: &IndexInfo, task: &Task, _cached: bool) -> Cost {
    let bytes = 3.0 * 64.0 * 128.0 + derive(&index.layout, task, index.sizes.keys).bytes();
    Cost { bytes, seconds: 0.02 + bytes * 5e-9 }
}

/// The element of a key that was chained down to `word`. Zero stands for no match.
fn element(word: u128, circuit: &SortCircuit) -> u128 {
    (word >> (128 - circuit.element_bits)).max(1)
}

/// A party's input, from its keys' elements and their values, key after key.
///
/// The circuit needs all elements of a list to differ. So keys that share one are taken as one
/// key, and a random element without values keeps the list's length.
fn list(circuit: &SortCircuit, elements: &[u128], values: &[U256]) -> Wires {
    let mut sorted: Vec<(u128, Option<usize>)> =
        elements.iter().enumerate().map(|(key, element)| (*element, Some(key))).collect();
    loop {
        sorted.sort_unstable();
        if sorted.chunk_by(|a, b| a.0 == b.0).count() == elements.len() {
            break;
        }
        sorted.push((element(u128::from_le_bytes(random()), circuit), None));
    }
    let (mut wires, count) = (Wires { elements: Vec::new(), values: Vec::new() }, circuit.values);
    for sharing in sorted.chunk_by(|a, b| a.0 == b.0) {
        wires.elements.push(sharing[0].0);
        let keys = || sharing.iter().filter_map(|(_, key)| *key);
        let total =
            |value| keys().map(|key| values[key * count + value]).reduce(U256::wrapping_add);
        wires.values.extend((0..count).map(|value| total(value).unwrap_or_default()));
    }
    wires
}

/// Runs the circuit, and returns it, each key's element, and all that was opened.
fn evaluate(client: &mut ClientSide) -> Result<(SortCircuit, Vec<u128>, Vec<U256>)> {
    let seed = random();
    let server_keys =
        client.link.exchange(&seed, |reply| reply.count(LIMIT.index_keys as usize))?;
    let circuit = derive(&client.index.layout, client.task, server_keys as u64);
    check_width(&circuit)?;
    let words = Cipher::new(seed).chain(client.keys.all()?.iter().map(|digest| &digest.0));
    let elements: Vec<_> = words.into_iter().map(|word| element(word, &circuit)).collect();
    let own = list(&circuit, &elements, &vec![U256::ZERO; elements.len() * circuit.values]);
    Ok((circuit, elements, converse(client, circuit.run(Role::Client, own))?))
}

fn intersect(mut client: ClientSide) -> Result<Finish<Vec<bool>>> {
    let (_, elements, opened) = evaluate(&mut client)?;
    Ok(Box::new(move || {
        let found = BTreeSet::from_iter(opened.iter().map(|element| element.as_u128()));
        Ok(elements.iter().map(|own| found.contains(own)).collect())
    }))
}

fn total(mut client: ClientSide) -> Result<Finish<Vec<I256>>> {
    let (circuit, _, opened) = evaluate(&mut client)?;
    Ok(Box::new(move || Ok(opened.into_iter().map(|total| circuit.ring.signed(total)).collect())))
}

struct CircuitServer {
    circuit: SortCircuit,
    stage: Stage,
}

enum Stage {
    Greeting(Vec<Measure<usize>>),
    Evaluating(Session<Vec<U256>>),
    Done,
}

fn serve(task: &Task, _terms: &Terms, view: &mut IndexView) -> Result<Box<dyn Serve>> {
    let circuit = derive(&view.index.layout, task, view.manifest.summary.keys);
    check_width(&circuit)?;
    Ok(Box::new(CircuitServer { circuit, stage: Stage::Greeting(task.sums().collect()) }))
}

impl Serve for CircuitServer {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        view.host.poll()?;
        self.stage = match std::mem::replace(&mut self.stage, Stage::Done) {
            Stage::Greeting(measures) => {
                let own = read_keys(&self.circuit, &measures, message.array()?, view)?;
                reply.count(self.circuit.server_keys);
                Stage::Evaluating(self.circuit.run(Role::Server, own))
            }
            Stage::Evaluating(mut session) => match take_turn(&mut session, message, reply)? {
                Some(_) => Stage::Done,
                None => Stage::Evaluating(session),
            },
            Stage::Done => return Err(unexpected()),
        };
        Ok(())
    }
}

fn read_keys(
    circuit: &SortCircuit,
    measures: &[Measure<usize>],
    seed: [u8; 16],
    view: &mut IndexView,
) -> Result<Wires> {
    let (mut digests, mut values) = (Vec::new(), Vec::new());
    view.for_each_entry(&mut |entry| {
        digests.push(entry.digest.0);
        values.extend(measures.iter().map(|measure| match measure {
            Measure::Keys | Measure::Rows => I256::from(entry.values.rows).as_u256(),
            Measure::Sum(column) => entry.values.totals[*column].units.as_u256(),
            Measure::Values(_) => unreachable!("it answers no reports"),
        }));
        Ok(())
    })?;
    if digests.len() != circuit.server_keys {
        return Err(Error::damaged("its counts do not agree with its entries"));
    }
    let words = Cipher::new(seed).chain(digests.iter());
    let elements: Vec<_> = words.into_iter().map(|word| element(word, circuit)).collect();
    Ok(list(circuit, &elements, &values))
}
