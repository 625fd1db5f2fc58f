//! `psi.intersect`, `psi.join`, `psi.count`, `psi.sum` and `psi.sample`, to a foreign server or
//! with both sides in this backend.

use std::any::Any;
use std::rc::Rc;

use pgpsi_core::Result;
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::{Aggregate, Figure, IndexInfo, Intersect, Join, Joined, QueryKind, Sample};
use pgpsi_core::run::{Loopback, Plan, Question, Server};

use super::lookup::Padding;
use super::remote::Remote;
use super::report::tell_of_noise;
use super::types;
use crate::host::Work;
use crate::index::keys::{self, Keys};
use crate::pg::call::{self, Row};
use crate::pg::{Arena, Call, Type, Value, session, settings, text_form};
use crate::serve::access::{Caller, Target};
use crate::serve::grants::not_negative;

/// Each function has the name of its kind of query.
pub const FUNCTIONS: [QueryKind; 5] =
    [QueryKind::Intersect, QueryKind::Join, QueryKind::Count, QueryKind::Sum, QueryKind::Sample];

/// The positions of the keys, which follow the index, and of the weights of `psi.sum`.
pub const KEYS: usize = 1;
pub const WEIGHTS: usize = 3;

/// A call's answer, which may come before the call itself is made.
pub struct Answered<A> {
    answer: A,
    /// The keys that the answer's positions refer to.
    keys: Vec<Value>,
    index: IndexInfo,
    /// The types of its INCLUDE columns, if the index is in this database.
    local_types: Option<Vec<Type>>,
}

impl Answered<Vec<bool>> {
    fn found(&self) -> Vec<Row> {
        let found = self.keys.iter().zip(&self.answer).filter(|(_, found)| **found);
        found.map(|(key, _)| vec![Some(*key)]).collect()
    }
}

/// `psi.intersect`
pub fn intersect(call: &Call) -> Result<Vec<Row>> {
    Ok(early_or(call, ask_intersect)?.found())
}

/// `psi.sample`
pub fn sample(call: &Call) -> Result<Vec<Row>> {
    Ok(early_or(call, ask_sample)?.found())
}

/// `psi.join`
pub fn join(call: &Call) -> Result<Vec<Row>> {
    let Answered { answer, keys, index, local_types } = &*early_or(call, ask_join)?;
    let columns = join_question(call)?.columns;
    let names: Vec<&str> = columns.iter().map(String::as_str).collect();
    let form_of = |name: &&str| {
        let at = index.value_columns.iter().position(|column| column.name == *name)?;
        let ty = match local_types {
            Some(types) => Some(types[at]),
            None => types::resolve(&index.value_columns[at].sql_type),
        };
        // The text has been through the modifier already.
        Some((index.layout.values[at].binary, ty.unwrap_or_else(types::text).without_modifier()))
    };
    let forms: Vec<(bool, Type)> = names.iter().filter_map(form_of).collect();
    let (mut rows, arena) = (Vec::new(), Arena::new());
    for (position, key) in keys.iter().enumerate() {
        for cells in answer.rows(position) {
            session::check_for_interrupts();
            let payload = arena.keep(|| {
                let values = cells.zip(&forms).map(|(cell, &(is_binary, ty))| {
                    cell.map(|cell| types::read(cell, is_binary, ty)).transpose()
                });
                let values = values.collect::<Result<Vec<_>>>()?;
                Ok(text_form::json_object(&names.iter().copied().zip(values).collect::<Vec<_>>()))
            })?;
            rows.push(vec![Some(*key), Some(payload)]);
        }
    }
    Ok(rows)
}

/// `psi.count`
pub fn count(call: &Call) -> Result<Option<Value>> {
    Ok(Some(early_or(call, ask_count)?.answer[0].count().into()))
}

/// `psi.sum`
pub fn sum(call: &Call) -> Result<Option<Value>> {
    Ok(Some(Value::numeric(&early_or(call, ask_sum)?.answer[0].value.to_string())))
}

/// Where the function of that kind has its server, which only the protocol follows.
pub fn server_position(kind: QueryKind) -> usize {
    match kind {
        QueryKind::Join | QueryKind::Sample => 3,
        QueryKind::Sum => 4,
        _ => 2,
    }
}

