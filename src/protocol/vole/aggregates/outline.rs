//! What is settled once for a whole query, however many parts it has: the owner's groups, their
//! labels, and the `min_count`.

use ethnum::U256;

use super::cells::find_layers;
use super::labels::{self, KEY_NUMBERS, LayerLabels};
use super::totals::OpenedGroup;
use crate::codec::{Reader, Writer};
use crate::error::Result;
use crate::protocol::parts::role::{GroupTotals, Grouped};
use crate::protocol::parts::tally::withheld;
use crate::query::layers::{Layers, MOST_LAYERS};
use crate::query::{Sieve, Task, Terms};
use crate::store::{IndexView, Layout};

pub(super) struct ServerOutline {
    pub layers: Layers,
    /// The numbers of the keys of the layers' labels.
    pub label_keys: Vec<U256>,
}

pub(super) struct ClientOutline {
    pub min_count: u32,
    /// There may be none, though the bins always have one.
    pub layers: usize,
    pub labels: LayerLabels,
    is_grouped: bool,
}

pub(super) fn sieve<'t>(task: &Task, terms: &'t Terms, layout: &Layout) -> Result<Sieve<'t>> {
    Sieve::new(task.wanted.breakdown().expect("it wants totals"), &terms.columns, layout)
}

impl ServerOutline {
    /// It adds the client's outline to `told`. Without `epsilon`, finding the owner's groups takes
    /// reading the whole table.
    pub fn new(
        task: &Task,
        terms: &Terms,
        view: &mut IndexView,
        told: &mut Writer,
    ) -> Result<Self> {
        let layers = find_layers(&sieve(task, terms, &view.index.layout)?, terms, view)?;
        task.require_room(layers.count())?;
        told.u32(terms.min_count).u16(layers.count() as u16);
        let label_keys = match terms.noise {
            Some(_) => Vec::new(),
            None => labels::seal(&layers, terms.min_count > 1, told),
        };
        Ok(Self { layers, label_keys })
    }

    /// For the servers of the other parts.
    pub fn to_notes(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        self.layers.encode(&mut writer);
        writer.list(&self.label_keys, |writer, number| _ = writer.u32(number.as_u32()));
        writer.finish()
    }

    pub fn from_notes(notes: &[u8]) -> Result<Self> {
        let reader = &mut Reader::message(notes);
        let layers = Layers::decode(reader)?;
        let label_keys =
            reader.list(KEY_NUMBERS * MOST_LAYERS, |reader| reader.u32().map(U256::from))?;
        reader.finish().map(|()| Self { layers, label_keys })
    }
}

impl ClientOutline {
    pub fn read(task: &Task, terms: &Terms, layout: &Layout, reply: &mut Reader) -> Result<Self> {
        let (sieve, min_count, layers) =
            (sieve(task, terms, layout)?, reply.u32()?, reply.u16()?.into());
        let public = terms.noise.as_ref().map(|noise| Layers::public(&sieve, noise)).transpose()?;
        let known = public.as_ref().map(Layers::count).or((task.groupings() == 0).then_some(1));
        let is_in_range =
            known.is_none_or(|known| known == layers) && task.require_room(layers).is_ok();
        reply.require(is_in_range, "a size is out of range")?;
        let labels = match public {
            Some(layers) => LayerLabels::Public(layers),
            None => LayerLabels::read(layers, task.groupings(), reply)?,
        };
        Ok(Self { min_count, layers, labels, is_grouped: task.is_grouped() })
    }

    /// From what was opened for each of the client's groups and each layer. The server makes the
    /// labels, and so must not see whether this fails.
    pub fn answer(
        self,
        opened: Vec<Option<OpenedGroup>>,
        margins: Option<Vec<ethnum::I256>>,
    ) -> Result<Grouped> {
        let Self { min_count, layers, labels, is_grouped } = self;
        if !is_grouped && opened[0].is_none() {
            return Err(withheld(min_count));
        }
        let mut groups = Vec::new();
        for (at, opened) in opened.into_iter().enumerate().filter(|_| layers > 0) {
            if opened.is_some() || min_count > 1 {
                let (totals, key) = opened.map(|group| (group.totals, group.key)).unzip();
                let labels = labels.open(at % layers, &key.unwrap_or_default())?;
                groups.push(GroupTotals { own_group: (at / layers) as u32, labels, totals });
            }
        }
        Ok(Grouped { groups, margins, min_count })
    }
}
