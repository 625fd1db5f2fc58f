//! Telling the conditions that a query's author wrote from those that the planner made.
//!
//! Before the wrapper sees a query, the planner has moved conditions into its `WHERE`, and put
//! constants in place of the columns of relations that it flattened. So the conditions are marked
//! first. A mark is a negative place in the statement's text, which PostgreSQL takes for an unknown
//! one, copies with the node, and ignores when it compares nodes.
//!
//! A mark only ever clears a condition of suspicion. The statement that loads this library has
//! none, so its text is read instead. Nor has the body of a function that the planner inlines.

use std::ffi::{CStr, c_int};
use std::ptr;

use pgrx::pg_sys::{self, JoinType, Node, NodeTag, Query, RTEKind, RangeTblEntry};

use super::booleans::spelled_out;
use super::lasting::keep_marks;
use super::nesting::{Nesting, entries, is_ours};
use super::{Expr, Planner, Shape};
use crate::pg::pointers;

/// -1 is PostgreSQL's own for an unknown place.
const FIRST_MARK: c_int = -2;

/// Where the author of a query put one of its conditions.
#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    /// In its own `WHERE` or `ON`.
    Here,
    /// In `HAVING` or in an enclosing query, or nowhere.
    Elsewhere,
    /// It has no mark, and the statement's text does not tell.
    Unknown,
}

#[derive(Clone, Copy)]
struct Mark {
    clause: Clause,
    names_one_column: bool,
    /// Whether every condition of the `WHERE`s and `ON`s that are merged with it keeps its mark.
    all_last: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Clause {
    Having,
    /// A `WHERE` or `ON` of a CTE that may be merged into several queries.
    Shared,
    /// One of the query with this number, or of any that may be merged into it.
    Of(usize),
}

impl Mark {
    fn place(self) -> c_int {
        let clause = match self.clause {
            Clause::Having => 0,
            Clause::Shared => 1,
            Clause::Of(query) => 2 + query as c_int,
        };
        FIRST_MARK
            - 4 * clause
            - 2 * c_int::from(self.all_last)
            - c_int::from(self.names_one_column)
    }

    fn at(place: c_int) -> Option<Self> {
        let code = (place <= FIRST_MARK).then(|| FIRST_MARK - place)?;
        let clause = match code / 4 {
            0 => Clause::Having,
            1 => Clause::Shared,
            other => Clause::Of(other as usize - 2),
        };
        Some(Self { clause, names_one_column: code & 1 != 0, all_last: code & 2 != 0 })
    }

    fn of(condition: Expr) -> Option<Self> {
        Self::at(place(condition)?)
    }
}

/// Marks the conditions of a statement that may have a report in it.
///
/// # Safety
/// The statement must be about to be planned.
pub(super) unsafe fn mark(statement: *mut Query) {
    // SAFETY: the planner's input is its own to change. Only a whole statement's length is read.
    unsafe {
        let nesting = Nesting::of(statement);
        let queries = &nesting.queries;
        let has_ours = |query: &*mut Query| entries(&**query).any(is_ours);
        if !queries.iter().any(|query| (**query).hasAggs) || !queries.iter().any(has_ours) {
            return;
        }
        let merged =
            nesting.aggregating().into_iter().map(|it| it.map_or(Clause::Shared, Clause::Of));
        let merged: Vec<_> = merged.enumerate().collect();
        let joining = |number: usize| conditions(Expr(nesting.query(number).jointree.cast()));
        let mut losing = Vec::new();
        for &(number, own) in &merged {
            spell_out_booleans(&nesting, number);
            losing.extend((!keep_marks(&joining(number), &nesting, number)).then_some(own));
        }
        for (number, own) in merged {
            let query = queries[number];
            let all_last = !losing.contains(&own) && !losing.contains(&Clause::Shared);
            if number > 0 {
                (*query).stmt_len = Mark { clause: own, names_one_column: false, all_last }.place();
            }
            let having = conjuncts(Expr((*query).havingQual)).into_iter();
            let joining = joining(number).into_iter();
            for (clause, condition) in
                having.map(|it| (Clause::Having, it)).chain(joining.map(|it| (own, it)))
            {
                let mark = Mark { clause, names_one_column: names_one_column(condition), all_last };
                let places = condition.nodes().into_iter().filter_map(place_of);
                places.for_each(|at| *at = mark.place());
            }
            if (*query).hasAggs && has_ours(&query) {
                keep_single_rows(&*query);
            }
        }
    }
}

impl Planner {
    /// Whether the query has this condition, as opposed to the planner's deriving it.
    pub fn is_stated(self, condition: Expr) -> bool {
        self.joins().nodes().into_iter().any(|node| says_the_same(node, condition))
    }

