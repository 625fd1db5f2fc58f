//! A sample by `shares`: each party keeps its share of every bin's match, and then they [`draw`].
//!
//! An honest client learns the sampled keys, and so the number of matches only if that is less
//! than it asked for. The server learns that size, and nothing of the sample.

use super::circuit::{BatchBin, Goal, SumCircuit};
use super::{greet, pursue};
use crate::crypto::mpc::{Conversation, Party, Role};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::parts::draw::{BinBits, draw};
use crate::protocol::parts::role::{ClientSide, Finish};
use crate::query::{QueryKind, Task, Wanted};

/// The server holds some five bytes for every bin of the query at once.
const MOST_KEYS: u64 = 1 << 24;

pub(super) struct Sample {
    role: Role,
    size: u64,
    conversation: Conversation,
    /// Connected when it is first needed.
    party: Option<Party>,
    matches: BinBits,
    /// The client's key in each bin.
    keys: Vec<Option<u32>>,
}

pub(super) fn check_size(task: &Task) -> Result<()> {
    if task.kind() != QueryKind::Sample || task.keys <= MOST_KEYS {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Limit, "too many keys for a sample")
        .with_detail(format!("The query has {} keys, and the limit is {MOST_KEYS}.", task.keys))
        .with_hint("Ask about a random part of them."))
}

pub(super) fn ask(mut client: ClientSide) -> Result<Finish<Vec<bool>>> {
    let Wanted::Sample(size) = client.task.wanted else { unreachable!("the role of a sample") };
    let (params, circuit, _) = greet(&mut client)?;
    let ((drawn, keys), deferred) =
        pursue(&mut client, &params, &circuit, Sample::new(Role::Client, size))?;
    let mut is_sampled = vec![false; client.keys.len()];
    Ok(deferred.before(move || {
        let sampled = keys.iter().enumerate().filter(|(bin, _)| drawn.get(*bin));
        for (before, (_, key)) in (0..).zip(sampled) {
            let key = key.filter(|_| before < size);
            let key = key.ok_or_else(|| Error::malformed("the sample is not valid"))?;
            is_sampled[key as usize] = true;
        }
        Ok(is_sampled)
    }))
}

impl Sample {
    pub fn new(role: Role, size: u64) -> Self {
        let (conversation, matches) = Default::default();
        Self { role, size, conversation, party: None, matches, keys: Vec::new() }
    }

    async fn take_party(&mut self) -> Result<Party> {
        match self.party.take() {
            Some(party) => Ok(party),
            None => Party::connect(self.role, self.conversation.clone()).await,
        }
    }
}

impl Goal for Sample {
    /// For each bin, whether it was drawn, and its key.
    type Answer = (BinBits, Vec<Option<u32>>);

    fn conversation(&self) -> Conversation {
        self.conversation.clone()
    }

    async fn add(&mut self, circuit: &SumCircuit, bins: &[BatchBin<'_>]) -> Result<()> {
        let mut party = self.take_party().await?;
        for share in circuit.match_bins(&mut party, bins).await? {
            self.matches.push(share);
        }
        self.keys.extend(bins.iter().filter_map(|bin| bin.key()));
        self.party = Some(party);
        Ok(())
    }

    async fn open(mut self) -> Result<Self::Answer> {
        let mut party = self.take_party().await?;
        Ok((draw(&mut party, self.matches, self.size).await?, self.keys))
    }
}
