//! The planner's structures. All of them live until the query has been planned.

mod booleans;
pub mod callbacks;
mod lasting;
mod nesting;
mod path;
mod sets;
mod typed;
mod uses;
mod written;

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::ptr;
use std::sync::Once;

use pgrx::pg_sys::{self, JoinType, NodeTag, Oid};

pub use super::expr::{Aggregate, Expr, Shape};
pub use path::{AggregateNode, Join, NestedLoop, Path};
pub use sets::{Operation, SetKind, SetTree};
pub use uses::Use;
pub use written::Written;

use super::{allocate, members, pointers, versions};

/// Relations, by their places in the range table.
pub type Relids = BTreeSet<i32>;

/// The planning of one query level.
#[derive(Clone, Copy)]
pub struct Planner(*mut pg_sys::PlannerInfo);

/// A table, a join of tables, or a later stage of the query.
#[derive(Clone, Copy)]
pub struct Rel(*mut pg_sys::RelOptInfo);

/// An `IN`, `EXISTS` or `NOT EXISTS` that has become a join.
pub struct Existence {
    pub is_negated: bool,
    /// The relations of the subquery.
    pub inside: Relids,
    /// The other relations that its conditions mention, or that were folded into one of its own.
    pub outside: Relids,
}

/// A join that is not an inner one.
pub struct SpecialJoin {
    pub kind: JoinKind,
    /// The relations on its left that it cannot be made without.
    pub needed: Relids,
    /// Those whose rows it only tests, or replaces by NULLs.
    pub inside: Relids,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Outer,
    Semi,
    Anti,
}

impl Planner {
    fn info(&self) -> &pg_sys::PlannerInfo {
        // SAFETY: the planner is paused while the reference is used.
        unsafe { &*self.0 }
    }

    fn query(&self) -> &pg_sys::Query {
        // SAFETY: every level has its query.
        unsafe { &*self.info().parse }
    }

    /// The tables of this level, with their partitions and children.
    pub fn tables(self) -> Vec<Rel> {
        let info = self.info();
        // SAFETY: the array has that many entries, of which some are null.
        let entry = |place| unsafe { *info.simple_rel_array.add(place as usize) };
        (1..info.simple_rel_array_size).map(entry).filter(|rel| !rel.is_null()).map(Rel).collect()
    }

    /// The table or join of exactly these relations, if the planner has made it.
    pub fn rel(self, relids: &Relids) -> Option<Rel> {
        if relids.len() == 1 {
            return self.tables().into_iter().find(|table| table.relids() == *relids);
        }
        // SAFETY: a look-up that returns null for no match.
        let join = unsafe { pg_sys::find_join_rel(self.0, bitmap(relids)) };
        (!join.is_null()).then_some(Rel(join))
    }

    pub fn relids_in(self, expr: Expr) -> Relids {
        // SAFETY: takes any expression, and returns a set.
        unsafe { members(pg_sys::pull_varnos(self.0, expr.0)) }
    }

    /// Whether the expression uses a column of an enclosing query. Known only while paths are made.
    pub fn is_correlated(self, expr: Expr) -> bool {
        // SAFETY: each enclosing level lists the parameters that it passes down.
        unsafe {
            let used = expr.internal_parameters();
            let parent = |level: &&pg_sys::PlannerInfo| level.parent_root.as_ref();
            std::iter::successors(self.info().parent_root.as_ref(), parent)
                .flat_map(|level| pointers::<pg_sys::PlannerParamItem>(level.plan_params))
                .any(|item| used.contains(&(*item).paramId))
        }
    }

    /// Reads the query's own tree: the planner's list drops a join whose subquery is unique.
    pub fn existences(self) -> Vec<Existence> {
        let mut found = Vec::new();
        self.walk_joins(self.query().jointree.cast(), &mut found);
        found
    }

    /// Returns the relations at and below the node, less those that the planner found needless.
    fn walk_joins(self, node: *mut pg_sys::Node, found: &mut Vec<Existence>) -> Relids {
        // SAFETY: each node is cast to the type that its tag names.
        unsafe {
            let kept = |place| &members(versions::query_relids(self.info())) & &[place].into();
            match (*node).type_ {
                NodeTag::T_RangeTblRef => kept((*node.cast::<pg_sys::RangeTblRef>()).rtindex),
                NodeTag::T_FromExpr => pointers((*node.cast::<pg_sys::FromExpr>()).fromlist)
                    .into_iter()
                    .flat_map(|item| self.walk_joins(item, found))
                    .collect(),
                NodeTag::T_JoinExpr => {
                    let join = &*node.cast::<pg_sys::JoinExpr>();
                    let inside = self.walk_joins(join.rarg, found);
                    let all = &self.walk_joins(join.larg, found) | &inside;
                    let is_negated = join.jointype == JoinType::JOIN_ANTI;
                    // From 16.16, 17.12 and 18.7 on, the test of a unique subquery is marked as
                    // an inner join here. Unlike a written one, it has no place of its own.
                    if is_negated || join.jointype == JoinType::JOIN_SEMI || join.rtindex == 0 {
                        let mentioned = &self.relids_in(Expr(join.quals)) - &inside;
                        let outside = &mentioned | &self.folded_into(&inside);
                        found.push(Existence { is_negated, inside, outside });
                    }
                    &all | &kept(join.rtindex)
                }
                _ => Relids::new(),
            }
        }
    }

