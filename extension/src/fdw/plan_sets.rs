//! Planning `INTERSECT` and `EXCEPT`.
//!
//! In `local INTERSECT foreign` and `local EXCEPT foreign`, a foreign row matters only if the
//! local arm has its key. So a batch stores that arm, and the scan lists the rows of its keys.
//! The operation itself stays PostgreSQL's work.

use std::collections::BTreeMap;

use super::key_source::{Subject, gives_key};
use super::plan::WrapperTable;
use super::scan::{Feed, Interest};
use super::table::RemoteTable;
use crate::pg::planner::{Operation, Planner, Rel, SetKind, SetTree};
use crate::pg::{Class, Type};

/// How a foreign table that is an arm by itself gets its keys.
pub struct Listing {
    pub feeds: Vec<Feed>,
    pub interest: Interest,
}

/// What the operations above an arm make of its rows.
#[derive(Clone)]
struct Context<'a> {
    /// If known, arms that have between them every row that can matter.
    bounds: Option<Vec<Rel>>,
    /// The operations up to the one that those arms belong to.
    operations: Vec<&'a Operation>,
    counts_repeats: bool,
}

/// For each key column its place in the select list, if the level is an arm that reads only
/// this table.
pub fn listed_keys(subject: Subject) -> Option<Vec<usize>> {
    let Subject { planner, table, .. } = subject;
    if !planner.is_plain_arm() || planner.tables().len() > 1 {
        return None;
    }
    let place = |column| table.key_place(subject.column(column)?);
    let places: Vec<_> = planner.columns().into_iter().map(place).collect();
    (0..table.keys.len()).map(|key| places.iter().position(|place| *place == Some(key))).collect()
}

/// Feeds the arms that have no keys of their own from the others. One that is left without is
/// refused when its scan is planned.
pub fn feed_arms(planner: Planner) {
    if planner.set_arms().into_iter().any(|arm| keyless_table(arm).is_some()) {
        let context = Context { bounds: None, operations: Vec::new(), counts_repeats: true };
        feed(planner, &planner.set_tree(), context, &mut BTreeMap::new());
    }
}

/// `slots` has the slot of each arm that has a batch, by the arm's place.
fn feed<'a>(
    planner: Planner,
    tree: &'a SetTree,
    context: Context<'a>,
    slots: &mut BTreeMap<i32, u32>,
) {
    let operation = match tree {
        SetTree::Operation(operation) => operation,
        SetTree::Arm(arm) => return feed_arm(planner, *arm, context, slots).unwrap_or_default(),
    };
    let Operation { kind, keeps_repeats, left, right, .. } = &**operation;
    let below = |other: Option<&SetTree>| {
        let own = other.and_then(bounds_of);
        let above = if own.is_some() { &[] } else { &context.operations[..] };
        Context {
            operations: [above, &[operation]].concat(),
            bounds: own.or_else(|| context.bounds.clone()),
            counts_repeats: *keeps_repeats && (context.counts_repeats || *kind == SetKind::Except),
        }
    };
    feed(planner, left, below((*kind == SetKind::Intersect).then_some(right)), slots);
    feed(planner, right, below((*kind != SetKind::Union).then_some(left)), slots);
}

fn feed_arm(
    planner: Planner,
    arm: Rel,
    context: Context,
    slots: &mut BTreeMap<i32, u32>,
) -> Option<()> {
    let (rel, bounds) = (keyless_table(arm)?, context.bounds?);
    let foreign = rel.foreign()?;
    let columns = foreign.listed_keys.get()?;
    let suits = |(key, column): (usize, &usize)| {
        let given = |bound: &Rel| bound.arm_planner().columns()[*column].ty();
        let compared = context.operations.iter().map(|operation| operation.compared_as[*column]);
        bounds.iter().all(|bound| gives_key(given(bound), foreign.table.keys[key].ty))
            && compared.into_iter().all(|ty| ty.is_some_and(|ty| equates(ty, &foreign.table, key)))
    };
    if !columns.iter().enumerate().all(suits) {
        return None;
    }
    let feed = |bound: &Rel| {
        let slot = slots.entry(bound.place()).or_insert_with(|| bound.batch_arm(planner));
        Feed { slot: *slot, columns: columns.clone() }
    };
    let interest = if context.counts_repeats { foreign.interest } else { Interest::DistinctRows };
    foreign.listing.replace(Some(Listing { feeds: bounds.iter().map(feed).collect(), interest }));
    Some(())
}

/// Whether `=` in that type is the one that the key column goes by.
fn equates(ty: Type, table: &RemoteTable, key: usize) -> bool {
    let column = table.keys[key].ty;
    let agree_on = |class| (ty.class() == class) == (column.class() == class);
    gives_key(ty, column) && agree_on(Class::Char) && agree_on(Class::Citext)
}

/// Arms that need no feeding, and that have between them every row of the tree.
fn bounds_of(tree: &SetTree) -> Option<Vec<Rel>> {
    match tree {
        SetTree::Arm(arm) => keyless_table(*arm).is_none().then(|| vec![*arm]),
        SetTree::Operation(operation) => {
            let (left, right) = (bounds_of(&operation.left), || bounds_of(&operation.right));
            match operation.kind {
                SetKind::Union => Some([left?, right()?].concat()),
                SetKind::Intersect => left.or_else(right),
                SetKind::Except => left,
            }
        }
    }
}

fn keyless_table(arm: Rel) -> Option<Rel> {
    let is_keyless = |rel: &Rel| rel.foreign().is_some_and(|it| it.listed_keys.get().is_some());
    arm.arm_planner().tables().into_iter().find(is_keyless)
}
