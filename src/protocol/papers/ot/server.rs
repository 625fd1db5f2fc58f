//! The server's role. It sorts twice in bounded memory: its keys by bin, so that it can
//! meet the client's transfers as they stream by, and then the masks by value.

use super::{CHUNK_BINS, Hashing, WORDS, mask_bytes, pad_words, payload_key};
use crate::codec::{Reader, Writer};
use crate::crypto::ot::{Sender, SenderSetup};
use crate::error::Result;
use crate::protocol::parts::masks::MaskStream;
use crate::protocol::parts::role::Serve;
use crate::query::{Task, Terms};
use crate::store::sorter::{Records, Sorted, Sorter};
use crate::store::{IndexView, payload};
use crate::wire::unexpected;

/// Keys that are hashed together.
const STEP: usize = 4096;

struct OtServer {
    task: Task,
    stage: Stage,
}

enum Stage {
    Greeting,
    Transferring(Box<Transfer>),
    Sending(MaskStream),
    Done,
}

struct Transfer {
    hashing: Hashing,
    sender: Sender,
    /// By bin: an item, and for each column a width and the payload's content.
    keys: Sorted,
    next_bin: usize,
    masks: MaskStream,
}

pub(super) fn serve(task: &Task, _terms: &Terms, _view: &mut IndexView) -> Result<Box<dyn Serve>> {
    Ok(Box::new(OtServer { task: task.clone(), stage: Stage::Greeting }))
}

impl Serve for OtServer {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Done) {
            Stage::Greeting => {
                let hashing = Hashing::new(message.array()?, self.task.keys);
                let sender = SenderSetup::start(WORDS, reply.varint(view.manifest.summary.keys))
                    .finish(message)?;
                let keys = keys_by_bin(&self.task, &hashing, view)?;
                let masks = MaskStream::default();
                Stage::Transferring(Box::new(Transfer {
                    hashing,
                    sender,
                    keys,
                    next_bin: 0,
                    masks,
                }))
            }
            Stage::Transferring(mut transfer) => {
                transfer.meet(&self.task, message, view)?;
                match transfer.next_bin < transfer.hashing.bins {
                    true => Stage::Transferring(transfer),
                    false => Stage::Sending(transfer.masks),
                }
            }
            Stage::Sending(mut masks) => {
                masks.respond(reply, view.host)?;
                Stage::Sending(masks)
            }
            Stage::Done => return Err(unexpected()),
        };
        Ok(())
    }
}

fn keys_by_bin(task: &Task, hashing: &Hashing, view: &mut IndexView) -> Result<Sorted> {
    let (index, host) = (view.index, view.host);
    let (mut sorter, mut digests, mut contents) = (Sorter::default(), Vec::new(), Vec::new());
    let mut record = Vec::new();
    let mut flush = |digests: &mut Vec<_>, contents: &mut Vec<Vec<u8>>| -> Result<()> {
        let items = hashing.items(&std::mem::take(digests));
        for ((item, bins), content) in
            items.iter().zip(hashing.bins(&items)).zip(contents.drain(..))
        {
            record.clear();
            record.extend(item.to_le_bytes());
            record.extend(content);
            // The item's bits below the bin spare the sort its ties.
            let key = |bin: usize| (bin as u64) << 32 | u64::from(*item as u32);
            bins.into_iter().try_for_each(|bin| sorter.push(key(bin), &record, host))?;
        }
        Ok(())
    };
    let (columns, mut bytes) = (Vec::from_iter(task.payloads()), 0);
    view.for_each_entry_with_source(&mut |entry, source| {
        let mut content = Writer::new();
        if !columns.is_empty() {
            for (width, rows) in entry.contents(index, source, host, &columns)? {
                content.u8(width.0).bytes(&rows);
            }
        }
        bytes += content.0.len();
        digests.push(entry.digest);
        contents.push(content.finish());
        if digests.len() < STEP && bytes < 32 * STEP {
            return Ok(());
        }
        bytes = 0;
        flush(&mut digests, &mut contents)
    })?;
    flush(&mut digests, &mut contents)?;
    sorter.finish(host)
}

impl Transfer {
    /// Takes the transfers of the next bins, and masks the keys in them.
    fn meet(&mut self, task: &Task, message: &mut Reader, view: &IndexView) -> Result<()> {
        let (first, count) = (self.next_bin, CHUNK_BINS.min(self.hashing.bins - self.next_bin));
        let (rows, delta) =
            (self.sender.extend::<WORDS>(count, message)?, self.sender.delta::<WORDS>());
        self.next_bin += count;
        let length =
            mask_bytes(view.index.layout.false_match_bits, view.manifest.summary.keys, task.keys);
        let (words, mut sent) = (pad_words(task), Writer::new());
        loop {
            view.host.poll()?;
            let mut keys = Records::default();
            while let Some((key, record)) =
                self.keys.current().filter(|(key, _)| key >> 32 < self.next_bin as u64)
                && keys.memory_bytes() < 32 * STEP
            {
                keys.push(key, record);
                self.keys.advance()?;
            }
            if keys.iter().len() == 0 {
                return Ok(());
            }
            let item = |(_, record): (u64, &[u8])| {
                u128::from_le_bytes(*record.first_chunk().expect("an item"))
            };
            let shifted = keys.iter().zip(self.hashing.codewords(keys.iter().map(item))).map(
                |((key, _), code)| {
                    let at = (key >> 32) as usize - first;
                    let row: [u128; WORDS] = std::array::from_fn(|word| {
                        rows.rows[at][word] ^ (code[word] & delta[word])
                    });
                    (rows.first + at as u64, row)
                },
            );
            for ((_, record), pads) in
                keys.iter().zip(rows.hash.pads(shifted, &[[0; WORDS]], words).chunks(words))
            {
                let mut contents = Reader::stored(&record[16..]);
                sent.0.clear();
                sent.raw(&pads[0].to_be_bytes()[..length]);
                for column in task.payloads() {
                    sent.u8(contents.u8()?).raw(&payload::encrypt(
                        &payload_key(pads),
                        column,
                        contents.bytes()?.to_vec(),
                    ));
                }
                self.masks.push(pads[0], &sent.0, view.host)?;
            }
        }
    }
}
