//! Finding, among a scan's conditions, those that give the whole key.

use pgpsi_core::codec::{Reader, Writer};
use pgpsi_core::{Error, ErrorKind, Result};

use super::table::RemoteTable;
use crate::index::definition;
use crate::index::keys::comparable;
use crate::pg::planner::{Expr, Planner, Rel, Relids, Shape};
use crate::pg::{self, Class, Type, Value};

/// The most keys that `a = ANY (...) AND b = ANY (...)` may multiply out to.
const MAX_COMBINATIONS: usize = 1 << 22;

/// Where the keys of a scan come from.
pub struct KeySource {
    pub values: Vec<Expr>,
    pub recipe: Recipe,
    /// The conditions that hold of every row with one of these keys.
    pub enforced: Vec<Expr>,
    /// The relations that the values are computed from.
    pub relids: Relids,
}

/// How to make keys from a row of values: for each alternative, a term for each key column.
#[derive(Clone)]
pub struct Recipe(Vec<Vec<Term>>);

#[derive(Clone, Copy)]
pub struct Term {
    pub value: usize,
    pub is_array: bool,
}

/// A condition `key column = value` or `key column = ANY (value)`.
#[derive(Clone, Copy)]
struct Equality {
    condition: Expr,
    place: usize,
    value: Expr,
    is_array: bool,
}

/// A foreign table in the query that is being planned.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub planner: Planner,
    pub rel: Rel,
    pub table: &'a RemoteTable,
}

impl Subject<'_> {
    /// The keys of a scan that is run for each row of `outer`, if its conditions give them.
    pub fn key_source(self, outer: &Relids) -> Option<KeySource> {
        let conditions = self.rel.conditions(self.planner, outer);
        let common = self.equalities(&conditions);
        let mut enforced: Vec<_> = common.iter().flatten().map(|found| found.condition).collect();
        let alternatives = match common.iter().copied().collect::<Option<Vec<_>>>() {
            Some(whole) => vec![whole],
            None => conditions.iter().find_map(|condition| {
                let (alternatives, is_exact) = self.alternatives(*condition, &common)?;
                enforced.extend(is_exact.then_some(*condition));
                Some(alternatives)
            })?,
        };
        let mut values = Vec::new();
        let mut term = |equality: Equality| {
            values.push(equality.value);
            Term { value: values.len() - 1, is_array: equality.is_array }
        };
        let terms = |alternative: Vec<_>| alternative.into_iter().map(&mut term).collect();
        let recipe = Recipe(alternatives.into_iter().map(terms).collect());
        let relids = values.iter().flat_map(|value| self.planner.relids_in(*value)).collect();
        Some(KeySource { values, recipe, enforced, relids })
    }

    /// The place in the key of the column that the expression is, perhaps as a `numeric`.
    pub fn key_place(self, expr: Expr) -> Option<usize> {
        match expr.shape() {
            Shape::Widened(integer) => self.key_place(integer),
            _ => self.table.key_place(self.column(expr)?),
        }
    }

    /// The number of the table's column that the expression is.
    pub fn column(self, expr: Expr) -> Option<i16> {
        match expr.shape() {
            Shape::Column { rel, number } if rel == self.rel.place() => Some(number),
            _ => None,
        }
    }

    /// Whether the expression has one of the table's columns in it.
    pub fn is_in(self, expr: Expr) -> bool {
        self.planner.relids_in(expr).contains(&self.rel.place())
    }

    /// For each key column, the first condition that gives it.
    fn equalities(self, conditions: &[Expr]) -> Vec<Option<Equality>> {
        let mut by_place = vec![None; self.table.keys.len()];
        for equality in conditions.iter().filter_map(|condition| self.equality(*condition)) {
            by_place[equality.place].get_or_insert(equality);
        }
        by_place
    }

    /// The arms of an `OR`, if each completes the key, and whether they do nothing else.
    fn alternatives(
        self,
        condition: Expr,
        common: &[Option<Equality>],
    ) -> Option<(Vec<Vec<Equality>>, bool)> {
        let Shape::Or(arms) = condition.shape() else { return None };
        let missing = common.iter().filter(|given| given.is_none()).count();
        let mut is_exact = true;
        let complete = |arm: Expr| {
            let parts = if let Shape::And(parts) = arm.shape() { parts } else { vec![arm] };
            is_exact &= parts.len() == missing;
            common.iter().zip(self.equalities(&parts)).map(|(given, own)| given.or(own)).collect()
        };
        let alternatives = arms.into_iter().map(complete).collect::<Option<_>>()?;
        Some((alternatives, is_exact))
    }

    fn equality(self, condition: Expr) -> Option<Equality> {
        let Shape::Comparison { operator, left, right, is_any } = condition.shape() else {
            return None;
        };
        let oriented = |key: Expr, value: Expr| {
            let place = self.key_place(key)?;
            let column = self.table.keys[place].ty;
            let compared_as = match key.shape() {
                Shape::Widened(_) => Type::parse("numeric"),
                _ => column,
            };
            let given = if is_any { value.element_type() } else { value.ty() };
            // The digests agree only where this is the `=` that the index itself goes by.
            let is_exact = operator.is_equality_of(compared_as) && gives_key(given, column);
            let is_known = value.is_repeatable() && !self.is_in(value);
            (is_exact && is_known).then_some(Equality { condition, place, value, is_array: is_any })
        };
        oriented(left, right).or_else(|| oriented(right, left).filter(|_| !is_any))
    }
}

