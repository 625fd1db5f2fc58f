//! What a table's owner calls: `psi.grant`, `psi.alter_grant` and `psi.revoke`.

mod noisy;
mod survey;

use pgpsi_core::grant::Rights;
use pgpsi_core::query::QueryKind;
use pgpsi_core::{Condition, Error, ErrorKind, Result};

use super::access::Target;
use super::grants::{self, Grant, TABLE, change_lock, choices, not_negative, of_role, role_of};
use super::{capacity, exclusive, mark};
use crate::index::OpenIndex;
use crate::pg::table::Where;
use crate::pg::{Call, Oid, Snapshot, Value, call, catalog, session};
use crate::schema;
use noisy::NoiseArguments;
use survey::Surveyed;

/// The places of the arguments that `psi.grant` and `psi.alter_grant` share.
const QUERIES: usize = 2;
const COLUMNS: usize = 3;
const PROTOCOLS: usize = 4;
const MIN_COUNT: usize = 5;
const KEYS_PER_DAY: usize = 6;
const EXACT: usize = 7;
const DIMENSIONS: usize = 12;
const SAMPLE_SIZE: usize = 15;

/// `psi.grant`
pub fn grant(call: &Call) -> Result<Option<Value>> {
    if call.argument_count() <= SAMPLE_SIZE {
        return Err(schema::outdated());
    }
    let slot = Slot::lock(call)?;
    let rights = Rights {
        queries: choices(call.required(QUERIES, "queries")?, "queries")?,
        columns: slot.columns(call)?,
        protocols: protocols(call)?,
        min_count: min_count(call)?,
        keys_per_day: keys_per_day(call)?,
        exact: call.required(EXACT, "exact")?.boolean(),
        privacy: None,
        dimensions: slot.dimensions(call)?,
        sample_size: sample_size(call)?,
    };
    let draft = Draft {
        rights,
        noise: NoiseArguments::of_grant(call)?,
        has_default_columns: call.argument(COLUMNS).is_none(),
        names_dimensions: true,
        predates_exact: false,
    };
    slot.store(draft, slot.take().and_then(Result::ok))
}

/// `psi.alter_grant`
///
/// NULL has a meaning for most arguments, so each defaults to a value that no grant can have.
pub fn alter_grant(call: &Call) -> Result<Option<Value>> {
    let slot = Slot::lock(call)?;
    let earlier = slot.take().ok_or_else(|| slot.missing())??;
    let names_list =
        |at| call.argument(at).is_none_or(|list| !matches!(list.elements()[..], [None]));
    let names_number = |at, unnamed| call.argument(at).is_none_or(|n| n.integer() != unnamed);

    let mut rights = earlier.rights.clone();
    let Rights {
        queries,
        columns,
        protocols,
        min_count,
        keys_per_day,
        exact,
        privacy: _,
        dimensions,
        sample_size,
    } = &mut rights;
    if names_list(QUERIES) {
        *queries = choices(call.required(QUERIES, "queries")?, "queries")?;
    }
    if names_list(COLUMNS) {
        *columns = slot.columns(call)?;
    }
    if names_list(PROTOCOLS) {
        *protocols = self::protocols(call)?;
    }
    if names_number(MIN_COUNT, i32::MIN.into()) {
        *min_count = self::min_count(call)?;
    }
    if names_number(KEYS_PER_DAY, i64::MIN) {
        *keys_per_day = self::keys_per_day(call)?;
    }
    if let Some(given) = call.argument(EXACT) {
        *exact = given.boolean();
    }
    if names_list(DIMENSIONS) {
        *dimensions = slot.dimensions(call)?;
    }
    if names_number(SAMPLE_SIZE, i64::MIN) {
        *sample_size = self::sample_size(call)?;
    } else if !queries.contains(&QueryKind::Sample) {
        *sample_size = None;
    }
    let has_default_columns = match names_list(COLUMNS) {
        true => call.argument(COLUMNS).is_none(),
        false => earlier.has_default_columns,
    };
    let draft = Draft {
        rights,
        noise: NoiseArguments::of_alter_grant(call, earlier.rights.privacy.as_ref())?,
        has_default_columns,
        names_dimensions: names_list(DIMENSIONS),
        predates_exact: earlier.predates_exact && call.argument(EXACT).is_none(),
    };
    slot.store(draft, Some(earlier))
}

