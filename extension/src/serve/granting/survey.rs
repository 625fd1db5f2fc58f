//! What an index's data says to a grant: its bounds, its labels, and the noise that they mean.

use pgpsi_core::grant::{Description, Privacy, Rights, public_labels, suggest_bounds};
use pgpsi_core::query::{IndexInfo, Measure, QueryKind};
use pgpsi_core::{Condition, Decimal, Error, ErrorKind, Result};

use crate::host::Work;
use crate::pg::{call, catalog, encoding};
use crate::serve::access::{Ready, Target};
use crate::serve::grants::bounds;

/// The index that is being granted, as its owner sees it.
pub struct Surveyed {
    ready: Ready,
    pub info: IndexInfo,
    pub keys: u64,
}

impl Surveyed {
    pub fn lock(index: &Target) -> Result<Self> {
        let ready = index.lock()?;
        let all = Rights::all(ready.open.included_names());
        let info = index.describe(&ready, all, &ready.snapshot)?.index;
        Ok(Self { keys: ready.count_keys()?, ready, info })
    }

    /// Fails if `sum` is granted, and a granted column has no bounds or nothing has any.
    pub fn require_bounds(&self, rights: &Rights, privacy: &Privacy) -> Result<()> {
        if !rights.queries.contains(&QueryKind::Sum) {
            return Ok(());
        }
        let unbounded = |names: Vec<String>| -> Vec<Measure> {
            let sums = names.into_iter().map(Measure::Sum);
            sums.filter(|sum| self.info.can_sum(sum) && privacy.bounds_of(sum).is_none()).collect()
        };
        let mut missing = unbounded(rights.columns.clone());
        let message = match missing.first().and_then(Measure::name) {
            Some(name) => format!("column \"{name}\" needs bounds to be summed under epsilon"),
            None if privacy.bounds.is_empty() => {
                missing = unbounded(self.ready.open.included_names());
                "a grant of sum needs bounds under epsilon".into()
            }
            None => return Ok(()),
        };
        missing.extend(privacy.bounds.is_empty().then_some(Measure::Rows));
        let Ready { open, index, snapshot } = &self.ready;
        let mut storage = open.storage(snapshot);
        let suggested = suggest_bounds(&missing, &self.info, index, &mut storage, &Work::Query)?;
        let all = bounds::text(&[privacy.bounds.clone(), suggested].concat());
        Err(Error::new(ErrorKind::InvalidArgument, message)
            .with_detail(
                "Each key's total is clamped to its column's bounds, and its number of rows to \
                 those of \"*\". The noise grows with them, and the partner sees them.",
            )
            .with_hint(format!(
                "These suit about 99 in 100 of the keys. If they may be public, add bounds => {}.",
                catalog::literal(&all)
            )))
    }

    /// Gives a grant with `epsilon` the labels that its dimensions have now.
    pub fn take_labels(&self, rights: &mut Rights) -> Result<()> {
        rights.require_fitting_dimensions(&self.info)?;
        let Ready { open, index, snapshot } = &self.ready;
        if let Some(privacy) = &mut rights.privacy {
            let mut storage = open.storage(snapshot);
            privacy.labels =
                public_labels(&rights.dimensions, &self.info, index, &mut storage, &Work::Query)?;
        }
        Ok(())
    }

    /// Tells the owner what the grant means, in the columns' own units.
    pub fn advise(self, rights: &Rights, privacy: &Privacy) {
        let Privacy { epsilon, epsilon_per_month, capacity, .. } = privacy;
        let margins = Description::new(self.info, rights.clone()).margins();
        let margins = margins.iter().map(|(measure, margin)| {
            let name = if *measure == Measure::Keys { "counts".into() } else { measure.label() };
            format!("{name} {} {}", encoding::plus_minus(), readable(*margin))
        });
        let message =
            format!("answers will have noise: {}", margins.collect::<Vec<_>>().join(", "));
        let queries = epsilon_per_month.millionths() / epsilon.millionths();
        call::notice(&Condition::Notice.error(message).with_detail(format!(
            "95 in 100 are within these margins, if a query spends epsilon {epsilon} on one \
             figure. Two figures in one query have twice as much each. epsilon_per_month pays \
             for {queries} of these queries, and the capacity is {capacity} keys."
        )));
        if self.keys > *capacity {
            call::warn(
                &Condition::Warning
                    .error("the index has more keys than the grant's capacity")
                    .with_detail(format!("It has {}, so queries are refused.", self.keys))
                    .with_hint("Raise capacity with psi.alter_grant."),
            );
        }
    }
}

/// Tells the owner that values of its rows have become public.
pub fn advise_of_labels(rights: &Rights) {
    let all = rights.privacy.iter().flat_map(|privacy| &privacy.labels);
    let counts: Vec<_> = all.map(|of| format!("{} of {}", of.labels.len(), of.column)).collect();
    if counts.is_empty() {
        return;
    }
    call::notice(
        &Condition::Notice
            .error(format!("the partner will see labels: {}", counts.join(", ")))
            .with_detail(
                "They are all those of an enum or boolean, and otherwise the values that at least \
                 50 keys have now. Rows with any other value are grouped under NULL.",
            )
            .with_hint("psi.grants lists them."),
    );
}

/// From 100 on, it is rounded up to a whole number, with commas between thousands.
fn readable(margin: Decimal) -> String {
    let text = margin.to_string();
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let Some(whole) = whole.parse::<u128>().ok().filter(|whole| *whole >= 100) else { return text };
    let digits = (whole + u128::from(fraction.bytes().any(|digit| digit != b'0'))).to_string();
    let thousands = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    thousands.collect::<Vec<_>>().join(",")
}