/// Whether a value of the given type has the digest of its equal in the key column.
pub fn gives_key(given: Type, column: Type) -> bool {
    definition::key_type(column).is_some_and(|key_type| comparable(given, key_type))
        && (given.class() != Class::Char || column.class() == Class::Char)
}

impl KeySource {
    /// Whether the keys are those of one row of an enclosing query, with no batch to put them in.
    pub fn is_per_row(&self, planner: Planner) -> bool {
        self.relids.is_empty() && self.values.iter().any(|value| planner.is_correlated(*value))
    }

    /// The value for each key column, if a row of values makes just one key.
    pub fn one_key(&self) -> Option<Vec<Expr>> {
        let [terms] = self.recipe.alternatives() else { return None };
        terms.iter().map(|term| (!term.is_array).then(|| self.values[term.value])).collect()
    }

    /// How many keys the planner expects a row of values to make.
    pub fn estimated_keys(&self) -> f64 {
        let length = |term: &Term| match term.is_array {
            true => self.values[term.value].estimated_length(),
            false => 1.0,
        };
        let keys = self.recipe.0.iter().map(|terms| terms.iter().map(length).product::<f64>());
        keys.sum::<f64>().clamp(1.0, MAX_COMBINATIONS as f64)
    }
}

impl Recipe {
    /// Takes one value, or one element of it, for each key column in turn.
    pub fn in_order(are_arrays: impl IntoIterator<Item = bool>) -> Self {
        let term = |(value, is_array)| Term { value, is_array };
        Self(vec![are_arrays.into_iter().enumerate().map(term).collect()])
    }

    pub fn alternatives(&self) -> &[Vec<Term>] {
        &self.0
    }

    /// Calls `each` with the parts of every key that has no NULL, in the order given.
    pub fn for_each_key(
        &self,
        values: &[Option<Value>],
        mut each: impl FnMut(&[Option<Value>]),
    ) -> Result<()> {
        for terms in &self.0 {
            let choices = |term: &Term| match values[term.value] {
                Some(array) if term.is_array => array.elements().into_iter().flatten().collect(),
                scalar => Vec::from_iter(scalar),
            };
            let choices: Vec<Vec<Value>> = terms.iter().map(choices).collect();
            let keys = choices.iter().map(Vec::len).fold(1, usize::saturating_mul);
            if keys > MAX_COMBINATIONS && choices.iter().all(|choice| choice.len() < keys) {
                return Err(Error::new(ErrorKind::Limit, "too many combinations of key values")
                    .with_detail(format!("The limit is {MAX_COMBINATIONS}."))
                    .with_hint("Join with the rows that hold the keys instead."));
            }
            for mut number in 0..keys {
                pg::session::check_for_interrupts();
                let part = |choice: &Vec<Value>| {
                    let value = choice[number % choice.len()];
                    number /= choice.len();
                    Some(value)
                };
                each(&choices.iter().map(part).collect::<Vec<_>>());
            }
        }
        Ok(())
    }

    pub fn encode(&self, writer: &mut Writer) {
        writer.list(&self.0, |writer, terms| {
            writer.list(terms, |writer, term| _ = writer.count(term.value).bool(term.is_array));
        });
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        let term = |reader: &mut Reader| {
            Ok(Term { value: reader.count(usize::MAX)?, is_array: reader.bool()? })
        };
        Ok(Self(reader.list(usize::MAX, |reader| reader.list(usize::MAX, term))?))
    }
}