    /// From 18 on, a table that is joined to itself on a unique key is scanned once, even if one
    /// side is the unique subquery of a test. This gives the places that may have gone that way.
    /// The planner keeps no record of where one went, or why, so all that went of the same table
    /// count. One too many costs a push-down; one too few would drop rows.
    fn folded_into(self, inside: &Relids) -> Relids {
        // SAFETY: the lists hold what their names say, and the sets are the planner's.
        let (entries, is_still_tested) = unsafe {
            let tests = pointers::<pg_sys::SpecialJoinInfo>(self.info().join_info_list);
            let entries = pointers::<pg_sys::RangeTblEntry>(self.query().rtable);
            (
                entries.into_iter().map(|entry| &*entry).collect::<Vec<_>>(),
                tests.into_iter().any(|test| members((*test).syn_righthand) == *inside),
            )
        };
        if !versions::FOLDS_SELF_JOINS || is_still_tested {
            return Relids::new();
        }
        let entry = |place: i32| entries[place as usize - 1];
        let is_twin = |place: i32| {
            entry(place).inFromCl
                && entry(place).relkind as u8 == pg_sys::RELKIND_RELATION
                && inside.iter().any(|own| entry(*own).relid == entry(place).relid)
        };
        let planned: Relids = self.tables().into_iter().map(Rel::place).collect();
        let gone = (1..=entries.len() as i32).filter(|place| !planned.contains(place));
        gone.filter(|place| is_twin(*place)).collect()
    }

    pub fn special_joins(self) -> Vec<SpecialJoin> {
        // SAFETY: the list holds what its name says, and the sets are the planner's.
        let describe = |join: *mut pg_sys::SpecialJoinInfo| unsafe {
            let (join, mut inside) = (&*join, members((*join).syn_righthand));
            if join.jointype == JoinType::JOIN_FULL {
                inside.extend(members(join.syn_lefthand));
            }
            let kind = match join.jointype {
                JoinType::JOIN_SEMI => JoinKind::Semi,
                JoinType::JOIN_ANTI => JoinKind::Anti,
                _ => JoinKind::Outer,
            };
            SpecialJoin { kind, needed: members(join.min_lefthand), inside }
        };
        // SAFETY: as above.
        unsafe { pointers(self.info().join_info_list) }.into_iter().map(describe).collect()
    }

    /// The aggregate calls of this level.
    pub fn aggregates(self) -> Vec<Aggregate> {
        let outputs = [self.info().processed_tlist.cast(), self.query().havingQual];
        let inputs = outputs.into_iter().flat_map(|node| Expr(node).inputs());
        let aggregate = |input: Expr| match input.shape() {
            Shape::Aggregate(aggregate) => Some(aggregate),
            _ => None,
        };
        inputs.filter_map(aggregate).collect()
    }

    /// The conditions of `HAVING`.
    pub fn having(self) -> Vec<Expr> {
        // SAFETY: by now it is a list of conditions.
        unsafe { Expr::all(self.query().havingQual.cast()) }
    }

    pub fn has_group_by(self) -> bool {
        !self.query().groupClause.is_null() || !self.query().groupingSets.is_null()
    }

    /// What `GROUP BY` lists, or `None` if it has grouping sets.
    pub fn groups(self) -> Option<Vec<Expr>> {
        let (query, targets) = (self.query(), self.info().processed_tlist);
        // SAFETY: the clauses refer to these targets, whose expressions are returned.
        let listed =
            || unsafe { Expr::all(pg_sys::get_sortgrouplist_exprs(query.groupClause, targets)) };
        query.groupingSets.is_null().then(listed)
    }

    /// Whether this is a generic plan, in which some parameter has no value yet.
    pub fn has_parameters(self) -> bool {
        let parts = [self.query().jointree.cast(), self.info().processed_tlist.cast()];
        parts.into_iter().any(|part| Expr(part).has_parameters())
    }

    pub fn has_aggregates(self) -> bool {
        self.query().hasAggs
    }

    /// Whether `DISTINCT` is applied with no window function before it.
    pub fn is_plain_distinct(self) -> bool {
        !self.query().distinctClause.is_null() && !self.query().hasWindowFuncs
    }

