//! Whether a private answer has a say in how often the executor gets to a part of the plan.

use std::collections::HashMap;

use super::influence::Influence;
use super::{Asker, WrapperNode};
use crate::pg::executor::expr::SubqueryResult;
use crate::pg::executor::node::{Kind, Node};
use crate::pg::planner::Expr;

/// How much of a node's running is the same whatever the answers are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Nothing,
    /// How often it is started, and with which parameters.
    Starts,
    /// That, and where its reader stops.
    Whole,
}

pub struct Reaches<'a> {
    influence: &'a Influence,
    /// The least over all ways to each node.
    nodes: HashMap<Node, Reach>,
    /// The calls that an answer may cause or skip, by their places among the askers.
    unsteady_calls: Vec<usize>,
}

impl<'a> Reaches<'a> {
    pub fn of(top: Node, influence: &'a Influence) -> Self {
        let mut this = Self { influence, nodes: HashMap::new(), unsteady_calls: Vec::new() };
        for node in [top].into_iter().chain(top.writing_ctes()) {
            this.visit(node, Reach::Whole);
        }
        this
    }

    /// Whether the executor gets to the asker equally often whatever the answers are.
    pub fn is_steady(&self, asker: usize) -> bool {
        let is_started = |node| self.nodes.get(&node) > Some(&Reach::Nothing);
        match self.influence.askers[asker] {
            Asker::Call { .. } => !self.unsteady_calls.contains(&asker),
            Asker::Aggregate(node) => is_started(node),
            // It asks once for each filling of its batch, unless another answer keeps it from that.
            Asker::Scan(node) => match node.scan().borrow().batches()[..] {
                [batch] => {
                    let is_join = |join: &&Node| join.children().first() == Some(&batch.node());
                    let join = self.influence.nodes.iter().find(is_join);
                    is_started(node)
                        || join.is_some_and(|join| {
                            is_started(batch.node())
                                && self.only_answer_inside(*join) == Some(asker)
                        })
                }
                _ => is_started(node),
            },
        }
    }

    fn only_answer_inside(&self, join: Node) -> Option<usize> {
        let answers = &self.influence.on(*join.children().get(1)?).answers;
        answers.first().copied().filter(|_| answers.len() == 1)
    }

    fn visit(&mut self, node: Node, reach: Reach) {
        if self.is_local(node) || self.nodes.get(&node).is_some_and(|known| *known <= reach) {
            return;
        }
        self.nodes.insert(node, reach);
        let (children, controls) = (node.children(), node.controls());
        let is_gated = controls.iter().any(|control| self.answers_in(*control) > 0);
        for (position, child) in children.iter().enumerate() {
            let own = self.of_child(node, reach, position, &children);
            self.visit(*child, if is_gated { Reach::Nothing } else { own });
        }

        let rows_are_local = children.iter().all(|child| self.is_local(*child))
            && !matches!(node.kind(), Kind::Scan | Kind::Aggregate)
            && !is_gated;
        let is_one_row = children.is_empty() && node.kind() == Kind::Passing;
        let (generators, filter) = (node.generators(), node.filter());
        let is_read = reach == Reach::Whole || reach == Reach::Starts && is_one_row;
        let mut is_steady = rows_are_local && is_read;
        for generator in &generators {
            let is_run = is_steady || node.kind() == Kind::Function && reach > Reach::Nothing;
            self.visit_expr(*generator, is_run);
        }
        is_steady &= generators.iter().all(|generator| self.answers_in(*generator) == 0);
        for condition in filter {
            self.visit_expr(condition, is_steady);
            is_steady &= self.answers_in(condition) == 0;
        }
        node.outputs().into_iter().for_each(|output| self.visit_expr(output, is_steady));
        controls.into_iter().for_each(|control| self.visit_expr(control, false));
    }

    fn of_child(&self, node: Node, reach: Reach, position: usize, children: &[Node]) -> Reach {
        let others_are_local = || {
            children.iter().enumerate().all(|(at, child)| at == position || self.is_local(*child))
        };
        match (node.kind(), position) {
            _ if reach == Reach::Nothing => reach,
            (Kind::Batch | Kind::Aggregate | Kind::Blocking | Kind::Hash, _) => Reach::Whole,
            (Kind::Passing | Kind::Regrouping | Kind::Cte | Kind::Gather, _) => reach,
            (Kind::NestedLoop | Kind::Append | Kind::Recursion, 0) => reach,
            (Kind::Limit, _) if !self.influence.on(node).answers_pick_rows => reach,
            (Kind::Append, _) if reach == Reach::Whole => reach,
            (Kind::NestedLoop, _) if reach == Reach::Whole && others_are_local() => {
                if node.stops_at_match() { Reach::Starts } else { reach }
            }
            (Kind::NestedLoop | Kind::Append | Kind::Recursion, _) => Reach::Nothing,
            (Kind::HashJoin, 0) if others_are_local() => reach,
            _ if others_are_local() => Reach::Starts,
            _ => Reach::Nothing,
        }
    }

    /// `is_steady` says whether the expression as a whole is evaluated equally often.
    fn visit_expr(&mut self, expr: Expr, is_steady: bool) {
        let is_steady = is_steady && (self.answers_in(expr) <= 1 || !expr.has_branches());
        for part in expr.nodes() {
            if let Some(subquery) = self.influence.subquery(part) {
                // An answer among its arguments would become a parameter inside it.
                let has_local_arguments =
                    part.nodes().into_iter().skip(1).all(|inner| self.answers_in(inner) == 0);
                let reach = match subquery.result {
                    _ if !is_steady || !has_local_arguments => Reach::Nothing,
                    SubqueryResult::Test => Reach::Starts,
                    _ => Reach::Whole,
                };
                self.visit(subquery.plan, reach);
            } else if !is_steady {
                self.unsteady_calls.extend(self.influence.asker_of_call(part));
            }
        }
    }

    fn is_local(&self, node: Node) -> bool {
        self.influence.on(node).answers.is_empty()
    }

    fn answers_in(&self, expr: Expr) -> usize {
        self.influence.on_expr(expr).answers.len()
    }
}
