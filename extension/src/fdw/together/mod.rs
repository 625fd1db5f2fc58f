//! Several private queries in one statement, none of which shows anything of another's answer.
//!
//! An owner sees whether it is asked, and about how many keys. Left to itself, the executor would
//! skip a query when another finds nothing, and take one's keys from the rows that another has
//! matched. So before the plan gives its first row:
//!
//! - Every query is made, in an order that the plan alone decides.
//! - One whose keys come from an answer is about the local rows that those keys stem from. A count,
//!   a sum or a function is about its own keys, padded to as many.
//! - One that must wait for the rows of an enclosing query is left to run then, if no answer has
//!   a say in how often that is.
//!
//! Anything else is refused, and no owner is asked.

mod candidates;
mod influence;
mod reach;

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashSet;

use pgpsi_core::key::Digest;
use pgpsi_core::query::QueryKind;
use pgpsi_core::{Error, ErrorKind, Result};

use super::functions;
use super::lookup::{Padding, RemoteIndex, error_is_private};
use super::report::Aggregation;
use super::scan::{Repeats, Scan};
use crate::pg::Value;
use crate::pg::executor::node::Node;
use crate::pg::executor::start;
use crate::pg::planner::Expr;
use crate::pg::text_form::Printer;
use candidates::{Candidates, Given};
use influence::{Facts, Influence};
use reach::Reaches;

/// Gives a node of the wrapper's, which must be of that kind, its state.
trait WrapperNode {
    fn scan(&self) -> &RefCell<Scan>;
    fn aggregation(&self) -> &RefCell<Aggregation>;
}

impl WrapperNode for Node {
    fn scan(&self) -> &RefCell<Scan> {
        self.running_scan().downcast_ref().expect("the wrapper began it")
    }

    fn aggregation(&self) -> &RefCell<Aggregation> {
        let running: &dyn Any = self.running_aggregate();
        running.downcast_ref().expect("the wrapper began it")
    }
}

/// A place in the plan that makes private queries.
#[derive(Clone, Copy)]
enum Asker {
    Scan(Node),
    Aggregate(Node),
    Call { node: Node, call: Expr, kind: QueryKind },
}

/// A query to make before the plan runs.
struct Early {
    asker: Asker,
    /// Where all keys that it may need are. A scan always has them.
    candidates: Option<Candidates>,
}

/// What the local rows say of a query's keys.
#[derive(Default)]
struct Known {
    /// A scan asks about all of these.
    digests: Vec<Option<Digest>>,
    /// Any other query is padded to so many, if its keys come from an answer.
    most_keys: Option<usize>,
}

pub fn ask_first(top: Node) -> Result<()> {
    let influence = Influence::of(top);
    for asker in &influence.askers {
        if matches!(asker, Asker::Scan(node) if node.scan().borrow().lacks_a_batch()) {
            return Err(parallel_arm(*asker));
        }
    }
    let reaches = Reaches::of(top, &influence);
    let mut all = Vec::new();
    for (number, asker) in influence.askers.iter().copied().enumerate() {
        let keys = influence.on_keys(asker);
        let is_steady = keys.answers.is_empty() && reaches.is_steady(number);
        if !asker.must_wait(&keys) {
            // A node keeps its answer, but a function asks each time that it is called.
            let asks_once = !matches!(asker, Asker::Call { .. });
            if influence.askers.len() > 1 || !(asks_once || is_steady) {
                all.push(Early::new(asker, &keys, &influence)?);
            }
        } else if matches!(asker, Asker::Scan(node) if node.scan().borrow().plan().repeats == Repeats::Listed)
        {
            return Err(correlated_arm(asker));
        } else if !is_steady {
            return Err(dependent(asker, !keys.answers.is_empty()));
        }
    }
    // No key is spent if a grant would refuse one of them.
    all.iter().try_for_each(|early| early.asker.require())?;
    // Asking runs parts of the plan, which could then no longer be read from their start.
    let known = all.iter().map(Early::read_candidates).collect::<Result<Vec<_>>>()?;
    let mut failure = None;
    for (early, known) in all.iter().zip(known) {
        let has_keys_of_answers = !influence.on_keys(early.asker).answers.is_empty();
        match early.ask(known, failure.is_some()) {
            // These may come from what an answer holds, which the next owner must not notice.
            Err(error) if has_keys_of_answers || error_is_private(&error) => {
                failure = failure.or(Some(error))
            }
            other => other?,
        }
    }
    failure.map_or(Ok(()), Err)
}

impl Asker {
    /// Whether its keys are known only as the plan runs.
    fn must_wait(self, keys: &Facts) -> bool {
        let is_for_each_row = |argument: &Expr| {
            let is_of_row = argument.nodes().iter().any(|node| node.column().is_some());
            is_of_row || !argument.is_of_one_row()
        };
        !keys.parameters.is_empty() || self.arguments().iter().any(is_for_each_row)
    }

    fn arguments(self) -> Vec<Expr> {
        match self {
            Self::Call { call, .. } => call.call().expect("a call").1,
            _ => Vec::new(),
        }
    }

    fn require(self) -> Result<()> {
        match self {
            Self::Scan(node) => node.scan().borrow_mut().require(),
            Self::Aggregate(node) => {
                node.aggregation().borrow_mut().require(node.aggregate_input())
            }
            Self::Call { .. } => Ok(()),
        }
    }