    pub fn where_written(self, condition: Expr) -> Written {
        if !self.info().hasHavingQual {
            return Written::Here;
        }
        // An equality between columns may follow from others that pass through further columns.
        let linking =
            |it: Expr| sides(it).filter(|sides| !sides.iter().any(|it| columns(*it).is_empty()));
        let related = binding_conditions(self.joins()).into_iter().filter(|source| {
            says_the_same(*source, condition) || linking(condition).and(linking(*source)).is_some()
        });
        let related: Vec<_> = related.map(|source| (source, self.origin(source))).collect();
        let follows_from = |origins: &[Written]| {
            let mut sources = related.iter().filter(|it| origins.contains(&it.1)).map(|it| it.0);
            match linking(condition) {
                Some(ends) => are_linked(ends, sources.filter_map(linking).collect()),
                None => sources.next().is_some(),
            }
        };
        if follows_from(&[Written::Here]) {
            Written::Here
        } else if follows_from(&[Written::Here, Written::Unknown]) {
            Written::Unknown
        } else {
            Written::Elsewhere
        }
    }

    /// Of a condition in this level's join tree.
    fn origin(self, source: Expr) -> Written {
        // SAFETY: a query has its join tree.
        let outermost = conjuncts(Expr(unsafe { (*self.query().jointree).quals }));
        // An enclosing query's conditions come by way of `HAVING`, and go nowhere but there.
        let may_be_moved = self.info().hasHavingQual && is_among(source, &outermost);
        if !may_be_moved || self.has_ungrouped_column(source) {
            return Written::Here;
        }
        // Of a function that was inlined, only the arguments have marks.
        let is_here = match source.nodes().into_iter().find_map(Mark::of).map(|it| it.clause) {
            Some(Clause::Shared) => None,
            Some(clause) => Some(Some(clause) == self.own_clause()),
            None if self.is_unmarked() => place(source).and_then(|at| self.is_in_own_where(at)),
            None => (self.own_marks_last() && self.loses_mark_when_moved(source)).then_some(false),
        };
        is_here.map_or(Written::Unknown, |it| if it { Written::Here } else { Written::Elsewhere })
    }

    /// Whether it has a column that `HAVING` could not have named. The target list has all groups,
    /// also those that the planner has dropped, but not what follows from a grouped primary key.
    fn has_ungrouped_column(self, condition: Expr) -> bool {
        let listed = columns(Expr(self.query().targetList.cast()));
        let is_listed =
            |(rel, number)| listed.contains(&(rel, number)) || listed.contains(&(rel, 0));
        self.query().constraintDeps.is_null() && !columns(condition).into_iter().all(is_listed)
    }

    /// What the marks of this level's own conditions say, unless it is known to have none.
    fn own_clause(self) -> Option<Clause> {
        match self.info().parent_root.is_null() {
            true => Some(Clause::Of(0)),
            false => Mark::at(self.query().stmt_len).map(|mark| mark.clause),
        }
    }

    /// Whether a condition without a mark cannot be one of this level's own.
    fn own_marks_last(self) -> bool {
        let mut marks = self.joins().nodes().into_iter().filter_map(Mark::of);
        marks.any(|mark| Some(mark.clause) == self.own_clause() && mark.all_last)
    }

