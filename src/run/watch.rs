//! A list of keys that is asked about again and again, and pays for each key once.
//!
//! A key's tag holds until the index is rebuilt, and the filter that it is looked up in is free. So
//! the client keeps its tags, and with each whether it matched. That outlasts a rebuild, though
//! the tags do not. The server learns how many keys are new, and nothing of the others.

use super::{Exchange, Question, Received, Role};
use crate::codec::{Reader, Writer};
use crate::crypto::hash::hash;
use crate::crypto::tag::Tag;
use crate::error::{Error, ErrorKind, Result};
use crate::key::Digest;
use crate::protocol::Protocol;
use crate::protocol::filter::{Tagged, ask_for_tags};
use crate::query::{IndexInfo, MAX_KEYS, Wanted};
use crate::store::BuildId;

/// What one query of an index found out about each key of a list.
pub struct Watch {
    name: String,
    /// A hash of where the client connected.
    origin: [u8; 16],
    build: BuildId,
    /// In the order of their digests.
    keys: Vec<Watched>,
}

/// An intersection that stops short of the look-up, so that earlier tags can join in. It runs by
/// [`Watch::PROTOCOL`] alone.
pub struct FetchTags;

/// The answer to [`FetchTags`].
pub struct FreshTags(Tagged);

impl Question for FetchTags {
    type Answer = FreshTags;

    fn wanted(&self) -> Wanted {
        Wanted::Matches
    }

    fn role(&self) -> Role<FreshTags> {
        Box::new(|exchange: Exchange| {
            assert_eq!(exchange.protocol(), Watch::PROTOCOL, "only a filter is looked up by tags");
            let (tagged, _) = exchange.play(ask_for_tags)?;
            Ok(Received::new(|| Ok(FreshTags(tagged))))
        })
    }
}

struct Watched {
    digest: Digest,
    tag: Tag,
    has_matched: bool,
}

impl Default for Watch {
    /// Of no index, and without keys.
    fn default() -> Self {
        Self::new("", &[], BuildId([0; 16]))
    }
}

impl Watch {
    pub const PROTOCOL: Protocol = Protocol::Filter;

    /// The watch that follows this one, for the index of that name and origin. `fresh` has the tags
    /// of those `keys` that were [`Self::untagged`].
    pub fn next(
        &self,
        name: &str,
        origin: &[u8],
        keys: &[Option<Digest>],
        FreshTags(fresh): FreshTags,
    ) -> Result<Self> {
        Self::new(name, origin, fresh.build).filled(keys, &fresh.tags, self, fresh.lookup)
    }

    fn new(name: &str, origin: &[u8], build: BuildId) -> Self {
        Self { name: name.into(), origin: hash_of(origin), build, keys: Vec::new() }
    }

    /// The index's name, as it was then.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// False also for a key that was not asked about.
    pub fn has_matched(&self, key: &Digest) -> bool {
        self.find(key).is_some_and(|key| key.has_matched)
    }

    /// A build is the same under a new name and on a replica. Past a rebuild only the name and the
    /// address tell, as two owners may well give their indexes one name.
    pub fn is_of(&self, index: &IndexInfo, origin: &[u8]) -> bool {
        self.build == index.sizes.build || self.name == index.name && self.origin == hash_of(origin)
    }

    /// The keys for which it has no tag that holds in this build.
    pub fn untagged(&self, keys: &[Option<Digest>], build: BuildId) -> Vec<Option<Digest>> {
        let is_untagged = |key: &&Digest| self.tag(key, build).is_none();
        keys.iter().flatten().filter(is_untagged).map(|key| Some(*key)).collect()
    }

    /// Takes in the keys, with tags that are `fresh` and in order or else the `earlier` ones.
    fn filled(
        self,
        keys: &[Option<Digest>],
        fresh: &[(Digest, Tag)],
        earlier: &Self,
        lookup: impl FnOnce(&[Tag]) -> Result<Vec<bool>>,
    ) -> Result<Self> {
        let mut digests: Vec<Digest> = keys.iter().flatten().copied().collect();
        digests.sort_unstable();
        digests.dedup();
        let tag = |key: &Digest| match fresh.binary_search_by_key(key, |(digest, _)| *digest) {
            Ok(at) => Some(fresh[at].1),
            Err(_) => earlier.tag(key, self.build),
        };
        let tags: Vec<Tag> = digests.iter().map(tag).collect::<Option<_>>().ok_or_else(|| {
            Error::new(ErrorKind::Changed, format!("index {} was rebuilt meanwhile", self.name))
                .with_hint("Run the query again.")
        })?;
        let found = digests.into_iter().zip(&tags).zip(lookup(&tags)?);
        let keys = found.map(|((digest, &tag), has_matched)| Watched { digest, tag, has_matched });
        Ok(Self { keys: keys.collect(), ..self })
    }

    pub fn encode(&self, writer: &mut Writer) {
        writer.str(&self.name).raw(&self.origin).raw(&self.build.0);
        writer.list(&self.keys, |writer, key| {
            writer.raw(&key.digest.0).raw(&key.tag.0).bool(key.has_matched);
        });
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        let (name, origin) = (reader.str()?.into(), reader.array()?);
        let build = BuildId(reader.array()?);
        let keys = reader.list(MAX_KEYS as usize, |reader| {
            let (digest, tag) = (Digest(reader.array()?), Tag(reader.array()?));
            Ok(Watched { digest, tag, has_matched: reader.bool()? })
        })?;
        reader.require(keys.is_sorted_by(|a, b| a.digest < b.digest), "keys are out of order")?;
        Ok(Self { name, origin, build, keys })
    }

    fn tag(&self, key: &Digest, build: BuildId) -> Option<Tag> {
        (self.build == build).then(|| Some(self.find(key)?.tag))?
    }

    fn find(&self, key: &Digest) -> Option<&Watched> {
        Some(&self.keys[self.keys.binary_search_by_key(key, |key| key.digest).ok()?])
    }
}

fn hash_of(origin: &[u8]) -> [u8; 16] {
    hash("psi/v1/watched-origin", &[origin])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rebuild_between_describing_and_asking_is_noticed() {
        let (keys, fresh) = ([Some(Digest([1; 32]))], [(Digest([1; 32]), Tag([2; 32]))]);
        let of_build = |build| Watch::new("members", b"here", BuildId([build; 16]));
        let all_match = |tags: &[Tag]| Ok(vec![true; tags.len()]);
        let earlier = of_build(1).filled(&keys, &fresh, &Watch::default(), all_match).unwrap();
        assert!(earlier.untagged(&keys, BuildId([1; 16])).is_empty());
        assert_eq!(earlier.untagged(&keys, BuildId([2; 16])), keys);

        assert!(of_build(1).filled(&keys, &[], &earlier, all_match).is_ok());
        let stale = of_build(2).filled(&keys, &[], &earlier, all_match);
        assert_eq!(stale.err().map(|error| error.kind()), Some(ErrorKind::Changed));
    }
}
