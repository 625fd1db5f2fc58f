//! How a client gets the tags of its keys: a blinded Diffie-Hellman exchange.
//!
//! The client sends `r · H(key)`, the server multiplies by its secret `k`, and
//! `(1/r) · k · r · H(key) = k · H(key)` in a group of prime order. The server sees
//! only random points, and evaluates exactly as many as the request declared.
//!
//! For a shuffled count one `r` blinds every key, and the server returns the points in a
//! random order, so the client gets its set of tags but not which key has which.

use super::role::{ClientSide, Cost};
use crate::codec::{Reader, Writer};
use crate::crypto::group::{Curve, Point, Scalar};
use crate::crypto::random::Generator;
use crate::crypto::tag::{TAGS_PER_JOB, Tag};
use crate::error::Result;
use crate::host::parallel_chunks;
use crate::key::Digest;
use crate::query::{QueryKind, Task};
use crate::store::IndexView;
use crate::store::sorter::{Sorted, Sorter};
use crate::wire::{Link, unexpected};

/// Points in a message: few enough that the two sides mostly work at the same time.
const CHUNK_KEYS: usize = 512;
const MOST_CHUNK_KEYS: usize = 1 << 16;
/// Messages sent before their replies are read.
const WINDOW_CHUNKS: usize = 256;

/// The order in which the client gets its tags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    OfKeys,
    Shuffled,
}

impl Order {
    /// For the protocols that count by shuffling.
    pub fn shuffled_for_count(task: &Task) -> Self {
        if task.kind() == QueryKind::Count { Self::Shuffled } else { Self::OfKeys }
    }
}

pub(crate) fn cost(curve: Curve, keys: u64) -> Cost {
    let seconds_per_key = match curve {
        Curve::Gls254 => 15e-6,
        Curve::Ristretto255 => 150e-6,
    };
    Cost { bytes: 64.0 * keys as f64, seconds: seconds_per_key * keys as f64 }
}

/// The tags of the client's keys.
pub(crate) fn fetch(client: &mut ClientSide, order: Order) -> Result<Vec<Tag>> {
    fetch_beside(client, order, |_| Ok(()))
}

/// [`fetch`], with a call of `meanwhile` once it has no more to send, if there are keys. What
/// that tells the server is work for it while the client takes its blinds off.
pub(crate) fn fetch_beside(
    client: &mut ClientSide,
    order: Order,
    meanwhile: fn(&mut Link) -> Result<()>,
) -> Result<Vec<Tag>> {
    let (curve, keys) = (client.index.layout.curve, client.keys.all()?);
    let (mut generator, is_shuffled) = (Generator::fresh(), order == Order::Shuffled);
    let (mut tags, mut blinds) = (Vec::with_capacity(keys.len()), Vec::new());
    let windows = keys.chunks(WINDOW_CHUNKS * CHUNK_KEYS);
    if is_shuffled {
        blinds.push(curve.random_scalar(&mut generator));
        for window in windows.clone() {
            send(client, window, blinds.iter().cycle(), Link::send_only)?;
            client.link.drain()?;
        }
        curve.invert(&mut blinds);
    }
    for window in windows {
        if is_shuffled {
            window.chunks(CHUNK_KEYS).try_for_each(|_| client.link.send(&[]))?;
        } else {
            blinds = window.iter().map(|_| curve.random_scalar(&mut generator)).collect();
            send(client, window, blinds.iter(), Link::send)?;
            curve.invert(&mut blinds);
        }
        if tags.len() + window.len() == keys.len() {
            meanwhile(&mut client.link)?;
        }
        receive(client, window.len(), blinds.iter().cycle(), &mut tags)?;
    }
    Ok(tags)
}

fn send<'a, 'c>(
    client: &mut ClientSide<'c>,
    keys: &[Digest],
    mut blinds: impl Iterator<Item = &'a Scalar>,
    post: fn(&mut Link<'c>, &[u8]) -> Result<()>,
) -> Result<()> {
    let curve = client.index.layout.curve;
    for chunk in keys.chunks(CHUNK_KEYS) {
        let pairs: Vec<_> = chunk.iter().zip(&mut blinds).collect();
        let points = parallel_chunks(client.host, &pairs, TAGS_PER_JOB, |pairs| {
            curve.hash_and_multiply_all(pairs)
        })?;
        post(&mut client.link, points.as_flattened())?;
    }
    Ok(())
}

fn receive<'a>(
    client: &mut ClientSide,
    count: usize,
    mut inverses: impl Iterator<Item = &'a Scalar>,
    tags: &mut Vec<Tag>,
) -> Result<()> {
    let (curve, host) = (client.index.layout.curve, client.host);
    for done in (0..count).step_by(CHUNK_KEYS) {
        tags.extend(client.link.receive(|reply| {
            let points: &[Point] = reply.take(32 * CHUNK_KEYS.min(count - done))?.as_chunks().0;
            let pairs: Vec<_> = points.iter().zip(&mut inverses).collect();
            parallel_chunks(host, &pairs, TAGS_PER_JOB, |pairs| {
                Ok(curve.multiply_all(pairs)?.iter().map(Tag::of_point).collect())
            })
        })?);
    }
    Ok(())
}

