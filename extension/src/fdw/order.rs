//! Having a foreign table's columns compare as they do at the owner, or refusing to compare them.

use pgpsi_core::{Condition, Error, ErrorKind, Result, query};

use super::lookup::RemoteIndex;
use super::table::{Column, RemoteTable};
use crate::pg::order::{Collation, Order};
use crate::pg::planner::Use;
use crate::pg::{Type, call, catalog};

/// What gives an imported column of that type the owner's collation, with a space before it.
pub fn collate_clause(remote: &query::Column, ty: Type) -> Result<String> {
    let Some(Order::Text { collation, .. }) = order_of(remote)?.filter(|_| ty.is_collatable())
    else {
        return Ok(String::new());
    };
    if let Some(name) = collation.local_name() {
        return Ok(format!(" COLLATE {name}"));
    }
    let message = format!("column \"{}\" is imported without its collation", remote.name);
    call::warn(
        &Condition::Warning
            .error(message)
            .with_detail("Queries that depend on its collation will be refused.")
            .with_hint(format!("{}, and import the table again.", creation(&collation))),
    );
    Ok(String::new())
}

/// Fails if using some column so could give another result here than at the owner.
pub fn require_all_same(
    table: &RemoteTable,
    remote: &RemoteIndex,
    uses: &[(i16, Use)],
) -> Result<()> {
    for (number, used) in uses {
        let key = table.key_place(*number).map(|at| (&table.keys[at], remote.key_column(at)));
        let value = table.value(*number);
        let value = value.and_then(|own| Some((own, remote.value_column(&own.remote_name)?)));
        if let Some((own, theirs)) = key.or(value) {
            require_same(table, own, theirs, *used)?;
        }
    }
    Ok(())
}

fn require_same(
    table: &RemoteTable,
    column: &Column,
    remote: &query::Column,
    used: Use,
) -> Result<()> {
    let (Some(theirs), ours) = (order_of(remote)?, Order::of(column.ty, column.collation)) else {
        return Ok(());
    };
    // The index itself decides which keys are equal.
    let is_key = table.key_place(column.number).is_some();
    let matters = match used {
        Use::Output => false,
        Use::Equated => !is_key && (theirs.is_loose() || ours.is_loose()),
        Use::Ordered => true,
    };
    // Whoever declares a column as a number, say, wants it compared as one.
    let is_recast = match ours {
        Order::OfType => true,
        Order::Labels(_) => !matches!(theirs, Order::Labels(_)),
        Order::Text { .. } => false,
    };
    if !matters || is_recast || ours == theirs {
        return Ok(());
    }
    Err(difference(table, column, &remote.sql_type, &ours, &theirs))
}

fn difference(
    table: &RemoteTable,
    column: &Column,
    sql_type: &str,
    ours: &Order,
    theirs: &Order,
) -> Error {
    let (detail, hint) = match (ours, theirs) {
        (Order::Text { ignores_case: here, .. }, Order::Text { collation, ignores_case })
            if here == ignores_case =>
        {
            let alter = |name: &str| {
                let (table, ty) = (catalog::quoted(&table.name), column.ty.name());
                let column = catalog::quoted(&column.name);
                format!("ALTER FOREIGN TABLE {table} ALTER {column} TYPE {ty} COLLATE {name}")
            };
            let remedy = match collation.local_name() {
                Some(name) => format!("Run {}", alter(&name)),
                None => format!("{}, then {}", creation(collation), alter("theirs")),
            };
            (
                format!("There its collation is ({}).", collation.definition()),
                format!("{remedy}. Or choose a collation in the query, with COLLATE."),
            )
        }
        (Order::Labels(_), _) => (
            format!("There the enum {sql_type} has other labels, or has them in another order."),
            "Give the enum the owner's labels, or cast the column to text.".into(),
        ),
        _ => (
            format!("There its type is {sql_type}."),
            "Create that type here and import the table again, or compare it as text with COLLATE."
                .into(),
        ),
    };
    let message = format!(
        "cannot compare column \"{}\" of foreign table \"{}\" as its owner does",
        column.name, table.name
    );
    Error::new(ErrorKind::Unsupported, message).with_detail(detail).with_hint(hint)
}

fn creation(collation: &Collation) -> String {
    format!("Run CREATE COLLATION theirs ({})", collation.definition())
}

/// `None` if the owner's release does not say.
fn order_of(remote: &query::Column) -> Result<Option<Order>> {
    remote.order.as_deref().map(Order::decode).transpose()
}
