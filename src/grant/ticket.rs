//! Tickets, by which a standby serves a grant with a budget although it cannot record a charge.
//!
//! The standby draws a nonce for one request. The primary charges and audits that request, commits,
//! and only then signs it with the nonce. The standby keeps the nonce in one backend's memory and
//! forgets it at the first ticket that it is shown, so a ticket serves once, whatever is rolled back.
//!
//! The signature is a hash under the index's secret, which a standby has through the WAL.

use super::Request;
use crate::codec::{Reader, Writer};
use crate::crypto::hash::hash;
use crate::crypto::random::random;
use crate::error::{Condition, Error, ErrorKind, Result};
use crate::store::{BuildId, StoredIndex};

/// What a standby wants signed.
pub struct Nonce {
    build: BuildId,
    lineage: Lineage,
    random: [u8; 16],
}

/// What a standby shares with its primary, and with no other copy of the index's secret. A
/// promoted clone, or a database made from this one as a template, keeps charges of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lineage {
    pub timeline: u32,
    pub database: u32,
}

impl Nonce {
    pub fn draw(index: &StoredIndex, lineage: Lineage) -> Self {
        Self { build: index.build, lineage, random: random() }
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut writer, Lineage { timeline, database }) = (Writer::new(), self.lineage);
        writer.raw(&self.build.0).u32(timeline).u32(database).raw(&self.random);
        writer.finish()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::message(bytes);
        let build = BuildId(reader.array()?);
        let lineage = Lineage { timeline: reader.u32()?, database: reader.u32()? };
        let random = reader.array()?;
        reader.finish().map(|()| Self { build, lineage, random })
    }

    /// Fails unless it was drawn for that build of the index, in that lineage.
    pub fn require_for(&self, index: &StoredIndex, lineage: Lineage) -> Result<()> {
        if (self.build, self.lineage) == (index.build, lineage) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Changed,
            "the standby and the primary do not have the same index",
        )
        .with_detail("The standby has yet to replay a rebuild, or it follows another primary.")
        .with_hint("Run the query again, or ask the primary."))
    }

    /// The ticket for one role's request.
    pub fn sign(&self, index: &StoredIndex, role: u32, request: &Request) -> [u8; 32] {
        let (nonce, role) = (self.encode(), role.to_le_bytes());
        hash("psi/v1/ticket", &[&index.secret().0[..], &nonce, &role, &request.fingerprint])
    }

    /// Fails unless the ticket is the one for this nonce, which is spent either way.
    pub fn redeem(
        self,
        ticket: &[u8],
        index: &StoredIndex,
        role: u32,
        request: &Request,
    ) -> Result<()> {
        let wanted = self.sign(index, role, request);
        if ticket.len() == wanted.len() && libsodium_rs::utils::memcmp(ticket, &wanted) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Denied, "the ticket is not for this psi query"))
    }
}

/// The error, on either side, for a query that a standby could serve only with a ticket.
pub fn no_primary(index: &str, cause: &str) -> Error {
    Condition::ReadOnly
        .error(format!("cannot charge a query of index {index} without the primary"))
        .with_detail(format!(
            "This server is a standby, and only the primary can charge a budget: {}.",
            cause.trim_end_matches('.')
        ))
        .with_hint(
            "List the primary among your hosts, as in host=standby,primary. If partners must not \
             reach it, the table's owner can serve them from a logical subscriber, or lift the \
             budget of a grant without epsilon with psi.alter_grant and keys_per_day => NULL.",
        )
}
