//! The right to have one request answered, and how it is paid for.

use std::time::Instant;

use pgpsi_core::grant::{
    Description, Holder, Lineage, Nonce, Pass, Request, Rights, Step, no_primary, past_capacity,
};
use pgpsi_core::query::Wanted;
use pgpsi_core::run::Server;
use pgpsi_core::{Condition, Error, ErrorKind, Result};

use super::access::{Ready, Target};
use super::audit::{self, Parties};
use super::grants::{Access, Grant};
use super::passes::Passes;
use super::{budget, capacity, confinement, deadline, exclusive};
use crate::index::OpenIndex;
use crate::pg::{Snapshot, session};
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
    /// Only for a step of a query in parts.
    pass: Option<Pass>,
}

enum Payment {
    /// This server charges, audits and answers.
    Here,
    /// A part of a count or a sum, which shows nothing and so leaves no record.
    Free,
    /// This primary charges and audits, and then gives a ticket in place of an answer.
    ForStandby(Nonce),
    /// This standby drew the nonce at that time, and cannot answer without its ticket.
    AwaitingTicket(Nonce, Instant),
    /// The primary has charged and audited it, since that time.
    ByTicket(Instant),
    /// The index has outgrown this capacity, so the grant was closed.
    PastCapacity(u64),
}

impl Allowance {
    /// Fails unless the current user's grant allows the request. With a standby's nonce, it is
    /// the right to a ticket.
    pub fn new(target: Target, request: Request, of_standby: Option<Nonce>) -> Result<Self> {
        let ready = target.lock()?;
        let access = admit(&target, &ready)?;
        let description = target.describe(&ready, access.rights.clone(), &ready.snapshot)?;
        let paying = access.paying(&request).cloned();
        capacity::require_closable(paying.as_ref())?;
        let holder = holder(paying.as_ref());
        // This comes first, since it can tell a part best what has changed since the start.
        let pass = match request.step {
            Step::Whole => None,
            Step::Start => {
                Some(Pass::issue(&request, &description, &ready.index, holder, session::now()))
            }
            Step::Part { .. } | Step::Total { .. } => {
                Some(Pass::verify(&request, &description, &ready.index, holder, session::now())?)
            }
        };
        request.authorize(&description)?;
        capacity::require_open(ready.open.schema, &target, paying.as_ref())?;
        let payment = Payment::choose(&request, paying.as_ref(), of_standby, &ready, &description)?;
        let wanted = request.task.named(&description.index)?;
        let parties = Parties::now(&ready, &target, paying.as_ref().map(|grant| grant.role))?;
        Ok(Self { target, request, rights: access.rights, paying, wanted, parties, payment, pass })
    }

    /// Charges and audits, in a transaction that is about to commit. No statement of the
    /// partner's can come between, to hold the budget's lock or to weaken the commit.
    pub fn pay(mut self) -> Result<Self> {
        match self.payment {
            Payment::Here | Payment::ForStandby(_) => {}
            Payment::Free | Payment::ByTicket(_) | Payment::PastCapacity(_) => return Ok(self),
            Payment::AwaitingTicket(..) => {
                let name = format!("\"{}\"", self.target.name);
                return Err(no_primary(&name, "the client has brought no ticket from it"));
            }
        }
        let schema = Schema::get()?;
        let passed_capacity = match (&self.request.step, &self.pass) {
            (_, None) => self.pay_for_query(schema)?,
            (Step::Whole | Step::Start, Some(pass)) => {
                let passes = Passes::of(schema)?;
                self.pay_for_query(schema).inspect(|_| passes.insert(pass))?
            }
            (Step::Part { .. }, Some(pass)) => self.pay_for_part(schema, pass).map(|()| None)?,
            (Step::Total { .. }, Some(pass)) => self.open_total(schema, pass)?,
        };
        if let Some((grant, passed)) = self.paying.as_ref().zip(passed_capacity) {
            capacity::close(schema, &self.target, grant.role);
            self.payment = Payment::PastCapacity(passed);
        }
        session::commit_durably();
        Ok(self)
    }

    /// If the index has outgrown the grant's capacity, it returns that and charges nothing.
    fn pay_for_query(&self, schema: Schema) -> Result<Option<u64>> {
        audit::record(schema, &self.parties, &self.target, &self.request, &self.wanted);
        let Some(grant) = self.paying.as_ref().filter(|grant| grant.rights.has_budget()) else {
            return Ok(None);
        };
        let passed = self.passed_capacity(schema, grant)?;
        budget::lock(&self.target)?;
        capacity::require_open(schema, &self.target, Some(grant))?;
        if passed.is_none() {
            budget::charge(schema, &self.target, grant, &self.request)?;
        }
        Ok(passed)
    }

