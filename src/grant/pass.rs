//! Passes, by which one query that is paid for once runs on many connections and servers.
//!
//! The primary charges and audits the query's [start](Step::Start), commits, and only then gives
//! out its pass. Each [part](Step::Part) shows that to some server. A part of a count or a sum ends
//! with the server's share sealed, and the primary opens their [total](Step::Total), once.
//!
//! A pass names the query, the build, the grant and a time. Those, the role and the whole question
//! go into a key under the index's secret, which every standby has. That key signs the pass and
//! seals the shares, so neither is of any use to another query. What must happen only once is for
//! the primary to record, under [`Pass::id`].

use super::{Description, Lineage, Request, Step};
use crate::codec::{Reader, Writer};
use crate::crypto::hash::hash;
use crate::crypto::random::random;
use crate::crypto::sealed::Sealer;
use crate::error::{Error, ErrorKind, Result};
use crate::query::ServerShare;
use crate::store::{BuildId, StoredIndex};

/// The label under which the notes are sealed. Those of the shares have four bytes.
const NOTES: &[u8] = b"notes";

/// Who asks, of which cluster, and under whose grant.
#[derive(Clone, Copy)]
pub struct Holder {
    pub role: u32,
    /// The role whose grant pays; `None` for the table's owner.
    pub granted_to: Option<u32>,
    pub lineage: Lineage,
}

/// A pass that this server has made or verified.
pub struct Pass {
    heading: Heading,
    pub(crate) sealer: Sealer,
    /// What the query's start settled for its parts.
    pub(crate) notes: Vec<u8>,
    /// For a total, one for each part.
    pub(crate) shares: Vec<ServerShare>,
}

/// The part of a pass that anyone can read.
struct Heading {
    id: [u8; 16],
    expires: i64,
    build: BuildId,
    lineage: Lineage,
    grant: [u8; 16],
}

impl Pass {
    /// How long a query may take. With no limit, a partner could save up many days' budgets and
    /// spend them on one day's data.
    pub const LIFETIME_MICROSECONDS: i64 = 6 * 3_600_000_000;

    /// For the start of a query. `now` is in microseconds, from any epoch that all servers share.
    pub fn issue(
        request: &Request,
        description: &Description,
        index: &StoredIndex,
        holder: Holder,
        now: i64,
    ) -> Self {
        let heading = Heading {
            id: random(),
            expires: now + Self::LIFETIME_MICROSECONDS,
            build: index.build,
            lineage: holder.lineage,
            grant: grant_version(description, holder),
        };
        let sealer = heading.sealer(request, index, holder);
        Self { heading, sealer, notes: Vec::new(), shares: Vec::new() }
    }

    /// Fails unless a part or a total has the pass of this very question, under the present build
    /// and grant; and a total, one share of each part.
    pub fn verify(
        request: &Request,
        description: &Description,
        index: &StoredIndex,
        holder: Holder,
        now: i64,
    ) -> Result<Self> {
        let (pass, seals) = match &request.step {
            Step::Part { pass } => (pass, None),
            Step::Total { pass, seals } => (pass, Some(seals)),
            Step::Whole | Step::Start => return Err(Error::malformed("it has no pass")),
        };
        let mut reader = Reader::message(pass);
        let heading = Heading::decode(&mut reader)?;
        let changed = |what: &str| {
            let message = format!("{what} during the query of index {}", description.index.name);
            Error::new(ErrorKind::Changed, message).with_hint("Run the query again.")
        };
        if (heading.build, heading.lineage) != (index.build, holder.lineage) {
            return Err(changed("the index was rebuilt, or the primary replaced,").with_detail(
                "Or this server has yet to replay a rebuild, or follows another primary.",
            ));
        }
        if heading.grant != grant_version(description, holder) {
            return Err(changed("the grant changed"));
        }
        let sealer = heading.sealer(request, index, holder);
        let notes = sealer.open(NOTES, reader.rest());
        let notes = notes.ok_or_else(|| refused("the pass is not for this psi query"))?;
        if now > heading.expires {
            let hours = Self::LIFETIME_MICROSECONDS / 3_600_000_000;
            return Err(Error::new(ErrorKind::Canceled, "the psi query has expired")
                .with_detail(format!("Its parts must run within {hours} hours of its start."))
                .with_hint("Run the query again."));
        }
        let shares = seals.map(|seals| open_shares(&sealer, seals, request.task.part.count));
        Ok(Self { heading, sealer, notes, shares: shares.transpose()?.unwrap_or_default() })
    }

    /// Tells this query from all others.
    pub fn id(&self) -> [u8; 16] {
        self.heading.id
    }

    pub fn expires(&self) -> i64 {
        self.heading.expires
    }

    /// For a total: whether some part found the index past the grant's capacity. The client may be
    /// told so only once the query has been recorded as opened, and the grant closed.
    pub fn is_past_capacity(&self) -> bool {
        self.shares.iter().any(|share| share.is_past_capacity)
    }

    /// What the client carries.
    pub(crate) fn encode(&self, notes: &[u8]) -> Vec<u8> {
        [self.heading.encode(), self.sealer.seal(NOTES, notes)].concat()
    }
}

impl Heading {
    fn sealer(&self, request: &Request, index: &StoredIndex, holder: Holder) -> Sealer {
        let (heading, role) = (self.encode(), holder.role.to_le_bytes());
        let parts = [&index.secret().0[..], &heading, &role, &request.question()];
        Sealer::new(&zeroize::Zeroizing::new(hash("psi/v2/pass", &parts)))
    }

    fn encode(&self) -> Vec<u8> {
        let Self { id, expires, build, lineage: Lineage { timeline, database }, grant } = self;
        let mut writer = Writer::new();
        writer.raw(id).u64(*expires as u64).raw(&build.0).u32(*timeline).u32(*database).raw(grant);
        writer.finish()
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let (id, expires, build) =
            (reader.array()?, reader.u64()? as i64, BuildId(reader.array()?));
        let lineage = Lineage { timeline: reader.u32()?, database: reader.u32()? };
        Ok(Self { id, expires, build, lineage, grant: reader.array()? })
    }
}

/// Changes with anything in the grant.
fn grant_version(description: &Description, holder: Holder) -> [u8; 16] {
    let mut writer = Writer::new();
    writer
        .raw(&description.definition())
        .option(holder.granted_to, |writer, role| _ = writer.u32(role));
    writer.option(description.rights.sample_size, |writer, size| _ = writer.u64(size));
    description.rights.encode(&mut writer);
    hash("psi/v2/grant-version", &[&writer.0])
}

fn open_shares(sealer: &Sealer, seals: &[Vec<u8>], parts: u32) -> Result<Vec<ServerShare>> {
    let wrong = |cause: String| {
        refused("the sealed shares do not make up this psi query").with_detail(cause)
    };
    if seals.len() != parts as usize {
        return Err(wrong(format!("It has {parts} parts, and there are {} shares.", seals.len())));
    }
    let open = |(part, sealed): (u32, &Vec<u8>)| {
        ServerShare::open(sealer, part, sealed)?
            .ok_or_else(|| wrong(format!("Share {part} is not of that part of this query.")))
    };
    (0..).zip(seals).map(open).collect()
}

fn refused(message: &str) -> Error {
    Error::new(ErrorKind::Denied, message)
}
