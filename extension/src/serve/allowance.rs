//! The right to have one request answered, and how it is paid for.

use std::time::Instant;

use pgpsi_core::grant::{Description, Lineage, Nonce, Request, Rights, no_primary, past_capacity};
use pgpsi_core::query::Wanted;
use pgpsi_core::{Condition, Error, ErrorKind, Result};

use super::access::{Ready, Target};
use super::audit::{self, Parties};
use super::grants::{Access, Grant};
use super::{budget, capacity, confinement, deadline, exclusive};
use crate::index::OpenIndex;
use crate::pg::session;
use crate::schema::Schema;

pub struct Allowance {
    pub target: Target,
    pub request: Request,
    /// As they were when the query was opened.
    rights: Rights,
    /// The grant that is charged; `None` for the table's owner.
    paying: Option<Grant>,
    wanted: Wanted,
    parties: Parties,
    payment: Payment,
}

enum Payment {
    /// This server charges, audits and answers.
    Here,
    /// This primary charges and audits, and then gives a ticket in place of an answer.
    ForStandby(Nonce),
    /// This standby drew the nonce at that time, and cannot answer without its ticket.
    AwaitingTicket(Nonce, Instant),
    /// The primary has charged and audited it, since that time.
    ByTicket(Instant),
    /// The index has outgrown this capacity, so the query was audited and not charged.
    PastCapacity(u64),
}

impl Allowance {
    /// Fails unless the current user's grant allows the request. With a standby's nonce, it is
    /// the right to a ticket.
    pub fn new(target: Target, request: Request, of_standby: Option<Nonce>) -> Result<Self> {
        let ready = target.lock()?;
        let access = admit(&target, &ready)?;
        let description = target.describe(&ready, access.rights.clone(), &ready.snapshot)?;
        request.authorize(&description)?;
        let paying = access.paying(&request).cloned();
        if let Some((grant, privacy)) = paying.as_ref().zip(access.rights.privacy.as_ref())
            && capacity::is_closed(ready.open.schema, &target, grant.role)
        {
            return Err(past_capacity(privacy.capacity));
        }
        let has_budget = paying.as_ref().is_some_and(|grant| grant.rights.has_budget());
        let payment = match (of_standby, session::is_on_standby()) {
            (Some(_), true) => {
                return Err(no_primary(&description.index.name, "it gives no tickets"));
            }
            (Some(nonce), false) => {
                nonce.require_for(&ready.index, lineage())?;
                Payment::ForStandby(nonce)
            }
            (None, true) if has_budget => {
                let nonce = Nonce::draw(&ready.index, lineage());
                Payment::AwaitingTicket(nonce, Instant::now())
            }
            (None, _) => Payment::Here,
        };
        let wanted = request.task.named(&description.index)?;
        let parties = Parties::now(&ready, &target, paying.as_ref().map(|grant| grant.role))?;
        Ok(Self { target, request, rights: access.rights, paying, wanted, parties, payment })
    }

    /// Charges and audits, in a transaction that is about to commit. No statement of the
    /// partner's can come between, to hold the budget's lock or to weaken the commit.
    pub fn pay(mut self) -> Result<Self> {
        match self.payment {
            Payment::Here | Payment::ForStandby(_) => {}
            Payment::ByTicket(_) | Payment::PastCapacity(_) => return Ok(self),
            Payment::AwaitingTicket(..) => {
                let name = format!("\"{}\"", self.target.name);
                return Err(no_primary(&name, "the client has brought no ticket from it"));
            }
        }
        let schema = Schema::get()?;
        audit::record(schema, &self.parties, &self.target, &self.request, &self.wanted);
        if let Some(grant) = self.paying.as_ref().filter(|grant| grant.rights.has_budget()) {
            let passed = self.passed_capacity(schema, grant)?;
            budget::lock(&self.target)?;
            if let Some(passed) = passed {
                capacity::close(schema, &self.target, grant.role);
                self.payment = Payment::PastCapacity(passed);
            } else {
                budget::charge(schema, &self.target, grant, &self.request)?;
            }
        }
        session::commit_durably();
        Ok(self)
    }