/// The server's part.
pub(crate) struct TagServer {
    /// The reply to a first, empty message, where the protocol has one.
    greeting: Option<Vec<u8>>,
    /// Points still to be evaluated.
    allowance: u64,
    shuffle: Shuffle,
    /// What it multiplies by, if not the index's secret.
    secret: Option<Scalar>,
}

enum Shuffle {
    Off,
    /// Sorting by random numbers shuffles any number of points in bounded memory.
    Collecting(Sorter, Generator),
    Returning(Sorted),
}

impl TagServer {
    pub fn new(task: &Task, order: Order, greeting: Option<Writer>) -> Self {
        let shuffle = if order == Order::Shuffled {
            Shuffle::Collecting(Sorter::default(), Generator::fresh())
        } else {
            Shuffle::Off
        };
        Self { greeting: greeting.map(Writer::finish), allowance: task.keys, shuffle, secret: None }
    }

    /// Gives tags under another secret than the index's.
    pub fn under(self, secret: Scalar) -> Self {
        Self { secret: Some(secret), ..self }
    }

    pub fn is_done(&self) -> bool {
        self.greeting.is_none()
            && self.allowance == 0
            && !matches!(&self.shuffle, Shuffle::Returning(points) if points.current().is_some())
    }

    pub fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &IndexView,
    ) -> Result<()> {
        if self.is_done() {
            return Err(unexpected());
        }
        if let Some(greeting) = self.greeting.take() {
            reply.raw(&greeting);
            return Ok(());
        }
        if let Shuffle::Returning(points) = &mut self.shuffle {
            for _ in 0..CHUNK_KEYS {
                let Some((_, point)) = points.current() else { break };
                reply.raw(point);
                points.advance()?;
            }
            return Ok(());
        }
        let count = (message.peek().len() / 32).clamp(1, MOST_CHUNK_KEYS);
        message.require(count as u64 <= self.allowance, "more keys than the query declared")?;
        self.allowance -= count as u64;
        let curve = view.index.layout.curve;
        let secret = self.secret.as_ref().unwrap_or(view.index.secret());
        let points: &[Point] = message.take(32 * count)?.as_chunks().0;
        let evaluated = parallel_chunks(view.host, points, TAGS_PER_JOB, |points| {
            curve.multiply_all(&points.iter().map(|point| (point, secret)).collect::<Vec<_>>())
        })?;
        let Shuffle::Collecting(sorter, generator) = &mut self.shuffle else {
            reply.raw(evaluated.as_flattened());
            return Ok(());
        };
        evaluated.iter().try_for_each(|point| sorter.push(generator.u64(), point, view.host))?;
        if self.allowance == 0 {
            self.shuffle = Shuffle::Returning(std::mem::take(sorter).finish(view.host)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Protocol;
    use crate::run::testing::{Fixture, digests};

    fn fetch_as_filter_does(mut client: ClientSide) -> Result<Vec<Tag>> {
        let order = Order::shuffled_for_count(client.task);
        fetch(&mut client, order)
    }

    fn fetched(kind: QueryKind) -> (Vec<Tag>, Vec<Tag>, Vec<Vec<u8>>) {
        let (mut fixture, keys) = (Fixture::new(0..1), digests(0..700));
        let expected = fixture.index.tags(&keys, &fixture.host).unwrap();
        let (tags, transcript) =
            fixture.with_client(Protocol::Filter, kind, &[], &keys, fetch_as_filter_does);
        (tags.unwrap(), expected, transcript.sent)
    }

    #[test]
    fn a_count_gets_its_tags_in_a_fresh_random_order() {
        let (mut tags, mut expected, _) = fetched(QueryKind::Count);
        let in_place = tags.iter().zip(&expected).filter(|(a, b)| a == b).count();
        assert!(in_place < 15, "{in_place} tags kept their place");
        let crossed = tags[..CHUNK_KEYS].iter().filter(|tag| expected[CHUNK_KEYS..].contains(tag));
        assert!(crossed.count() > 50, "the shuffle stays within a message");
        assert!(!tags.is_sorted());
        tags.sort();
        expected.sort();
        assert_eq!(tags, expected);
    }

    #[test]
    fn the_same_keys_never_look_the_same_to_the_server() {
        for kind in [QueryKind::Intersect, QueryKind::Count] {
            let longest = || fetched(kind).2.into_iter().max_by_key(Vec::len).unwrap();
            let (first, second) = (longest(), longest());
            let points = |message: &[u8]| message[13..].as_chunks::<32>().0.to_vec();
            assert!(points(&first).iter().all(|point| !points(&second).contains(point)));
        }
    }

    #[test]
    fn no_more_keys_are_evaluated_than_were_declared() {
        let (mut fixture, keys) = (Fixture::new(0..1), digests(0..3));
        fixture.declared = Some(2);
        let (result, _) = fixture.with_client(
            Protocol::Filter,
            QueryKind::Intersect,
            &[],
            &keys,
            fetch_as_filter_does,
        );
        assert!(result.unwrap_err().message().contains("more keys than the query declared"));
    }
}
