//! Which private answers each part of a plan depends on.

use std::collections::{BTreeSet, HashMap};

use pgpsi_core::query::QueryKind;

use super::{Asker, WrapperNode};
use crate::fdw::functions;
use crate::pg::Oid;
use crate::pg::executor::expr::Subquery;
use crate::pg::executor::node::{Kind, Node};
use crate::pg::executor::start;
use crate::pg::planner::Expr;

pub struct Influence {
    top: Node,
    /// Each comes after those whose answers it needs.
    pub askers: Vec<Asker>,
    /// Each comes after those that it reads.
    pub nodes: Vec<Node>,
    facts: HashMap<Node, (usize, Facts)>,
    /// The subquery that sets each parameter that keeps its value.
    init_plans: HashMap<i32, Subquery>,
    functions: Vec<(Oid, QueryKind)>,
}

/// What a node's rows or an expression's value depend on.
#[derive(Clone, Default)]
pub struct Facts {
    /// By their places in [`Influence::askers`].
    pub answers: BTreeSet<usize>,
    /// Whether those decide which rows there are, and not only what is in them.
    pub answers_pick_rows: bool,
    /// The parameters that are set again and again outside it.
    pub parameters: BTreeSet<i32>,
    /// Whether a second run could give other rows, or have an effect.
    pub is_volatile: bool,
}

impl Influence {
    pub fn of(top: Node) -> Self {
        let mut this = Self {
            top,
            askers: Vec::new(),
            nodes: Vec::new(),
            facts: HashMap::new(),
            init_plans: HashMap::new(),
            functions: start::query_functions(),
        };
        this.visit(top);
        top.writing_ctes().into_iter().for_each(|cte| this.visit(cte));
        this
    }

    pub fn on(&self, node: Node) -> &Facts {
        &self.facts[&node].1
    }

    /// The node's place in [`Self::nodes`].
    pub fn place(&self, node: Node) -> usize {
        self.facts[&node].0
    }

    /// Apart from the columns in it.
    pub fn on_expr(&self, expr: Expr) -> Facts {
        let (mut facts, mut bound) = (Facts::default(), Vec::new());
        for part in expr.nodes() {
            if let Some(subquery) = self.subquery(part) {
                facts.add(self.on(subquery.plan));
                bound.extend(subquery.own_parameters);
            } else {
                facts.parameters.extend(part.internal_parameter());
                facts.answers.extend(self.asker_of_call(part));
            }
        }
        facts.parameters.retain(|parameter| !bound.contains(parameter));
        facts
    }

    pub fn on_keys(&self, asker: Asker) -> Facts {
        let (nodes, exprs) = match asker {
            Asker::Scan(node) => match node.scan().borrow().batches() {
                batches if batches.is_empty() => (Vec::new(), node.controls()),
                batches => (batches.into_iter().map(|batch| batch.node()).collect(), Vec::new()),
            },
            Asker::Aggregate(node) => (node.children(), Vec::new()),
            Asker::Call { .. } => (Vec::new(), asker.arguments()),
        };
        let mut facts = Facts::default();
        nodes.into_iter().for_each(|node| facts.add(self.on(node)));
        exprs.into_iter().for_each(|expr| facts.add(&self.on_expr(expr)));
        facts
    }

    /// The subquery that the expression is, or whose result it is.
    pub fn subquery(&self, expr: Expr) -> Option<Subquery> {
        match expr.internal_parameter() {
            Some(parameter) => self.init_plans.get(&parameter).cloned(),
            None => self.top.subquery(expr),
        }
    }

    pub fn asker_of_call(&self, expr: Expr) -> Option<usize> {
        self.askers
            .iter()
            .position(|asker| matches!(asker, Asker::Call { call, .. } if call.is(expr)))
    }

    fn visit(&mut self, node: Node) {
        if self.facts.contains_key(&node) {
            return;
        }
        for subquery in node.init_plans() {
            let set = subquery.sets_parameters.iter();
            self.init_plans.extend(set.map(|parameter| (*parameter, subquery.clone())));
        }
        let (kind, mut facts) = (node.kind(), Facts::default());
        for child in node.children() {
            self.visit(child);
            facts.add(self.on(child));
        }
        let (outputs, others) =
            (node.outputs(), [node.generators(), node.controls(), node.filter()].concat());
        let keeps_rows =
            matches!(kind, Kind::Passing | Kind::Append | Kind::Limit) && node.filter().is_empty();
        facts.answers_pick_rows |= !keeps_rows && !facts.answers.is_empty();
        for (exprs, pick_rows) in [(others, true), (outputs, kind == Kind::Regrouping)] {
            for expr in exprs {
                self.visit_expr(node, expr);
                let mut own = self.on_expr(expr);
                own.answers_pick_rows = pick_rows && !own.answers.is_empty();
                own.is_volatile |= expr.is_volatile();
                facts.add(&own);
            }
        }
        if matches!(kind, Kind::Scan | Kind::Aggregate) {
            facts.answers.insert(self.askers.len());
            facts.answers_pick_rows |= kind == Kind::Scan
                || !node.filter().is_empty()
                || node.aggregation().borrow().is_grouped();
            self.askers.push(if kind == Kind::Scan {
                Asker::Scan(node)
            } else {
                Asker::Aggregate(node)
            });
        }
        facts.is_volatile |= node.writes();
        facts.parameters.extend(node.work_table());
        node.sets_parameters().iter().for_each(|parameter| _ = facts.parameters.remove(parameter));
        // These keep what they have read.
        let is_kept = matches!(kind, Kind::Batch | Kind::Cte | Kind::Function);
        if is_kept && facts.parameters.is_empty() {
            facts.is_volatile =
                [node.outputs(), node.filter()].concat().into_iter().any(Expr::is_volatile);
        }
        self.facts.insert(node, (self.nodes.len(), facts));
        self.nodes.push(node);
    }

    fn visit_expr(&mut self, node: Node, expr: Expr) {
        for part in expr.nodes().into_iter().rev() {
            if let Some(subquery) = self.subquery(part) {
                self.visit(subquery.plan);
            } else if let Some(kind) = self.kind_of_call(part)
                && self.asker_of_call(part).is_none()
            {
                self.askers.push(Asker::Call { node, call: part, kind });
            }
        }
    }

    /// What the expression asks, if it is a query to a server.
    fn kind_of_call(&self, expr: Expr) -> Option<QueryKind> {
        let (function, arguments) = expr.call()?;
        let (_, kind) = self.functions.iter().find(|(known, _)| *known == function)?;
        (!arguments.get(functions::server_position(*kind))?.is_null()).then_some(*kind)
    }
}

impl Facts {
    fn add(&mut self, other: &Self) {
        self.answers.extend(&other.answers);
        self.answers_pick_rows |= other.answers_pick_rows;
        self.parameters.extend(&other.parameters);
        self.is_volatile |= other.is_volatile;
    }
}