    /// Whether it is of a kind that comes without its mark from `HAVING` or an enclosing query: a
    /// boolean group by itself, or an equality with a value which that query's planner has derived.
    fn loses_mark_when_moved(self, condition: Expr) -> bool {
        match condition.shape() {
            Shape::Column { .. } => true,
            Shape::Not(operand) => self.loses_mark_when_moved(operand),
            _ => {
                let has_value = |sides: [Expr; 2]| sides.iter().any(|it| columns(*it).is_empty());
                let is_made =
                    sides(condition).is_some_and(has_value) && place(condition) == Some(-1);
                is_made && !self.info().parent_root.is_null()
            }
        }
    }

    /// Whether it may have named a column of a relation that the planner turned into constants.
    pub fn may_be_folded(self, condition: Expr) -> bool {
        let all = || entries(self.query());
        // The query's own relations come before the subqueries of its `IN`s, whose columns are
        // seen only in those tests. A test of a row of constants leaves no trace in the tree.
        let is_anywhere = all().take_while(|entry| !is_subquery_of_in(entry)).any(is_flattened)
            || all().any(|entry| entry.rtekind == RTEKind::RTE_RESULT)
            || self.may_see_flattened();
        if !is_anywhere && !all().any(is_flattened) {
            return false;
        }
        let tested = self.conditions_of_tests();
        let is_typed_so = |at| at >= 0 && self.places_with_one_column().contains(&at);
        let names_one_column =
            |at| Mark::at(at).map_or_else(|| is_typed_so(at), |it| it.names_one_column);
        let mut own = self.sources(condition).filter(|it| self.origin(*it) == Written::Here);
        !own.any(|source| {
            !is_anywhere && !is_among(source, &tested)
                || place(source).is_some_and(names_one_column)
        })
    }

    /// Whether none of this level's own conditions has a mark.
    pub fn is_unmarked(self) -> bool {
        self.own_clause().is_none()
            || self.joins().nodes().into_iter().all(|node| Mark::of(node).is_none())
    }

    /// Whether an enclosing query has flattened a relation whose columns this one could name.
    fn may_see_flattened(self) -> bool {
        let parent = Self(self.info().parent_root);
        if parent.0.is_null() {
            return false;
        }
        let all = || entries(parent.query());
        // A subquery in an expression is planned before its parent has listed its tables.
        let sees = parent.info().simple_rel_array.is_null() || all().any(|entry| entry.lateral);
        sees && all().any(is_flattened) || parent.may_see_flattened()
    }

    fn joins(self) -> Expr {
        Expr(self.query().jointree.cast())
    }

    /// The query's conditions that say the same.
    fn sources(self, condition: Expr) -> impl Iterator<Item = Expr> {
        conditions(self.joins()).into_iter().filter(move |it| says_the_same(*it, condition))
    }

