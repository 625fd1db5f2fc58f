//! Whose column a name in a report stands for.

use pgpsi_core::grant::Description;
use pgpsi_core::query::{Column, QueryKind, TimeUnit};
use pgpsi_core::{Error, ErrorKind, Result};

/// What says whose column is meant, where both sides have one of a name.
const MINE: &str = "my.";
const THEIRS: &str = "their.";
const ASK_THE_OWNER: &str = "Name one of those, or leave it out. The table's owner can add an \
                             included column to the dimensions with psi.alter_grant.";

/// The caller's own columns.
pub trait OwnNames {
    /// What messages call their table.
    fn title(&self) -> String;

    fn all(&self) -> Vec<String>;

    /// The positions of those that go by this name.
    fn find(&self, name: &str) -> Vec<usize> {
        named(name, &self.all(), String::as_str)
    }
}

impl OwnNames for Vec<String> {
    fn title(&self) -> String {
        "your data".into()
    }

    fn all(&self) -> Vec<String> {
        self.clone()
    }
}

/// One column by which a report is grouped.
#[derive(Clone)]
pub(super) struct By {
    pub heading: String,
    pub side: Side,
    pub unit: Option<TimeUnit>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Side {
    /// With its name as typed, and its position.
    Own(String, usize),
    Owner(Column),
}

pub(super) struct Names<'a> {
    pub description: &'a Description,
    pub own: &'a dyn OwnNames,
}

impl Names<'_> {
    /// Reads `[my.|their.]NAME[:UNIT]`, or failing that a name which only looks like it.
    pub fn by(&self, text: &str) -> Result<By> {
        let text = text.trim();
        let with_unit = text.rsplit_once(':').map(|(name, unit)| (name, unit.parse::<TimeUnit>()));
        if let Some((name, Ok(unit))) = with_unit
            && let Some(side) = self.side(name)?
        {
            let heading = format!("{}_{unit}", side.name());
            return Ok(By { heading, side, unit: Some(unit) });
        }
        if let Some(side) = self.side(text)? {
            return Ok(By { heading: side.name().into(), side, unit: None });
        }
        match with_unit {
            Some((name, Err(no_unit))) if self.side(name)?.is_some() => Err(no_unit),
            Some((name, Ok(_))) => Err(self.neither(name)),
            _ => Err(self.neither(text)),
        }
    }

    /// The one of the caller's columns with this name.
    pub fn own(&self, name: &str) -> Result<usize> {
        self.find_own(name)?.ok_or_else(|| {
            let message = format!("{} has no column \"{name}\"", self.own.title());
            Error::new(ErrorKind::UnknownColumn, message).with_detail(self.own_listed())
        })
    }

    /// The owner's column for a condition or a window.
    pub fn dimension(&self, name: &str) -> Result<&Column> {
        let unprefixed = || self.find_owners(name.strip_prefix(THEIRS)?);
        self.find_owners(name).or_else(unprefixed).ok_or_else(|| {
            let message = format!("index {} has no dimension \"{name}\"", self.index());
            let hint = match self.own.find(name).is_empty() {
                true => ASK_THE_OWNER,
                false => {
                    "That column is yours. To choose among your own rows, leave the others \
                          out before you ask. In a window, the owner's date comes first."
                }
            };
            Error::new(ErrorKind::UnknownColumn, message)
                .with_detail(self.dimensions_listed())
                .with_hint(hint)
        })
    }

    fn side(&self, name: &str) -> Result<Option<Side>> {
        let own = |name: &str| Ok(self.find_own(name)?.map(|at| Side::Own(name.into(), at)));
        let owners = |name: &str| self.find_owners(name).cloned().map(Side::Owner);
        let mine: Option<Result<_>> = name.strip_prefix(MINE).map(own);
        if let Some(side) = mine.transpose()?.flatten() {
            return Ok(Some(side));
        }
        if let Some(side) = name.strip_prefix(THEIRS).and_then(owners) {
            return Ok(Some(side));
        }
        match (own(name)?, owners(name)) {
            (Some(_), Some(theirs)) if self.dimensions().iter().any(|d| d == theirs.name()) => {
                let (title, index) = (self.own.title(), self.index());
                let message = format!(
                    "\"{name}\" is both a column of {title} and a dimension of index {index}"
                );
                Err(Error::new(ErrorKind::InvalidArgument, message).with_hint(format!(
                    "Write {MINE}{name} for yours, or {THEIRS}{name} for the owner's."
                )))
            }
            (own, owners) => Ok(own.or(owners)),
        }
    }

    fn find_own(&self, name: &str) -> Result<Option<usize>> {
        match self.own.find(name)[..] {
            [] => Ok(None),
            [position] => Ok(Some(position)),
            _ => {
                let message = format!("{} has more than one column \"{name}\"", self.own.title());
                Err(Error::new(ErrorKind::InvalidArgument, message)
                    .with_hint("Rename one of them."))
            }
        }
    }

    /// A dimension, or a column that the role may join and so can group for itself.
    fn find_owners(&self, name: &str) -> Option<&Column> {
        let Description { index, rights, .. } = self.description;
        let may_join = rights.queries.contains(&QueryKind::Join);
        let usable = Vec::from_iter(index.value_columns.iter().filter(|column| {
            rights.dimensions.contains(&column.name)
                || may_join && rights.columns.contains(&column.name)
        }));
        match named(name, &usable, |column| &column.name)[..] {
            [position] => Some(usable[position]),
            _ => None,
        }
    }

    fn neither(&self, name: &str) -> Error {
        let (title, index) = (self.own.title(), self.index());
        let message =
            format!("\"{name}\" is neither a column of {title} nor a dimension of index {index}");
        let hint = match name.contains('(') {
            true => "To group by a date's week, month or the like, write NAME:month.",
            false => ASK_THE_OWNER,
        };
        Error::new(ErrorKind::UnknownColumn, message)
            .with_detail(format!("{} {}", self.own_listed(), self.dimensions_listed()))
            .with_hint(hint)
    }

    fn own_listed(&self) -> String {
        match &self.own.all()[..] {
            [] => "You gave no columns by name.".into(),
            names => format!("Your columns are {}.", quoted(names)),
        }
    }

    fn dimensions_listed(&self) -> String {
        match self.dimensions() {
            [] => "The grant has no dimensions.".into(),
            names => format!("The dimensions are {}.", quoted(names)),
        }
    }

    fn dimensions(&self) -> &[String] {
        &self.description.rights.dimensions
    }

    fn index(&self) -> &str {
        &self.description.index.name
    }
}

impl Side {
    fn name(&self) -> &str {
        match self {
            Self::Own(name, _) | Self::Owner(Column { name, .. }) => name,
        }
    }
}

/// The positions of those with exactly this name, or else with it apart from case and outer spaces.
fn named<T>(name: &str, all: &[T], name_of: impl Fn(&T) -> &str) -> Vec<usize> {
    let such = |is_same: &dyn Fn(&str) -> bool| {
        Vec::from_iter((0..all.len()).filter(|at| is_same(name_of(&all[*at]))))
    };
    let (exact, folded) = (such(&|other| other == name), name.trim().to_lowercase());
    if exact.is_empty() { such(&|other| other.trim().to_lowercase() == folded) } else { exact }
}

fn quoted(names: &[String]) -> String {
    Vec::from_iter(names.iter().map(|name| format!("{name:?}"))).join(", ")
}