/// `psi.revoke`
pub fn revoke(call: &Call) -> Result<Option<Value>> {
    Slot::lock(call)?.take();
    session::next_command();
    Ok(Some(Value::void()))
}

/// A grant as its arguments give it.
struct Draft {
    /// All but their `privacy`.
    rights: Rights,
    noise: NoiseArguments,
    /// Under `epsilon`, the columns are then those that have bounds.
    has_default_columns: bool,
    /// They are then checked, and under `epsilon` their labels are taken anew.
    names_dimensions: bool,
    predates_exact: bool,
}

/// The place of one role's grant on one index, locked against other changes.
struct Slot {
    open: OpenIndex,
    index_name: String,
    included: Vec<String>,
    role: Oid,
}

impl Slot {
    /// Of the index that a call's first argument names, and the role that its second does.
    fn lock(call: &Call) -> Result<Self> {
        let open = OpenIndex::lock_as_owner(call.required(0, "index")?.oid())?;
        session::require_writable(c"a change of psi grants");
        let role = grants::existing_role(&call.required(1, "role")?.text())?;
        change_lock(open.table.oid()).acquire();
        // Read while the index is valid: REINDEX CONCURRENTLY may rename it at any later moment.
        let index_name = open.relation.name();
        if !open.relation.is_valid() {
            return Err(open.needs_reindex("A concurrent build or drop has not finished."));
        }
        // No event trigger hears of DROP ROLE, so a dropped role's rows, which nobody holds, go now.
        let of_table = [Where::Equal(TABLE, open.table.oid().into())];
        for stored in [open.schema.rights(), open.schema.charges()] {
            stored.write().for_each(&Snapshot::latest(), &of_table, |row| {
                if !catalog::role_exists(role_of(row)) {
                    row.delete();
                }
                Ok(())
            })?;
        }
        session::next_command();
        Ok(Self { included: open.included_names(), open, index_name, role })
    }

    /// Removes the grant that is there.
    fn take(&self) -> Option<Result<Grant>> {
        let place = of_role(self.open.table.oid(), &self.index_name, self.role);
        self.open.schema.rights().write().last(&Snapshot::latest(), &place, |row| {
            let grant = grants::read(row, &self.included);
            row.delete();
            grant
        })
    }

    fn store(&self, draft: Draft, earlier: Option<Grant>) -> Result<Option<Value>> {
        let Draft { mut rights, noise, has_default_columns, names_dimensions, mut predates_exact } =
            draft;
        let (schema, table) = (self.open.schema, self.open.table.oid());
        let target = Target { table, name: self.index_name.clone() };
        let noise = noise.complete(&target)?;
        rights.privacy = noise.as_ref().map(|(privacy, _)| privacy.clone());
        if let Some(privacy) = &rights.privacy {
            if has_default_columns {
                rights.columns = privacy.bounded(&self.included);
            }
            rights.exact &= !std::mem::take(&mut predates_exact);
        }
        rights.validate()?;
        let had_labels = earlier.as_ref().is_some_and(|grant| grant.rights.privacy.is_some());
        let takes_labels = noise.is_some() && (names_dimensions || !had_labels);
        if let Some((privacy, surveyed)) = &noise {
            noisy::require_confined(self.role)?;
            surveyed.require_bounds(&rights, privacy)?;
            if takes_labels {
                surveyed.take_labels(&mut rights)?;
            }
        } else if names_dimensions && !rights.dimensions.is_empty() {
            rights.require_fitting_dimensions(&Surveyed::lock(&target)?.info)?;
        }

        let was_for_confined = earlier.as_ref().is_some_and(|grant| grant.is_for_confined);
        let is_for_confined = was_for_confined || mark::is_marked(self.role);
        let grant =
            Grant { role: self.role, rights, is_for_confined, predates_exact, has_default_columns };
        grants::insert(schema, table, &self.index_name, &self.included, &grant);
        session::next_command();
        capacity::reopen(schema, &target, self.role);
        exclusive::require_for_members(schema, table, self.role)?;

        self.advise(&grant.rights, earlier.as_ref().map(|grant| &grant.rights));
        if let Some((privacy, surveyed)) = noise {
            surveyed.advise(&grant.rights, &privacy);
            if takes_labels {
                survey::advise_of_labels(&grant.rights);
            }
        }
        Ok(Some(Value::void()))
    }

