//! Whether an index can answer a task, and a role's grant allows it. Both sides check this.

use super::Description;
use super::rights::answers_reports;
use crate::error::{Error, ErrorKind, Result};
use crate::names::listed;
use crate::protocol::{Protocol, vole};
use crate::query::{
    Epsilon, MAX_KEYS, MAX_SPREAD_KEYS, Measure, Part, QueryKind, Task, WEIGHT_STEP_BITS, Wanted,
    too_wide,
};

impl Description {
    /// Finds the columns. Any weights are taken to be of the least width, and any `epsilon` to be
    /// spent whole.
    pub(crate) fn task(&self, wanted: &Wanted, keys: u64) -> Result<Task> {
        wanted.dimensions().try_for_each(|name| self.require_dimension(name))?;
        let wanted = wanted.convert(|name| {
            let position = self.index.value_columns.iter().position(|column| column.name == *name);
            position.ok_or_else(|| self.unknown_column(name))
        })?;
        let weight_bits =
            if wanted.kind() == QueryKind::WeightedSum { WEIGHT_STEP_BITS } else { 0 };
        let epsilon = self.rights.privacy.as_ref().map(|privacy| privacy.epsilon);
        Ok(Task { weight_bits, epsilon, ..Task::new(wanted, keys) })
    }

    /// The checks that hold whatever the protocol is.
    pub(crate) fn authorize_task(&self, task: &Task) -> Result<()> {
        let (kind, measures) = (task.kind(), task.wanted.measures());
        if let Some(kind) = task.wanted.kinds().find(|kind| !self.rights.queries.contains(kind)) {
            let allowed = format!("The grant allows: {}.", listed(&self.rights.queries));
            let refusal = self.denied(kind.to_string()).with_detail(allowed);
            return Err(match self.form_that_works(kind) {
                Some(hint) => refusal.with_hint(hint),
                None => refusal,
            });
        }
        let most_keys = MAX_SPREAD_KEYS.min(MAX_KEYS * u64::from(task.part.count));
        if task.keys > most_keys {
            return Err(Error::new(ErrorKind::Limit, "too many keys in one query")
                .with_detail(format!("It has {} keys, and the limit is {most_keys}.", task.keys)));
        }
        let invalid = |message: String| Err(Error::new(ErrorKind::InvalidArgument, message));
        if kind.is_sum() && measures.is_empty() {
            return invalid(format!("{kind} needs at least one column"));
        }
        if task.wanted == Wanted::Sample(0) {
            return invalid("a sample needs at least one key".into());
        }
        if let Some(most) =
            self.rights.sample_size.filter(|_| !self.rights.allows_size(&task.wanted))
        {
            let limit = format!("The grant's sample_size is {most}.");
            return Err(self.denied("so large a sample".into()).with_detail(limit));
        }
        if has_repeats(measures) || has_repeats(&Vec::from_iter(task.columns())) {
            return invalid("a column is named twice".into());
        }
        task.columns().try_for_each(|position| self.authorize_column(kind, position))?;
        self.authorize_noise(task)?;
        self.authorize_report(task)?;
        let bits = |sum: Measure<usize>| sum.sum_bits(&self.index.layout) + task.weight_bits;
        if task.sums().any(|sum| bits(sum) > 256) { Err(too_wide()) } else { Ok(()) }
    }

    /// The further checks for one protocol, once [`Self::authorize_task`] has passed.
    pub(crate) fn authorize_protocol(&self, task: &Task, protocol: Protocol) -> Result<()> {
        let (kind, index) = (task.kind(), &self.index);
        let allowed = self.rights.protocols_for(kind);
        if !protocol.answers(kind) {
            let message = format!("protocol {protocol} cannot answer {kind}");
            return Err(Error::new(ErrorKind::Unsupported, message)
                .with_hint(format!("Use auto, or one of: {}.", listed(allowed))));
        }
        if !allowed.contains(&protocol) {
            return Err(self
                .denied(format!("{kind} by protocol {protocol}"))
                .with_detail(format!("The grant allows {kind} by: {}.", listed(allowed))));
        }
        if task.is_report() && !answers_reports(protocol) {
            let able = Protocol::ALL.into_iter().filter(|able| answers_reports(*able));
            let message = format!("protocol {protocol} cannot group, filter or count a column");
            return Err(Error::new(ErrorKind::Unsupported, message).with_hint(format!(
                "Only {} can, if the grant allows it. Or ask for totals over all the matches.",
                listed(able)
            )));
        }
        if task.wanted.counts_beside_sums() {
            if protocol.spec().asks.count_and_sum.is_none() {
                let message = format!("protocol {protocol} cannot count and sum in one query");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            if !self.rights.protocols_for(QueryKind::Count).contains(&protocol) {
                return Err(self.denied(format!("count by protocol {protocol}")));
            }
        }
        protocol.check_sizes(index.sizes.keys, task.keys)?;
        if let Some(store) = protocol.spec().reads
            && !index.layout.stores.contains(store)
        {
            let name = &index.name;
            let message = format!("protocol {protocol} needs a store that index {name} lacks");
            return Err(Error::new(ErrorKind::Unsupported, message).with_hint(format!(
                "The table's owner can add {store} to the option store, then REINDEX."
            )));
        }
        (protocol.spec().check)(index, task)
    }

    /// Whether a query may have so many parts.
    ///
    /// A part shows a little of the keys in its range, and so a narrow range must be paid for: by
    /// many keys of the client's. A part of an aggregate shows only averages, for which many keys
    /// of the index's will do too.
    pub(crate) fn authorize_start(&self, task: &Task) -> Result<()> {
        self.authorize_task(task)?;
        self.authorize_protocol(task, Protocol::Vole)?;
        let most = match task.wanted.breakdown() {
            Some(_) => {
                let layers = self.known_layers(task)?;
                Part::most_for(task.keys.max(self.index.sizes.keys)).min(vole::most_parts(
                    task,
                    &self.terms(),
                    &self.index.layout,
                    layers,
                ))
            }
            None => Part::most_for(task.keys),
        };
        if task.part.count <= most {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Limit, "the query has too many parts").with_detail(format!(
            "It has {}, and the limit for its size is {most}.",
            task.part.count
        )))
    }