    /// The query's start has paid for the first run of each part.
    fn pay_for_part(&self, schema: Schema, pass: &Pass) -> Result<()> {
        budget::lock(&self.target)?;
        if Passes::of(schema)?.run_part(pass, self.request.task.part.number)? {
            return Ok(());
        }
        audit::record(schema, &self.parties, &self.target, &self.request, &self.wanted);
        let charge = |grant| budget::charge(schema, &self.target, grant, &self.request);
        self.paying.as_ref().map_or(Ok(()), charge)
    }

    /// It returns the grant's capacity, if some part found the index past that.
    fn open_total(&self, schema: Schema, pass: &Pass) -> Result<Option<u64>> {
        budget::lock(&self.target)?;
        // Of totals that were opened side by side, only one may tell of the capacity.
        capacity::require_open(schema, &self.target, self.paying.as_ref())?;
        Passes::of(schema)?.open_total(pass)?;
        let privacy = self.rights.privacy.as_ref().filter(|_| pass.is_past_capacity());
        Ok(privacy.map(|privacy| privacy.capacity))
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

    /// What answers the request. One charge buys an answer or a ticket, never both.
    pub fn server(&mut self, ready: Ready) -> Result<(Server, Snapshot)> {
        match self.payment {
            Payment::Here | Payment::Free => {}
            Payment::PastCapacity(capacity) => return Err(past_capacity(capacity)),
            Payment::ByTicket(drawn) => deadline::require_fresh(&self.target, drawn)?,
            Payment::ForStandby(_) | Payment::AwaitingTicket(..) => {
                return Err(Condition::NotReady.error("the psi query was opened for a standby"));
            }
        }
        let describe = |rights| self.target.describe(&ready, rights, &ready.snapshot);
        let (description, pass) = match self.request.step {
            Step::Whole | Step::Start => (describe(self.rights.clone())?, self.pass.take()),
            // No lock was held since the opening, so the build or the grant may be another.
            Step::Part { .. } | Step::Total { .. } => {
                let access = self.target.grant(&ready.open)?;
                let (holder, now) = (holder(access.paying(&self.request)), session::now());
                let description = describe(access.rights)?;
                let pass = Pass::verify(&self.request, &description, &ready.index, holder, now)?;
                (description, Some(pass))
            }
        };
        let server = Server::with_pass(self.request.clone(), &description, ready.index, pass)?;
        Ok((server, ready.snapshot))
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

impl Payment {
    fn choose(
        request: &Request,
        paying: Option<&Grant>,
        of_standby: Option<Nonce>,
        ready: &Ready,
        description: &Description,
    ) -> Result<Self> {
        let (name, is_on_standby) = (&description.index.name, session::is_on_standby());
        let takes_ticket = request.step == Step::Whole || request.is_metered_part();
        if let Some(nonce) = of_standby {
            if is_on_standby {
                return Err(no_primary(name, "it gives no tickets"));
            }
            if !takes_ticket {
                return Err(Error::malformed("that step of a query takes no ticket"));
            }
            return nonce.require_for(&ready.index, lineage()).map(|()| Self::ForStandby(nonce));
        }
        let has_budget = paying.is_some_and(|grant| grant.rights.has_budget());
        match request.step {
            Step::Part { .. } if !takes_ticket => Ok(Self::Free),
            _ if !is_on_standby => Ok(Self::Here),
            Step::Start | Step::Total { .. } => {
                Err(no_primary(name, "a query in parts starts and ends there")
                    .with_hint("List the primary among your hosts, as in host=standby,primary."))
            }
            Step::Whole if !has_budget => Ok(Self::Here),
            Step::Whole | Step::Part { .. } => {
                Ok(Self::AwaitingTicket(Nonce::draw(&ready.index, lineage()), Instant::now()))
            }
        }
    }
}

/// What the current user may ask, if this session may use that.
pub fn admit(target: &Target, ready: &Ready) -> Result<Access> {
    let access = target.grant(&ready.open)?;
    confinement::require_as_granted(&access)?;
    exclusive::require_for_login(ready.open.schema, target.table).map(|()| access)
}

fn holder(paying: Option<&Grant>) -> Holder {
    let granted_to = paying.map(|grant| grant.role.to_u32());
    Holder { role: session::user().to_u32(), granted_to, lineage: lineage() }
}

fn lineage() -> Lineage {
    Lineage { timeline: session::timeline(), database: session::cluster_and_database().1.to_u32() }
}