    /// Tells the owner what a valid grant does not protect.
    fn advise(&self, rights: &Rights, earlier: Option<&Rights>) {
        if earlier.is_some_and(|earlier| rights.is_undermined_by(earlier)) {
            call::warn(&Condition::Warning
                .error("the grant changes between shuffled and masked counting")
                .with_detail(
                    "What the role learned under one kind can show it the matches under the other.",
                )
                .with_hint("REINDEX the index, so that it has a new secret."));
        }
        for protocol in rights.beyond_budget() {
            let message =
                format!("keys_per_day does not bind a partner who cheats in protocol {protocol}");
            call::warn(
                &Condition::Warning
                    .error(&message)
                    .with_hint("Leave it out of protocols, unless you trust the partner."),
            );
        }
        if rights.queries.contains(&QueryKind::Sample)
            && rights.sample_size.is_none()
            && !rights.queries.contains(&QueryKind::Intersect)
        {
            call::notice(
                &Condition::Notice
                    .error("without sample_size, one sample can hold every match")
                    .with_hint("To limit it, add sample_size => 100, or any number from 1."),
            );
        }
        if rights.min_count >= 2 && !rights.dimensions.is_empty() {
            call::notice(
                &Condition::Notice
                    .error("the partner will see which values the dimensions have")
                    .with_detail(
                        "A report lists every group of the table's, and min_count withholds only \
                         the figures. So even a value that a single row has is shown.",
                    )
                    .with_hint("To hide rare values, grant epsilon in place of min_count."),
            );
        }
        let by_min_count = (rights.min_count >= 2).then_some("min_count");
        if let Some(protection) = rights.privacy.as_ref().map(|_| "epsilon").or(by_min_count)
            && self.open.relation.key_count() > 1
        {
            call::notice(
                &Condition::Notice
                    .error(format!("{protection} protects the whole key, not a part of it"))
                    .with_detail(
                        "The key has several columns. Keys that share one of them, such as one \
                     customer on many days, count as so many keys.",
                    ),
            );
        }
    }

    /// NULL is all of them.
    fn columns(&self, call: &Call) -> Result<Vec<String>> {
        let list = call.argument(COLUMNS);
        list.map_or_else(|| Ok(self.included.clone()), |list| self.listed(list, "columns"))
    }

    /// In the order of the INCLUDE list. NULL is none.
    fn dimensions(&self, call: &Call) -> Result<Vec<String>> {
        let Some(list) = call.argument(DIMENSIONS) else { return Ok(Vec::new()) };
        let listed = self.listed(list, "dimensions")?;
        Ok(self.included.iter().filter(|name| listed.contains(name)).cloned().collect())
    }

    fn listed(&self, list: Value, argument: &str) -> Result<Vec<String>> {
        let columns = call::strings(list, argument)?;
        let Some(unknown) = columns.iter().find(|column| !self.included.contains(column)) else {
            return Ok(columns);
        };
        let message =
            format!("index \"{}\" does not include a column \"{unknown}\"", self.index_name);
        Err(Error::new(ErrorKind::UnknownColumn, message)
            .with_hint("Only the columns of its INCLUDE list can be granted."))
    }

    fn missing(&self) -> Error {
        let role = catalog::role_name(self.role).unwrap_or_default();
        Condition::UndefinedObject
            .error(format!("role \"{role}\" has no grant on index \"{}\"", self.index_name))
            .with_hint("Make one with psi.grant.")
    }
}

fn protocols(call: &Call) -> Result<Option<Vec<pgpsi_core::protocol::Protocol>>> {
    call.argument(PROTOCOLS).map(|list| choices(list, "protocols")).transpose()
}

fn min_count(call: &Call) -> Result<u32> {
    not_negative(call.required(MIN_COUNT, "min_count")?, "min_count")
}

fn sample_size(call: &Call) -> Result<Option<u64>> {
    call.argument(SAMPLE_SIZE).map(|size| not_negative(size, "sample_size")).transpose()
}

fn keys_per_day(call: &Call) -> Result<Option<u64>> {
    call.argument(KEYS_PER_DAY).map(|keys| not_negative(keys, "keys_per_day")).transpose()
}
