//! `psi.intersect`, `psi.join`, `psi.count` and `psi.sum`, with both sides in this backend.

use pgpsi::protocol::{Answer, Loopback, Plan, Protocol, QueryKind, Question, Server};
use pgpsi::{Error, ErrorKind, Result};

use crate::access::{Caller, Target};
use crate::grants;
use crate::host::Work;
use crate::keys::{self, Keys};
use crate::pg::call::Row;
use crate::pg::relation::IndexColumn;
use crate::pg::{Arena, Call, Class, Type, Value, session, text_form};

struct Answered {
    answer: Answer,
    /// The keys that the answer's positions refer to.
    keys: Vec<Value>,
    included: Vec<IndexColumn>,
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
    let names = grants::strings(call.required(2, "columns")?, "columns")?;
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let Answered { answer, keys, included } =
        ask(call, &Question::new(QueryKind::Join, &names), 3)?;
    let Answer::Rows { group_of, groups } = answer else { unreachable!("not an answer to join") };
    let type_of = |name: &&str| included.iter().find(|column| column.name == *name).map(|c| c.ty);
    let types: Vec<Type> = names.iter().filter_map(type_of).collect();
    let (mut rows, arena) = (Vec::new(), Arena::new());
    for (key, group) in keys.into_iter().zip(group_of) {
        for cells in &groups[group] {
            session::check_for_interrupts();
            let payload = arena.keep(|| {
                let values =
                    cells.iter().zip(&types).map(|(cell, ty)| Some(read_cell(cell.as_ref()?, *ty)));
                text_form::json_object(&names.iter().copied().zip(values).collect::<Vec<_>>())
            });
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
    if call.argument(server_position).is_some() {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "queries through a foreign server are not supported yet",
        )
        .with_hint("Ask the other server with the pgpsi command."));
    }
    let protocol = Protocol::parse_choice(&call.required(server_position + 1, "protocol")?.text())?;
    let target = Target::resolve(&call.required(0, "index")?.text(), Caller::Local)?;
    let ready = target.lock()?;
    let snapshot = ready.open.statement_snapshot(&ready.index)?;
    let description = target.describe(&ready, &snapshot)?;
    let Keys { given, digests } = Keys::read(call.argument(1), question.kind, &description)?;
    let plan = Plan::new(&description, question, &digests, protocol, None)?;
    let server = Server::new(plan.request().clone(), &description, ready.index)?;
    let mut storage = ready.open.storage(&snapshot);
    let answer = plan.run(&mut Loopback::new(server, &mut storage, &Work::Query), &Work::Query)?;
    Ok(Answered { answer, keys: given, included: ready.open.included() })
}

fn read_cell(bytes: &[u8], ty: Type) -> Value {
    match ty.class() {
        Class::Bytea => bytes.into(),
        _ => text_form::parse(ty, &String::from_utf8_lossy(bytes)),
    }
}