    /// What a partner with a grant of aggregates can ask for in place of a kind of query.
    fn form_that_works(&self, refused: QueryKind) -> Option<&'static str> {
        let may = |kind| self.rights.queries.contains(&kind);
        Some(match refused {
            QueryKind::Sum if may(QueryKind::Count) => {
                "Count the distinct keys, in SQL with count(DISTINCT key). Counting rows takes \
                 the right sum, as sums and averages do."
            }
            QueryKind::Count if may(QueryKind::Sum) => {
                "Count the rows in place of the distinct keys, in SQL with count(*)."
            }
            _ if self.rights.privacy.is_some() && !refused.is_aggregate() => {
                "A grant with epsilon gives only counts and sums. In SQL, ask for count(DISTINCT \
                 key), count(*), sum(column) or avg(column) WHERE key IN (...)."
            }
            _ => return None,
        })
    }

    fn authorize_column(&self, kind: QueryKind, position: usize) -> Result<()> {
        let column = self.index.value_columns.get(position);
        let column = column.ok_or_else(|| Error::malformed("a column is out of range"))?;
        let (name, layout) = (&column.name, &self.index.layout);
        if !self.rights.columns.contains(name) {
            return Err(self.denied(format!("column \"{name}\"")));
        }
        if kind == QueryKind::Join && layout.max_join_bytes == 0 {
            let message =
                format!("index {} stores nothing for join: max_join_bytes is 0", self.index.name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if kind.is_sum() {
            self.index.sum_type(Measure::Sum(position))?;
        }
        Ok(())
    }

    /// A task spends some `epsilon` exactly if the grant has it, and then every sum needs bounds.
    fn authorize_noise(&self, task: &Task) -> Result<()> {
        let (privacy, epsilon) = match (&self.rights.privacy, task.epsilon) {
            (None, None) => return Ok(()),
            (Some(privacy), Some(epsilon)) => (privacy, epsilon),
            (Some(_), None) => return Err(self.denied("an exact answer".into())),
            (None, Some(_)) => return Err(Error::malformed("the grant has no epsilon to spend")),
        };
        if epsilon > privacy.epsilon || epsilon.millionths() < privacy.least_epsilon() {
            let (least, most) = (Epsilon::f64_of(privacy.least_epsilon()), privacy.epsilon);
            let range = format!("The grant allows a query at least {least} and at most {most}.");
            return Err(self.denied(format!("epsilon {epsilon}")).with_detail(range));
        }
        let wanted = task.named(&self.index)?;
        for measure in wanted.measures() {
            let Some(name) = measure.name() else { continue };
            let unbounded = || {
                let what = if name == Measure::ROWS { "counting rows" } else { "that sum" };
                self.denied(what.into())
                    .with_detail(format!("The grant has epsilon, and no bounds for \"{name}\"."))
                    .with_hint(
                        "Distinct keys can be counted without bounds. The table's owner can add \
                         some with psi.alter_grant.",
                    )
            };
            privacy
                .bounds_of(&Measure::named(name))
                .ok_or_else(unbounded)?
                .in_units(&self.index)?;
        }
        Ok(())
    }

    pub(super) fn denied(&self, what: String) -> Error {
        let message = format!("permission denied for {what} on index {}", self.index.name);
        Error::new(ErrorKind::Denied, message)
            .with_hint("The table's owner can allow it with psi.grant.")
    }

    fn unknown_column(&self, name: &str) -> Error {
        let granted = &self.rights.columns;
        let usable = (!granted.is_empty())
            .then(|| format!("The columns that you may use are: {}.", listed(granted)));
        // A description does not name the columns that are not granted, so this may be one of them.
        if self.granted().contains(&false) {
            let error = self.denied(format!("column \"{name}\""));
            return usable.into_iter().fold(error, Error::with_detail);
        }
        let message = format!("index {} has no INCLUDE column \"{name}\"", self.index.name);
        usable.into_iter().fold(Error::new(ErrorKind::UnknownColumn, message), Error::with_hint)
    }
}

fn has_repeats<T: PartialEq>(items: &[T]) -> bool {
    items.iter().enumerate().any(|(position, item)| items[..position].contains(item))
}