    /// Whether this is `LIMIT 1`, or the subquery of an `EXISTS`, over the rows as they come.
    pub fn wants_one_row(self) -> bool {
        let (info, query) = (self.info(), self.query());
        // A subquery in FROM inherits its parent's LIMIT 1 as a mere hint. Unlike one in an
        // expression, it is planned after the parent has listed its tables.
        // SAFETY: null at the top level.
        let parent = unsafe { info.parent_root.as_ref() };
        let is_exists = parent.is_some_and(|parent| parent.simple_rel_array.is_null())
            && info.tuple_fraction == 1.0
            && query.targetList.is_null()
            && query.havingQual.is_null()
            && query.limitOffset.is_null()
            && query.limitCount.is_null();
        // SAFETY: takes a null pointer too.
        let is_constant = unsafe { pgrx::is_a(query.limitCount, NodeTag::T_Const) };
        let is_first = info.limit_tuples == 1.0
            && is_constant
            && query.limitOffset.is_null()
            && query.limitOption == pg_sys::LimitOption::LIMIT_OPTION_COUNT;
        is_exists || is_first
    }

    pub fn has_volatile_functions(self) -> bool {
        // SAFETY: takes a whole query too.
        unsafe { pg_sys::contain_volatile_functions(self.info().parse.cast()) }
    }

    /// A slot through which two nodes of the plan can find each other when it runs.
    pub fn new_slot(self) -> u32 {
        // SAFETY: a parameter without a type is how PostgreSQL's own nodes do this.
        unsafe {
            let types = &mut (*self.info().glob).paramExecTypes;
            *types = pg_sys::lappend_oid(*types, Oid::INVALID);
            (**types).length as u32 - 1
        }
    }

    /// Spells the row identities of a partitioned `UPDATE` or `DELETE` as columns of its table,
    /// since a scan may not list them as they are.
    fn without_row_identities(self, expr: Expr) -> Expr {
        // SAFETY: such a column's number is its place in the planner's list of them.
        expr.rewritten(&|node| unsafe {
            let var = pgrx::is_a(node.0, NodeTag::T_Var).then(|| *node.0.cast::<pg_sys::Var>())?;
            let place = (var.varno == pg_sys::ROWID_VAR).then(|| var.varattno as usize - 1)?;
            let listed = pointers::<pg_sys::RowIdentityVarInfo>(self.info().row_identity_vars);
            let column = allocate(pg_sys::Var {
                varno: self.query().resultRelation,
                ..*(*listed[place]).rowidvar
            });
            // The cast keeps it apart from the same column as the query may name it.
            let form = pg_sys::CoercionForm::COERCE_IMPLICIT_CAST;
            let (ty, modifier, collation) = (var.vartype, var.vartypmod, var.varcollid);
            Some(Expr(pg_sys::makeRelabelType(column.cast(), ty, modifier, collation, form).cast()))
        })
    }

    /// The number of tables, if they are more than the planner tries in every order.
    pub fn tables_beyond_collapse_limit(self) -> Option<usize> {
        // SAFETY: reads two settings, and a set.
        let (limit, tables) = unsafe {
            let limit = pg_sys::join_collapse_limit.min(pg_sys::from_collapse_limit);
            (limit as usize, members(self.info().all_baserels).len())
        };
        (tables > limit).then_some(tables)
    }

    /// Has the statement planned again when it is next run, and with it all cached ones. Only the
    /// first call in a session does so, since only one statement loads this library.
    pub fn plan_again(self) {
        static DONE: Once = Once::new();
        // SAFETY: it only marks plans as out of date, as may happen at any time.
        DONE.call_once(|| unsafe { pg_sys::ResetPlanCache() });
    }

    /// Has a cached plan made afresh for another role.
    pub fn depend_on_role(self) {
        // SAFETY: every level has the global state.
        unsafe { (*self.info().glob).dependsOnRole = true }
    }
}

impl Rel {
    fn info(&self) -> &pg_sys::RelOptInfo {
        // SAFETY: the planner is paused while the reference is used.
        unsafe { &*self.0 }
    }

    /// A table's place in the range table.
    pub fn place(self) -> i32 {
        self.info().relid as i32
    }

    pub fn relids(self) -> Relids {
        // SAFETY: a set.
        unsafe { members(self.info().relids) }
    }

    /// The relations that the query names for it: for a partition or a child, its parent.
    pub fn named_relids(self) -> Relids {
        // SAFETY: a set.
        let parents = unsafe { members(self.info().top_parent_relids) };
        if parents.is_empty() { self.relids() } else { parents }
    }

    /// The role whose privileges apply: a view's owner, or `None` for the current user.
    pub fn checked_as(self) -> Option<Oid> {
        Some(self.info().userid).filter(|role| *role != Oid::INVALID)
    }