    fn name(self) -> String {
        match self {
            Self::Scan(node) => format!("foreign table \"{}\"", node.scan().borrow().table().name),
            Self::Aggregate(node) => {
                format!("foreign table \"{}\"", node.aggregation().borrow().table().name)
            }
            Self::Call { kind, .. } => format!("the server of psi.{kind}"),
        }
    }
}

impl Early {
    fn new(asker: Asker, keys: &Facts, influence: &Influence) -> Result<Self> {
        let given = match asker {
            Asker::Scan(node) => Some(candidates::keys_of_scan(node, influence)),
            _ if keys.answers.is_empty() => return Ok(Self { asker, candidates: None }),
            Asker::Aggregate(node) if !node.aggregation().borrow().shows_only_keys() => {
                return Err(dependent_groups(asker));
            }
            Asker::Aggregate(node) => Some(candidates::keys_of_aggregate(node, influence)),
            Asker::Call { kind, .. } => {
                let mut others = asker.arguments();
                let expr = others.remove(functions::KEYS);
                // Weights pair with the keys, and their width shows.
                let is_weighted =
                    kind == QueryKind::Sum && !others[functions::WEIGHTS - 1].is_null();
                let is_local = |other: &Expr| influence.on_expr(*other).answers.is_empty();
                (!is_weighted && others.iter().all(is_local))
                    .then(|| vec![vec![Given { expr, is_array: true }]])
            }
        };
        let candidates = given.and_then(|given| Candidates::trace(given, influence));
        Ok(Self { asker, candidates: Some(candidates.ok_or_else(|| dependent(asker, true))?) })
    }

    fn read_candidates(&self) -> Result<Known> {
        let Some(candidates) = &self.candidates else { return Ok(Known::default()) };
        let most_keys = match self.asker {
            Asker::Scan(node) => {
                let index = node.scan().borrow_mut().index()?;
                return Ok(Known { digests: digests(candidates, &index)?, most_keys: None });
            }
            Asker::Aggregate(node) => {
                let index = node.aggregation().borrow_mut().index()?;
                digests(candidates, &index)?.len()
            }
            Asker::Call { .. } => count_values(candidates)?,
        };
        Ok(Known { digests: Vec::new(), most_keys: Some(most_keys) })
    }

    /// Once a query has failed, the statement will too, and keys that come from answers are not
    /// computed.
    fn ask(&self, known: Known, has_failed: bool) -> Result<()> {
        let asker = self.asker;
        let padding = known.most_keys.map(|keys| Padding { keys, is_alone: has_failed });
        match asker {
            Asker::Scan(node) => node.scan().borrow_mut().ask_once(known.digests),
            Asker::Aggregate(node) => {
                node.aggregation().borrow_mut().prepare(node.aggregate_input(), padding).map(drop)
            }
            Asker::Call { node, call, kind } => {
                let mut arguments = asker.arguments();
                if padding.is_some_and(|padding| padding.is_alone) {
                    arguments[functions::KEYS] = arguments[functions::KEYS].as_null();
                }
                let ask = |call: &_| functions::ask_early(call, kind, padding);
                start::answer_early(
                    node,
                    call,
                    call.with_arguments(&node.evaluate(&arguments), ask)?,
                );
                Ok(())
            }
        }
    }
}

fn digests(candidates: &Candidates, index: &RemoteIndex) -> Result<Vec<Option<Digest>>> {
    let mut keys = index.gather();
    candidates.for_each_key(|parts| keys.add(parts))?;
    if keys.is_lone_value() { Ok(keys.unchecked()) } else { keys.checked() }
}

/// No fewer than the keys that a function makes of them.
fn count_values(candidates: &Candidates) -> Result<usize> {
    let mut values = HashSet::new();
    candidates.for_each_key(|parts| {
        let print = |value: &Value| Printer::new(value.ty()).print(value).into_owned();
        values.extend(parts.iter().flatten().map(print));
    })?;
    Ok(values.len())
}

fn dependent(asker: Asker, gives_keys: bool) -> Error {
    let message =
        format!("cannot ask {} without showing something of a private answer", asker.name());
    Error::new(ErrorKind::Unsupported, message)
        .with_detail(match gives_keys {
            true => "The number of its keys would depend on another answer in this statement.",
            false => {
                "Whether or how often it is asked would depend on an answer in this statement."
            }
        })
        .with_hint(
            "Join each foreign table to the local rows, by keys that those hold. If its owner may \
             learn this much, store the first answer in a temporary table, and ask in a second \
             statement.",
        )
}

fn dependent_groups(asker: Asker) -> Error {
    dependent(asker, true)
        .with_detail(
            "The number of its local groups, or how often one key is among its local rows, would \
             depend on another answer in this statement.",
        )
        .with_hint(
            "If its owner may learn this much, store the first answer in a temporary table, and \
             ask in a second statement.",
        )
}

fn parallel_arm(asker: Asker) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cannot scan {} without its keys", asker.name()))
        .with_detail("The other side of its INTERSECT or EXCEPT is a UNION that runs in parallel.")
        .with_hint("Put the UNION in a subquery.")
}

fn correlated_arm(asker: Asker) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cannot ask {} once for each row", asker.name()))
        .with_detail("The other side of its INTERSECT or EXCEPT depends on an enclosing query.")
        .with_hint("Write IN or NOT EXISTS in place of the set operation.")
}
