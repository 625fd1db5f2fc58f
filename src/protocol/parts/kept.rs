//! Keeping the payloads that match, without showing the server which they are.
//!
//! To keep megabytes in memory takes fresh pages, and so milliseconds, which the server could time.
//! So every large payload goes to a temporary file, and a match only notes its place.

use std::borrow::Cow;
use std::hint::black_box;

use crate::error::{Error, ErrorKind, Result};
use crate::host::{Host, Scratch};

const LARGE_BYTES: usize = 16 << 10;
const MOST_FILE_BYTES: u64 = 4 << 30;

#[derive(Clone)]
pub(crate) enum Kept {
    InMemory(Box<[u8]>),
    InFile { offset: u32, length: u32 },
}

#[derive(Default)]
pub(crate) struct Keeper(Option<Box<dyn Scratch>>);

impl Keeper {
    /// Call it whether or not the payload is wanted.
    pub fn copy(&mut self, payload: &[u8], host: &dyn Host) -> Result<Kept> {
        if payload.len() <= LARGE_BYTES {
            return Ok(Kept::InMemory(black_box(payload.into())));
        }
        let file = match &mut self.0 {
            Some(file) => file,
            none => none.insert(host.scratch()?),
        };
        let offset = file.append(payload)?;
        if offset + payload.len() as u64 > MOST_FILE_BYTES {
            return Err(Error::new(ErrorKind::Limit, "the index has too many large keys to join")
                .with_detail(format!("Together they may take {} GB.", MOST_FILE_BYTES >> 30))
                .with_hint("Ask for fewer columns."));
        }
        Ok(Kept::InFile { offset: offset as u32, length: payload.len() as u32 })
    }

    pub fn read<'a>(&mut self, kept: &'a Kept) -> Result<Cow<'a, [u8]>> {
        match kept {
            Kept::InMemory(payload) => Ok(Cow::Borrowed(payload)),
            Kept::InFile { offset, length } => {
                let mut payload = vec![0; *length as usize];
                let file = self.0.as_mut().expect("the payload was written");
                file.read_at((*offset).into(), &mut payload).map(|()| payload.into())
            }
        }
    }
}
