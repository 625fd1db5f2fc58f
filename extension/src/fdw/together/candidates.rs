//! Tracing a query's keys back, past the answers that picked among them, to local rows.
//!
//! The expressions of a key are rewritten step by step, each time in the columns of a node's
//! children. A column's relation is then its node's place in [`Influence::nodes`]. What remains
//! are expressions over nodes that no answer affects, and they give every key that could come up.

use std::cell::Cell;
use std::collections::BTreeSet;

use pgpsi_core::Result;
use pgpsi_core::query::QueryKind;

use super::influence::Influence;
use super::{Asker, WrapperNode};
use crate::fdw::functions;
use crate::fdw::key_source::{Recipe, Term};
use crate::fdw::scan::Feed;
use crate::pg::Value;
use crate::pg::executor::batch::Batch;
use crate::pg::executor::expr::{Side, SubqueryResult};
use crate::pg::executor::node::{Kind, Node};
use crate::pg::planner::{Expr, Shape};

/// Outer joins and unions multiply the ways that a key can take.
const MAX_STEPS: usize = 100_000;

/// One part of a key: a value, or each element of an array.
#[derive(Clone, Copy, PartialEq)]
pub struct Given {
    pub expr: Expr,
    pub is_array: bool,
}

pub struct Candidates(Vec<Source>);

struct Source {
    parts: Vec<Given>,
    /// The node whose rows they are computed from, if they have columns.
    rows: Option<Node>,
    stored_by: Option<Batch>,
    /// Any node of the plan.
    within: Node,
}

/// One way that keys can take through the plan.
#[derive(Clone, PartialEq)]
struct Way {
    parts: Vec<Given>,
    /// The scans of CTEs that it has gone through.
    ctes: Vec<Node>,
}

/// The parts of a scan's keys, for each alternative that it has.
pub fn keys_of_scan(node: Node, influence: &Influence) -> Vec<Vec<Given>> {
    let scan = node.scan().borrow();
    let (batches, plan) = (scan.batches(), scan.plan());
    let stored = |(batch, feed): (&Batch, &Feed)| {
        let rows = batch.node().children()[0];
        feed.columns.iter().map(|at| column(rows, *at, influence)).collect()
    };
    let values: Vec<Vec<Expr>> = match batches.is_empty() {
        true => vec![node.scan_values()],
        false => batches.iter().zip(&plan.feeds).map(stored).collect(),
    };
    values.iter().flat_map(|values| parts(&plan.origin.recipe, values)).collect()
}

pub fn keys_of_aggregate(node: Node, influence: &Influence) -> Vec<Vec<Given>> {
    let rows = node.children()[0];
    let values: Vec<_> = (0..rows.outputs().len()).map(|at| column(rows, at, influence)).collect();
    parts(node.aggregation().borrow().recipe(), &values)
}

fn parts(recipe: &Recipe, values: &[Expr]) -> Vec<Vec<Given>> {
    let given = |term: &Term| Given { expr: values[term.value], is_array: term.is_array };
    recipe.alternatives().iter().map(|terms| terms.iter().map(given).collect()).collect()
}

/// The node's output at that position, from 0.
fn column(node: Node, at: usize, influence: &Influence) -> Expr {
    node.outputs()[at].as_column(influence.place(node) as i32, at as i16 + 1)
}

impl Candidates {
    /// `None` if some key cannot be traced to one set of local rows.
    pub fn trace(keys: Vec<Vec<Given>>, influence: &Influence) -> Option<Self> {
        let mut open: Vec<_> =
            keys.into_iter().map(|parts| Way { parts, ctes: Vec::new() }).collect();
        let (mut sources, most_steps) = (Vec::<Source>::new(), MAX_STEPS + open.len());
        let mut skips_conditions = false;
        for _ in 0..most_steps {
            let Some(mut way) = open.pop() else {
                let found = Self(sources);
                return (!skips_conditions || !found.could_see_past_a_barrier()).then_some(found);
            };
            way.parts.iter_mut().for_each(|part| *part = part.unwrapped(influence));
            if !way.parts.iter().all(|part| part.is_computable(influence)) {
                return None;
            }
            let nodes = way.nodes(influence);
            if let Some(node) = nodes.iter().rfind(|node| must_pass(**node, influence)) {
                skips_conditions |= !influence.on(*node).answers.is_empty();
                let mut next = way.through(*node, influence)?;
                next.dedup();
                open.extend(next);
                continue;
            }
            let source = Source::new(way.parts, &nodes, influence)?;
            let is_new = |known: &Source| known.rows != source.rows || known.parts != source.parts;
            if source.rows.is_none() || sources.iter().all(is_new) {
                sources.push(source);
            }
        }
        None
    }