    /// What the rest of the query needs from it.
    pub fn outputs(self) -> Vec<Expr> {
        // SAFETY: every relation has a target, which lists expressions.
        unsafe { Expr::all((*self.info().reltarget).exprs) }
    }

    /// Whether a table's whole row is among its outputs only to be kept for `FOR UPDATE`,
    /// `UPDATE`, `DELETE` or `MERGE`, and is never read as such.
    pub fn whole_row_is_only_kept(self, planner: Planner) -> bool {
        // SAFETY: a table has its entry in the array, and the marks are `PlanRowMark`s.
        unsafe {
            let entry = *planner.info().simple_rte_array.add(self.place() as usize);
            let whole_row = -pg_sys::FirstLowInvalidHeapAttributeNumber;
            let marks = pointers::<pg_sys::PlanRowMark>(planner.info().rowMarks);
            self.info().top_parent_relids.is_null()
                && !members(versions::selected_columns(planner.query(), entry)).contains(&whole_row)
                && marks.into_iter().any(|mark| (*mark).rti == self.info().relid)
        }
    }

    /// Whether the planner has proved that it has no rows.
    pub fn is_empty(self) -> bool {
        // SAFETY: takes any relation.
        unsafe { pg_sys::is_dummy_rel(self.0) }
    }

    /// The conditions that a table's scan applies when it is given the rows of `outer`.
    pub fn conditions(self, planner: Planner, outer: &Relids) -> Vec<Expr> {
        // SAFETY: the parameters are null for an empty set; both lists are of `RestrictInfo`s.
        unsafe {
            let parameters = pg_sys::get_baserel_parampathinfo(planner.0, self.0, bitmap(outer));
            let joining = parameters.as_ref().map_or(ptr::null_mut(), |info| info.ppi_clauses);
            [conditions(joining), conditions(self.info().baserestrictinfo)].concat()
        }
    }

    /// A table's join conditions, apart from the equalities that the planner derives as needed.
    pub fn join_conditions(self) -> Vec<Expr> {
        // SAFETY: a list of `RestrictInfo`s.
        unsafe { conditions(self.info().joininfo) }
    }

    /// The join conditions that a table's scan could apply, with the derived equalities on
    /// each expression that `is_wanted`, in turn.
    pub fn movable_conditions(
        self,
        planner: Planner,
        is_wanted: &[&dyn Fn(Expr) -> bool],
    ) -> Vec<Expr> {
        unsafe extern "C-unwind" fn matches(
            _: *mut pg_sys::PlannerInfo,
            _: *mut pg_sys::RelOptInfo,
            _: *mut pg_sys::EquivalenceClass,
            member: *mut pg_sys::EquivalenceMember,
            test: *mut c_void,
        ) -> bool {
            // SAFETY: the argument is the reference that is passed below.
            let (test, expr) =
                unsafe { (*test.cast::<&dyn Fn(Expr) -> bool>(), (*member).em_expr) };
            super::call::enter(|| Ok(test(Expr(expr.cast()))))
        }
        // SAFETY: the lists are of `RestrictInfo`s, and each test outlives its call.
        unsafe {
            let mut written = pointers::<pg_sys::RestrictInfo>(self.info().joininfo);
            written.retain(|info| pg_sys::join_clause_is_movable_to(*info, self.0));
            let derived = is_wanted.iter().flat_map(|test| {
                conditions(pg_sys::generate_implied_equalities_for_column(
                    planner.0,
                    self.0,
                    Some(matches),
                    ptr::from_ref(test).cast_mut().cast(),
                    self.info().lateral_referencers,
                ))
            });
            written.into_iter().map(|info| Expr((*info).clause.cast())).chain(derived).collect()
        }
    }

    /// The relations that must be scanned before it, whatever the plan.
    pub fn lateral_relids(self) -> Relids {
        // SAFETY: a set.
        unsafe { members(self.info().lateral_relids) }
    }

    pub fn set_rows(self, rows: f64) {
        // SAFETY: the wrapper is asked to fill these in.
        unsafe { ((*self.0).tuples, (*self.0).rows) = (rows, rows) }
    }
}

/// # Safety
/// The list must be of `RestrictInfo`s.
unsafe fn conditions(list: *const pg_sys::List) -> Vec<Expr> {
    // SAFETY: the caller vouches for the list.
    unsafe {
        let infos = pointers::<pg_sys::RestrictInfo>(list);
        infos.into_iter().map(|info| Expr((*info).clause.cast())).collect()
    }
}

fn bitmap(members: &Relids) -> *mut pg_sys::Bitmapset {
    // SAFETY: the set is null or was made here.
    members.iter().fold(ptr::null_mut(), |set, at| unsafe { pg_sys::bms_add_member(set, *at) })
}
