//! `psi.intersect`, `psi.join`, `psi.count` and `psi.sum`, to a foreign server or with both
//! sides in this backend.

use pgpsi::Result;
use pgpsi::protocol::{Answer, Description, Loopback, Plan, Protocol, QueryKind, Question, Server};

use crate::access::{Caller, Target};
use crate::fdw::remote::Remote;
use crate::fdw::types;
use crate::host::Work;
use crate::keys::{self, Keys};
use crate::pg::call::{self, Row};
use crate::pg::{Arena, Call, Type, Value, session, text_form};

struct Answered {
    answer: Answer,
    /// The keys that the answer's positions refer to.
    keys: Vec<Value>,
    description: Description,
    /// The types of its INCLUDE columns, if the index is in this database.
    local_types: Option<Vec<Type>>,
}

/// `psi.intersect`
pub fn intersect(call: &Call) -> Result<Vec<Row>> {
    let Answered { answer, keys, .. } = ask(call, &Question::new(QueryKind::Intersect, &[]), 2)?;
    let Answer::Matches(matches) = answer else { unreachable!("not an answer to intersect") };
    Ok(keys
        .into_iter()
        .zip(matches)
        .filter(|(_, found)| *found)
        .map(|(key, _)| vec![Some(key)])
        .collect())
}

/// `psi.join`
pub fn join(call: &Call) -> Result<Vec<Row>> {
    let names = call::strings(call.required(2, "columns")?, "columns")?;
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let Answered { answer, keys, description, local_types } =
        ask(call, &Question::new(QueryKind::Join, &names), 3)?;
    let Answer::Rows { group_of, groups } = answer else { unreachable!("not an answer to join") };
    let form_of = |name: &&str| {
        let at = description.value_columns.iter().position(|column| column.name == *name)?;
        let ty = match &local_types {
            Some(types) => Some(types[at]),
            None => types::resolve(&description.value_columns[at].sql_type),
        };
        // The text has been through the modifier already.
        Some((
            description.layout.values[at].binary,
            ty.unwrap_or_else(types::text).without_modifier(),
        ))
    };
    let forms: Vec<(bool, Type)> = names.iter().filter_map(form_of).collect();
    let (mut rows, arena) = (Vec::new(), Arena::new());
    for (key, group) in keys.into_iter().zip(group_of) {
        for cells in &groups[group] {
            session::check_for_interrupts();
            let payload = arena.keep(|| {
                let values = cells.iter().zip(&forms).map(|(cell, &(is_binary, ty))| {
                    cell.as_ref().map(|cell| types::read(cell, is_binary, ty)).transpose()
                });
                let values = values.collect::<Result<Vec<_>>>()?;
                Ok(text_form::json_object(&names.iter().copied().zip(values).collect::<Vec<_>>()))
            })?;
            rows.push(vec![Some(key), Some(payload)]);
        }
    }
    Ok(rows)
}

/// `psi.count`
pub fn count(call: &Call) -> Result<Option<Value>> {
    let Answered { answer, .. } = ask(call, &Question::new(QueryKind::Count, &[]), 2)?;
    let Answer::Count(count) = answer else { unreachable!("not an answer to count") };
    Ok(Some((count as i64).into()))
}

/// `psi.sum`
pub fn sum(call: &Call) -> Result<Option<Value>> {
    let column = call.required(2, "value")?.text().into_owned();
    let question = match call.argument(3) {
        Some(weights) => Question::weighted_sum(&[&column], keys::weights(weights)?),
        None => Question::new(QueryKind::Sum, &[&column]),
    };
    let Answered { answer, .. } = ask(call, &question, 4)?;
    let Answer::Sums(sums) = answer else { unreachable!("not an answer to sum") };
    Ok(Some(Value::numeric(&sums[0].to_string())))
}

/// Every query's arguments start with the index and the keys, and end with the server, which is
/// at `server_position`, and the protocol.
fn ask(call: &Call, question: &Question, server_position: usize) -> Result<Answered> {
    let protocol = Protocol::parse_choice(&call.required(server_position + 1, "protocol")?.text())?;
    let index = call.required(0, "index")?;
    if let Some(server) = call.argument(server_position) {
        let mut remote = Remote::named(&server.text())?;
        let description = remote.describe(&index.text())?;
        let Keys { given, digests } = Keys::read(call.argument(1), question.kind, &description)?;
        let answer = remote.ask(&description, question, &digests, protocol)?;
        return Ok(Answered { answer, keys: given, description, local_types: None });
    }
    let target = Target::resolve(&index.text(), Caller::Local)?;
    let ready = target.lock()?;
    let snapshot = ready.open.statement_snapshot(&ready.index)?;
    let description = target.describe(&ready, target.grant(&ready.open)?.rights, &snapshot)?;
    let Keys { given, digests } = Keys::read(call.argument(1), question.kind, &description)?;
    let plan = Plan::new(&description, question, &digests, protocol, None)?;
    let server = Server::new(plan.request().clone(), &description, ready.index)?;
    let mut storage = ready.open.storage(&snapshot);
    let answer = plan.run(&mut Loopback::new(server, &mut storage, &Work::Query), &Work::Query)?;
    let local_types = Some(ready.open.included().iter().map(|column| column.ty).collect());
    Ok(Answered { answer, keys: given, description, local_types })
}