/// Asks what a call of the function of that kind would, for the call to find when it is made.
pub fn ask_early(call: &Call, kind: QueryKind, padding: Option<Padding>) -> Result<Rc<dyn Any>> {
    Ok(match kind {
        QueryKind::Intersect => Rc::new(ask_intersect(call, padding)?),
        QueryKind::Join => Rc::new(ask_join(call, padding)?),
        QueryKind::Count => Rc::new(ask_count(call, padding)?),
        QueryKind::Sample => Rc::new(ask_sample(call, padding)?),
        _ => Rc::new(ask_sum(call, padding)?),
    })
}

/// What [`ask_early`] found for this call, or else what `ask` finds now.
fn early_or<A: 'static>(
    call: &Call,
    ask: fn(&Call, Option<Padding>) -> Result<Answered<A>>,
) -> Result<Rc<Answered<A>>> {
    let early = call.early_answer().and_then(|answer| answer.downcast().ok());
    early.map_or_else(|| ask(call, None).map(Rc::new), Ok)
}

fn ask_intersect(call: &Call, padding: Option<Padding>) -> Result<Answered<Vec<bool>>> {
    ask(call, QueryKind::Intersect, &Intersect, padding)
}

fn ask_sample(call: &Call, padding: Option<Padding>) -> Result<Answered<Vec<bool>>> {
    let size = not_negative(call.required(2, "n")?, "n")?;
    ask(call, QueryKind::Sample, &Sample { size }, padding)
}

fn join_question(call: &Call) -> Result<Join> {
    Ok(Join { columns: call::strings(call.required(2, "columns")?, "columns")? })
}

fn ask_join(call: &Call, padding: Option<Padding>) -> Result<Answered<Joined>> {
    ask(call, QueryKind::Join, &join_question(call)?, padding)
}

fn ask_count(call: &Call, padding: Option<Padding>) -> Result<Answered<Vec<Figure>>> {
    ask_totals(call, QueryKind::Count, Aggregate::count(), padding)
}

fn ask_sum(call: &Call, padding: Option<Padding>) -> Result<Answered<Vec<Figure>>> {
    let column = call.required(2, "value")?.text().into_owned();
    let weights = call.argument(WEIGHTS).map(keys::weights).transpose()?;
    ask_totals(call, QueryKind::Sum, Aggregate::sum(&[column], weights), padding)
}

fn ask_totals(
    call: &Call,
    function: QueryKind,
    question: Aggregate,
    padding: Option<Padding>,
) -> Result<Answered<Vec<Figure>>> {
    let question = question.spending(settings::epsilon()?);
    ask(call, function, &question, padding)
        .inspect(|answered| tell_of_noise(&question.measures, &answered.answer))
}

fn ask<Q: Question>(
    call: &Call,
    function: QueryKind,
    question: &Q,
    padding: Option<Padding>,
) -> Result<Answered<Q::Answer>> {
    let (kind, server_position) = (question.wanted().kind(), server_position(function));
    let protocol = Protocol::parse_choice(&call.required(server_position + 1, "protocol")?.text())?;
    let index = call.required(0, "index")?;
    if let Some(server) = call.argument(server_position) {
        let mut remote = Remote::named(&server.text())?;
        let description = remote.describe(&index.text())?;
        let read = Keys::read(call.argument(KEYS), kind, &description.index);
        // Keys that come from an answer may be unreadable, which their owner must not notice.
        let (Keys { given, mut digests }, unreadable) = match read {
            Err(error) if padding.is_some() => (Keys::default(), Err(error)),
            read => (read?, Ok(())),
        };
        padding.map_or(Ok(()), |padding| padding.fill(&mut digests))?;
        let answer = remote.ask(&description, question, &digests, protocol)?;
        unreadable?;
        return Ok(Answered { answer, keys: given, index: description.index, local_types: None });
    }
    let target = Target::resolve(&index.text(), Caller::Local)?;
    let ready = target.lock()?;
    let snapshot = ready.open.statement_snapshot(&ready.index)?;
    let description = target.describe(&ready, target.grant(&ready.open)?.rights, &snapshot)?;
    let Keys { given, digests } = Keys::read(call.argument(KEYS), kind, &description.index)?;
    let plan = Plan::new(&description, question, &digests, protocol, None)?;
    let server = Server::new(plan.request().clone(), &description, ready.index)?;
    let mut storage = ready.open.storage(&snapshot);
    let answer = plan.run(&mut Loopback::new(server, &mut storage, &Work::Query), &Work::Query)?;
    let local_types = Some(ready.open.included().iter().map(|column| column.ty).collect());
    Ok(Answered { answer, keys: given, index: description.index, local_types })
}