    /// Whether the caller's functions could be shown rows that a `security_barrier` view leaves out.
    fn could_see_past_a_barrier(&self) -> bool {
        self.0.iter().any(|Source { parts, within, .. }| {
            within.plan_has_barrier() && parts.iter().any(|part| part.expr.may_leak())
        })
    }

    /// Calls `each` with the parts of every key that has no NULL.
    pub fn for_each_key(&self, mut each: impl FnMut(&[Option<Value>])) -> Result<()> {
        for Source { parts, rows, stored_by, within } in &self.0 {
            let recipe = Recipe::in_order(parts.iter().map(|part| part.is_array));
            let exprs: Vec<_> = parts.iter().map(|part| part.expr).collect();
            let mut visit = |values: &[Option<Value>]| recipe.for_each_key(values, &mut each);
            match rows {
                Some(rows) => rows.for_each_row(*stored_by, &exprs, visit)?,
                None => visit(&within.evaluate(&exprs))?,
            }
        }
        Ok(())
    }
}

/// Whether the node's rows cannot be read ahead as they are.
fn must_pass(node: Node, influence: &Influence) -> bool {
    let facts = influence.on(node);
    !facts.answers.is_empty()
        || !facts.parameters.is_empty()
        || matches!(node.kind(), Kind::Batch | Kind::Hash)
}

impl Source {
    fn new(mut parts: Vec<Given>, nodes: &[Node], influence: &Influence) -> Option<Self> {
        let rows = match nodes {
            [] => None,
            [only] => Some(*only),
            _ => return None,
        };
        let stores =
            |node: &&Node| node.kind() == Kind::Batch && node.children().first() == rows.as_ref();
        let stored_by = influence.nodes.iter().find(stores).map(|node| node.batch());
        // Without a batch, the node is run twice.
        let is_repeatable = |node: Node| !influence.on(node).is_volatile && !node.is_asynchronous();
        if stored_by.is_none() && !rows.is_none_or(is_repeatable) {
            return None;
        }
        parts.iter_mut().for_each(|part| part.expr = part.expr.rewritten(&Expr::outer_column));
        Some(Self { parts, rows, stored_by, within: influence.nodes[0] })
    }
}

impl Given {
    /// Steps into a subquery or an `array_agg` that holds an answer, if that is all of it.
    fn unwrapped(self, influence: &Influence) -> Self {
        let bare = self.expr.bare();
        let element = |expr: Expr| Self { expr, is_array: expr.is_array() };
        if let Shape::Aggregate(call) = bare.shape()
            && call.builtin == Some(c"array_agg")
        {
            return element(call.arguments[0]).unwrapped(influence);
        }
        let subquery = bare.internal_parameter().and_then(|_| influence.subquery(bare));
        let Some(subquery) = subquery.filter(|it| !influence.on(it.plan).answers.is_empty()) else {
            return self;
        };
        match subquery.result {
            SubqueryResult::Array => element(column(subquery.plan, 0, influence)),
            SubqueryResult::Value => Self { expr: column(subquery.plan, 0, influence), ..self },
            _ => self,
        }
    }

    fn is_computable(self, influence: &Influence) -> bool {
        let facts = influence.on_expr(self.expr);
        facts.answers.is_empty() && facts.parameters.is_empty() && self.expr.is_of_one_row()
    }
}

impl Way {
    /// Those that its columns are of, each after any that it reads.
    fn nodes(&self, influence: &Influence) -> Vec<Node> {
        let columns = self.parts.iter().flat_map(|part| part.expr.nodes()).filter_map(Expr::column);
        let places: BTreeSet<_> = columns.map(|(place, _)| place as usize).collect();
        places.into_iter().map(|place| influence.nodes[place]).collect()
    }

    /// The ways by which the node's columns get their values.
    fn through(mut self, node: Node, influence: &Influence) -> Option<Vec<Self>> {
        let children = node.children();
        match node.kind() {
            Kind::Scan => return self.through_scan(node, influence),
            Kind::Function => return self.through_function(node, influence),
            Kind::Aggregate | Kind::Recursion | Kind::Gather => return None,
            // Two scans of a CTE are at different rows, but would come out as one.
            Kind::Cte if self.ctes.iter().any(|cte| *cte != node && cte.children() == children) => {
                return None;
            }
            Kind::Cte => self.ctes.push(node),
            _ if children.is_empty() && node.kind() != Kind::Passing => return None,
            _ => {}
        }
        // In any other node, such as an UPDATE, a scanned column is a table's and not a child's.
        let scans_its_child = matches!(node.kind(), Kind::Passing | Kind::Cte | Kind::Batch);
        let step = |outer: usize, missing: Option<Side>| {
            self.replaced(node, influence, &|var| {
                let (side, number) = var.side().filter(|(_, number)| *number > 0)?;
                let child = match side {
                    Side::Scanned if !scans_its_child => return None,
                    Side::Inner => children.get(1)?,
                    _ => children.get(outer)?,
                };
                let place = influence.place(*child) as i32;
                Some(if missing == Some(side) {
                    var.as_null()
                } else {
                    var.as_column(place, number)
                })
            })
        };
        if node.is_union() {
            return (0..children.len()).map(|child| step(child, None)).collect();
        }
        let lacking = [Side::Outer, Side::Inner].into_iter().zip(node.may_lack());
        let missing = lacking.filter(|(_, may_lack)| *may_lack).map(|(side, _)| Some(side));
        [None].into_iter().chain(missing).map(|missing| step(0, missing)).collect()
    }