    /// Those of the joins that were made of an `IN` or `EXISTS`, and of their subqueries.
    fn conditions_of_tests(self) -> Vec<Expr> {
        // SAFETY: the tag says what the node is.
        let joins = self.joins().nodes().into_iter().filter_map(|node| unsafe {
            pgrx::is_a(node.0, NodeTag::T_JoinExpr).then(|| &*node.0.cast::<pg_sys::JoinExpr>())
        });
        let tests = joins.filter(|join| join.rtindex == 0);
        tests
            .flat_map(|it| [conjuncts(Expr(it.quals)), conditions(Expr(it.rarg))].concat())
            .collect()
    }
}

/// Respells the tests of booleans that would lose their marks.
unsafe fn spell_out_booleans(nesting: &Nesting, query: usize) {
    let respell = |it: &Expr| match names_one_column(*it) {
        true => spelled_out(*it, nesting, query),
        false => *it,
    };
    for clause in clauses(Expr(nesting.query(query).jointree.cast())) {
        // SAFETY: the field is of a node of the query, and holds nothing or an expression.
        unsafe {
            let parts = conjuncts(Expr(*clause));
            let respelled: Vec<_> = parts.iter().map(respell).collect();
            if respelled != parts {
                *clause = pg_sys::make_ands_explicit(Expr::list(&respelled)).cast();
            }
        }
    }
}

/// Gives `OFFSET 0` to each subquery that is one row of a key and more, so that it stays a
/// relation as it would with two rows.
unsafe fn keep_single_rows(query: &Query) {
    // SAFETY: the lists hold what their names say, and the constant is a `bigint`.
    unsafe {
        let named = pointers::<pg_sys::CommonTableExpr>(query.cteList);
        let named = named.into_iter().map(|cte| (*cte).ctequery.cast::<Query>());
        let listed = entries(query).filter(|entry| !entry.lateral).map(|entry| entry.subquery);
        for rows in listed.chain(named).filter_map(|rows| rows.as_mut()) {
            let is_one_row =
                |entry: &RangeTblEntry| pointers::<Node>(entry.values_lists).len() == 1;
            if entries(rows).all(is_one_row)
                && pointers::<Node>(rows.targetList).len() > 1
                && rows.limitOffset.is_null()
                && rows.limitCount.is_null()
            {
                let (ty, none) = (pg_sys::INT8OID, pg_sys::Oid::INVALID);
                rows.limitOffset = pg_sys::makeConst(ty, -1, none, 8, 0.into(), false, true).cast();
                rows.limitOption = pg_sys::LimitOption::LIMIT_OPTION_COUNT;
            }
        }
    }
}

/// Whether it was a subquery, or a function of constants. A query without `FROM` has a row too.
fn is_flattened(entry: &RangeTblEntry) -> bool {
    entry.rtekind == RTEKind::RTE_SUBQUERY && entry.subquery.is_null()
        || entry.rtekind == RTEKind::RTE_RESULT && name(entry) != c"*RESULT*"
}

fn name(entry: &RangeTblEntry) -> &CStr {
    // SAFETY: every entry has a name.
    unsafe { CStr::from_ptr((*entry.eref).aliasname) }
}

fn is_subquery_of_in(entry: &RangeTblEntry) -> bool {
    !entry.inFromCl && name(entry) == c"ANY_subquery"
}

/// Those of every `WHERE` and `ON` in a join tree.
fn conditions(joins: Expr) -> Vec<Expr> {
    // SAFETY: each field is of a node of the tree.
    clauses(joins).flat_map(|clause| conjuncts(Expr(unsafe { *clause }))).collect()
}

/// Those of them that hold for all rows which the tree gives, unlike an outer join's.
fn binding_conditions(joins: Expr) -> Vec<Expr> {
    let (mut found, mut unseen) = (Vec::new(), vec![joins.0]);
    while let Some(node) = unseen.pop() {
        // SAFETY: each node is cast to the type that its tag names.
        unsafe {
            if pgrx::is_a(node, NodeTag::T_FromExpr) {
                let from = &*node.cast::<pg_sys::FromExpr>();
                found.extend(conjuncts(Expr(from.quals)));
                unseen.extend(pointers::<Node>(from.fromlist));
            } else if pgrx::is_a(node, NodeTag::T_JoinExpr) {
                let join = &*node.cast::<pg_sys::JoinExpr>();
                match join.jointype {
                    JoinType::JOIN_INNER | JoinType::JOIN_SEMI => {
                        found.extend(conjuncts(Expr(join.quals)));
                        unseen.extend([join.larg, join.rarg]);
                    }
                    JoinType::JOIN_LEFT | JoinType::JOIN_ANTI => unseen.push(join.larg),
                    _ => {}
                }
            }
        }
    }
    found
}

/// The fields of a join tree that hold a `WHERE` or `ON`.
fn clauses(joins: Expr) -> impl Iterator<Item = *mut *mut Node> {
    // SAFETY: each node is cast to the type that its tag names.
    let clause = |node: Expr| unsafe {
        match (*node.0).type_ {
            NodeTag::T_FromExpr => Some(&raw mut (*node.0.cast::<pg_sys::FromExpr>()).quals),
            NodeTag::T_JoinExpr => Some(&raw mut (*node.0.cast::<pg_sys::JoinExpr>()).quals),
            _ => None,
        }
    };
    joins.nodes().into_iter().filter_map(clause)
}

/// A clause is nothing, an expression, or a list of them.
fn conjuncts(clause: Expr) -> Vec<Expr> {
    // SAFETY: every node has a tag.
    let parts = match unsafe { clause.0.as_ref().map(|node| node.type_) } {
        None => Vec::new(),
        // SAFETY: the tag says that it is a list, which is of expressions.
        Some(NodeTag::T_List) => unsafe { Expr::all(clause.0.cast()) },
        Some(_) => match clause.shape() {
            Shape::And(parts) => parts,
            _ => return vec![clause],
        },
    };
    parts.into_iter().flat_map(conjuncts).collect()
}

fn names_one_column(condition: Expr) -> bool {
    let mut named = condition.nodes();
    named.retain(|it| {
        // SAFETY: every node has a tag.
        let tag = unsafe { (*it.0).type_ };
        matches!(tag, NodeTag::T_Var | NodeTag::T_FieldSelect | NodeTag::T_SubLink)
    });
    named.iter().all(|column| *column == named[0])
}

/// The relations and numbers of the columns in it; 0 is the whole row.
fn columns(expr: Expr) -> Vec<(i32, i16)> {
    let column = |node: Expr| match node.shape() {
        Shape::Column { rel, number } => Some((rel, number)),
        _ => None,
    };
    expr.nodes().into_iter().filter_map(column).collect()
}

fn place(condition: Expr) -> Option<c_int> {
    match condition.shape() {
        Shape::Not(operand) => place(operand),
        // SAFETY: the field is the node's.
        _ => Some(unsafe { *place_of(condition)? }),
    }
}

/// The field with its place in the text, if it is a kind of node that the owner can apply.
fn place_of(Expr(node): Expr) -> Option<*mut c_int> {
    macro_rules! place {
        ($kind:ident) => {
            Some(&raw mut (*node.cast::<pg_sys::$kind>()).location)
        };
    }
    // SAFETY: each node is cast to the type that its tag names.
    unsafe {
        match (*node).type_ {
            NodeTag::T_Var => place!(Var),
            NodeTag::T_OpExpr => place!(OpExpr),
            NodeTag::T_ScalarArrayOpExpr => place!(ScalarArrayOpExpr),
            NodeTag::T_NullTest => place!(NullTest),
            NodeTag::T_BooleanTest => place!(BooleanTest),
            _ => None,
        }
    }
}

/// The planner makes equalities anew, perhaps turned round.
fn says_the_same(a: Expr, b: Expr) -> bool {
    a == b || sides(a).zip(sides(b)).is_some_and(|(a, [x, y])| a == [x, y] || a == [y, x])
}

/// Those of an equality from which the planner derives others.
fn sides(condition: Expr) -> Option<[Expr; 2]> {
    match condition.shape() {
        Shape::Comparison { operator, left, right, is_any: false } if operator.can_merge(left) => {
            Some([left.bare(), right.bare()])
        }
        _ => None,
    }
}

/// Whether a chain of the equalities leads from one end to the other.
fn are_linked([from, to]: [Expr; 2], mut equalities: Vec<[Expr; 2]>) -> bool {
    let mut reached = vec![from];
    while let Some(next) = equalities.iter().position(|it| it.iter().any(|it| reached.contains(it)))
    {
        reached.extend(equalities.swap_remove(next));
    }
    reached.contains(&to)
}

/// This very node, and not an equal one.
fn is_among(node: Expr, nodes: &[Expr]) -> bool {
    nodes.iter().any(|other| ptr::eq(other.0, node.0))
}