    /// The grant's capacity, if the index has more keys. They are counted only for a query that
    /// could be paid for, since even the time that this takes tells something.
    fn passed_capacity(&self, schema: Schema, grant: &Grant) -> Result<Option<u64>> {
        let Some(privacy) = &grant.rights.privacy else { return Ok(None) };
        budget::require_enough(schema, &self.target, grant, &self.request)?;
        Ok((self.target.lock()?.count_keys()? > privacy.capacity).then_some(privacy.capacity))
    }

    /// `None` unless it awaits a ticket.
    pub fn nonce(&self) -> Option<&Nonce> {
        match &self.payment {
            Payment::AwaitingTicket(nonce, _) => Some(nonce),
            _ => None,
        }
    }

    /// The ticket that has been paid for.
    pub fn into_ticket(self) -> Result<[u8; 32]> {
        if let Payment::PastCapacity(capacity) = self.payment {
            return Err(past_capacity(capacity));
        }
        let Payment::ForStandby(nonce) = &self.payment else {
            return Err(Condition::NotReady.error("the psi query was not opened for a standby"));
        };
        let ready = self.target.lock()?;
        self.require_still_granted(&ready.open)?;
        nonce.require_for(&ready.index, lineage())?;
        Ok(nonce.sign(&ready.index, self.parties.role.to_u32(), &self.request))
    }

    pub fn redeem(mut self, ticket: &[u8]) -> Result<Self> {
        let Payment::AwaitingTicket(nonce, drawn) = self.payment else {
            return Err(Condition::NotReady.error("the psi query awaits no ticket"));
        };
        let index = self.target.lock()?.index;
        nonce.require_for(&index, lineage())?;
        nonce.redeem(ticket, &index, self.parties.role.to_u32(), &self.request)?;
        self.payment = Payment::ByTicket(drawn);
        Ok(self)
    }

    /// The index as the query may see it. One charge buys an answer or a ticket, never both.
    pub fn describe(&self, ready: &Ready) -> Result<Description> {
        match self.payment {
            Payment::Here => {}
            Payment::PastCapacity(capacity) => return Err(past_capacity(capacity)),
            Payment::ByTicket(drawn) => deadline::require_fresh(&self.target, drawn)?,
            Payment::ForStandby(_) | Payment::AwaitingTicket(..) => {
                return Err(Condition::NotReady.error("the psi query was opened for a standby"));
            }
        }
        self.target.describe(ready, self.rights.clone(), &ready.snapshot)
    }

    pub fn require_same_user(&self) -> Result<()> {
        match session::user() == self.parties.role {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Denied, "the psi query was opened by another role")),
        }
    }

    /// Fails if the grant has since been revoked, or narrowed in a way that touches the request.
    pub fn require_still_granted(&self, open: &OpenIndex) -> Result<()> {
        session::refresh_catalogs();
        // A rename takes the grant along, unless it is the one that ends REINDEX CONCURRENTLY.
        let renamed = Target { name: open.relation.name(), ..self.target };
        let now = renamed.grant(open).or_else(|_| self.target.grant(open))?;
        confinement::require_as_granted(&now)?;
        let pays_alike = match (now.paying(&self.request), &self.paying) {
            (Some(now), Some(then)) => {
                now.role == then.role && now.rights.is_as_generous(&then.rights)
            }
            (now, then) => now.is_none() && then.is_none(),
        };
        if pays_alike && now.rights.allows_wanted(&self.wanted, self.request.protocol) {
            return Ok(());
        }
        let message =
            format!("the grant on index \"{}\" changed during the query", self.target.name);
        Err(Error::new(ErrorKind::Changed, message).with_hint("Run the query again."))
    }
}

/// What the current user may ask, if this session may use that.
pub fn admit(target: &Target, ready: &Ready) -> Result<Access> {
    let access = target.grant(&ready.open)?;
    confinement::require_as_granted(&access)?;
    exclusive::require_for_login(ready.open.schema, target.table).map(|()| access)
}

fn lineage() -> Lineage {
    Lineage { timeline: session::timeline(), database: session::cluster_and_database().1.to_u32() }
}