    /// A key column holds what the scan was given. The other columns are the owner's.
    fn through_scan(self, node: Node, influence: &Influence) -> Option<Vec<Self>> {
        let (scanned, scan) = (self.as_scanned(node, influence)?, node.scan().borrow());
        let table = scan.table();
        let by_key = |key: &Vec<Given>| {
            scanned.with_keys(node, influence, &|number| {
                let place = table.key_place(number)?;
                let ty = table.keys[place].ty;
                Some((key[place], key[place].expr.ty().is_like(ty) && !ty.has_modifier()))
            })
        };
        keys_of_scan(node, influence).iter().map(by_key).collect()
    }

    /// The first column of a function that returns rows holds keys that it was given.
    fn through_function(self, node: Node, influence: &Influence) -> Option<Vec<Self>> {
        let [call] = node.generators()[..] else { return None };
        let asker = influence.askers[influence.asker_of_call(call)?];
        let Asker::Call {
            kind: QueryKind::Intersect | QueryKind::Join | QueryKind::Sample, ..
        } = asker
        else {
            return None;
        };
        let keys = Given { expr: asker.arguments()[functions::KEYS], is_array: true };
        let key = |number| (number == 1).then_some((keys, false));
        Some(vec![self.as_scanned(node, influence)?.with_keys(node, influence, &key)?])
    }

    /// Has the node's columns be those of the row that it scans, and not of its output.
    fn as_scanned(&self, node: Node, influence: &Influence) -> Option<Self> {
        let place = influence.place(node) as i32;
        self.replaced(node, influence, &|var| Some(var.as_column(place, var.column()?.1)))
    }

    /// Replaces scanned columns by what `given` has for their numbers. Within an expression, that
    /// must be one value, which `given` says is just as the column holds it.
    fn with_keys(
        &self,
        node: Node,
        influence: &Influence,
        given: &dyn Fn(i16) -> Option<(Given, bool)>,
    ) -> Option<Self> {
        let part = |part: &Given| match own_column(part.expr.bare(), node, influence) {
            Some(number) => Some(given(number)?.0),
            None => {
                let expr = substituted(part.expr, &|var| match own_column(var, node, influence) {
                    Some(number) => given(number)
                        .filter(|(key, is_exact)| *is_exact && !key.is_array)
                        .map(|(key, _)| key.expr),
                    None => Some(var),
                })?;
                Some(Given { expr, ..*part })
            }
        };
        Some(Self {
            parts: self.parts.iter().map(part).collect::<Option<_>>()?,
            ctes: self.ctes.clone(),
        })
    }

    /// Replaces the node's columns by its outputs, with `input` applied to the columns in those.
    fn replaced(
        &self,
        node: Node,
        influence: &Influence,
        input: &dyn Fn(Expr) -> Option<Expr>,
    ) -> Option<Self> {
        let outputs = node.outputs();
        let output = |var: Expr| match own_column(var, node, influence) {
            Some(number) => {
                let output = outputs.get(number as usize - 1);
                substituted(*output.filter(|output| output.ty().is_like(var.ty()))?, input)
            }
            None => Some(var),
        };
        let part = |part: &Given| Some(Given { expr: substituted(part.expr, &output)?, ..*part });
        Some(Self {
            parts: self.parts.iter().map(part).collect::<Option<_>>()?,
            ctes: self.ctes.clone(),
        })
    }
}

/// The expression's number among the node's columns, if it is one of them.
fn own_column(expr: Expr, node: Node, influence: &Influence) -> Option<i16> {
    let (place, number) = expr.column()?;
    (place as usize == influence.place(node)).then_some(number)
}

/// A copy with every column replaced; `None` if one has no replacement.
fn substituted(expr: Expr, replacement: &dyn Fn(Expr) -> Option<Expr>) -> Option<Expr> {
    let is_whole = Cell::new(true);
    let copy = expr.rewritten(&|part| {
        part.column()?;
        replacement(part).or_else(|| {
            is_whole.set(false);
            Some(part)
        })
    });
    is_whole.get().then_some(copy)
}
