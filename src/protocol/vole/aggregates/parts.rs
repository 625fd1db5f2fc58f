//! Counts and sums in parts. Each part is a run of its own, with fresh masks, that stops short of
//! the opening: the client keeps its share of the totals, and gets the server's sealed. So a part
//! shows nothing, and may be run again. In the end each side adds up one share of every part, and
//! the two open that.

use super::ask::Greeted;
use super::format::HintFormat;
use super::outline::{ClientOutline, ServerOutline};
use super::serve::TotalsServer;
use super::sizing::Binning;
use super::totals::AnyTotals;
use crate::codec::{Reader, Writer};
use crate::crypto::mpc::{Conversation, Role, Session};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::parts::role::{ClientSide, Finish, Grouped, Serve};
use crate::protocol::parts::turns::converse;
use crate::query::{ServerShare, Task, Terms};
use crate::store::{IndexView, Layout};

/// The sealed shares travel in one message.
const MOST_SEALED_BYTES: usize = 48 << 20;
/// What sealing adds to a share, and its length.
const SEAL_BYTES: usize = 48;

/// What the client has of one part.
pub(crate) struct ClientShare {
    pub numbers: Vec<u8>,
    pub sealed: Vec<u8>,
    /// The server picks the salt, and so must not see whether that has lost a key.
    pub outcome: Result<()>,
}

/// The server's start of a query: its notes for the parts, and the client's outline.
pub(crate) fn start(task: &Task, terms: &Terms, view: &mut IndexView) -> Result<[Vec<u8>; 2]> {
    let mut told = Writer::new();
    let outline = ServerOutline::new(task, terms, view, &mut told)?;
    let most = most_parts(task, terms, &view.index.layout, outline.layers.count());
    if task.part.count > most {
        let message = "the report has too many figures for so many parts";
        return Err(Error::new(ErrorKind::Limit, message)
            .with_hint(format!("Ask with at most {most} parts or jobs, or group by less.")));
    }
    Ok([outline.to_notes(), told.finish()])
}

/// How many parts' shares fit a message.
pub(crate) fn most_parts(task: &Task, terms: &Terms, layout: &Layout, layers: usize) -> u32 {
    let column_bits = HintFormat::new(task, terms.noise.as_ref(), layout, layers).column_bits();
    let of_group: usize = column_bits.iter().map(|bits| bits.div_ceil(8) as usize).sum();
    (MOST_SEALED_BYTES / (SEAL_BYTES + task.own_groups as usize * layers.max(1) * of_group)) as u32
}

/// The client's role in one part.
pub(crate) fn ask_part(mut client: ClientSide, outline: &[u8]) -> Result<ClientShare> {
    let mut greeted = Greeted::with_outline(&mut client, Some(outline))?;
    let conversation = greeted.gates.conversation.clone();
    let totals = greeted.no_totals(&client);
    let session = Session::new(&conversation.clone(), async move {
        let mut totals = greeted.add_slices(totals).await?;
        let sealed = conversation.read_section(|reply| Ok(reply.rest().into())).await?;
        let outcome = greeted.keys.require_whole();
        Ok(ClientShare { numbers: totals.shares().encode(), sealed, outcome })
    });
    converse(&mut client, session)
}

/// The client's role in the opening, from its numbers of every part.
pub(crate) fn ask_total<'n>(
    mut client: ClientSide,
    outline: &[u8],
    mut parts: impl Iterator<Item = &'n [u8]>,
) -> Result<Finish<Grouped>> {
    let (asked, conversation) = ((client.task, &client.index.layout), Conversation::default());
    let outline =
        ClientOutline::read(asked.0, &client.terms, asked.1, &mut Reader::message(outline))?;
    let mut totals = no_totals(Role::Client, asked, &client.terms, outline.layers, &conversation);
    parts.try_for_each(|numbers| totals.shares().add_encoded(numbers))?;
    let session = Session::new(&conversation.clone(), async move {
        let (opened, margins) = totals.take(outline.min_count, &conversation).await?;
        Ok(Box::new(|| outline.answer(opened, margins)) as Finish<Grouped>)
    });
    converse(&mut client, session)
}

/// The server's role in the opening. The noise follows from the task, which the seals are bound to.
pub(crate) fn serve_total(
    asked: (&Task, &Layout),
    terms: &Terms,
    notes: &[u8],
    shares: &[ServerShare],
) -> Result<Box<dyn Serve>> {
    let (outline, conversation) = (ServerOutline::from_notes(notes)?, Conversation::default());
    let mut totals = no_totals(Role::Server, asked, terms, outline.layers.count(), &conversation);
    shares.iter().try_for_each(|share| totals.shares().add_encoded(&share.numbers))?;
    let min_count = terms.min_count;
    Ok(Box::new(TotalsServer::Running(Session::new(&conversation.clone(), async move {
        totals.give(min_count, &outline.label_keys, &conversation).await
    }))))
}

fn no_totals(
    role: Role,
    (task, layout): (&Task, &Layout),
    terms: &Terms,
    layers: usize,
    conversation: &Conversation,
) -> AnyTotals {
    let format = HintFormat::new(task, terms.noise.as_ref(), layout, layers);
    AnyTotals::new(role, (task, layout), &format, Binning::new(task, layers), conversation)
}
