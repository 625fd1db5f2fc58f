//! Asking one index about digests.

use std::num::NonZeroU32;

use pgpsi_core::grant::Description;
use pgpsi_core::key::{Digest, GivenKeys, KeyList, SortedKeys};
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::{Column, Epsilon, IndexInfo, Joined, QueryKind, Wanted};
use pgpsi_core::run::{self, Choice, FetchTags, Plan, Question, Received, Watch};
use pgpsi_core::{Decimal, Error, ErrorKind, Result};

use crate::driver::Driver;
use crate::printed::PrintedRows;
use crate::report::{OwnNames, ReportDraft, ReportRequest, ReportTable};

/// An index that has been looked up, and the connection to ask it over.
pub struct IndexHandle<'d> {
    driver: &'d mut Driver,
    description: Description,
    /// Whether a query has found that the index's definition changed.
    is_stale: bool,
    protocol: Option<Protocol>,
    jobs: u32,
}

impl<'d> IndexHandle<'d> {
    pub(crate) fn new(driver: &'d mut Driver, description: Description) -> Self {
        Self { driver, description, is_stale: false, protocol: None, jobs: 1 }
    }

    /// Uses this protocol; with `None`, as at first, the cheapest that the grant allows.
    #[must_use]
    pub fn with_protocol(self, protocol: Option<Protocol>) -> Self {
        Self { protocol, ..self }
    }

    /// Runs each query but a sample or a watch in up to so many parts at once, by `vole`.
    #[must_use]
    pub fn with_jobs(self, jobs: NonZeroU32) -> Self {
        Self { jobs: jobs.get(), ..self }
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    pub fn name(&self) -> &str {
        &self.description.index.name
    }

    pub fn key_columns(&self) -> &[Column] {
        &self.description.index.key_columns
    }

    /// The columns that the role may join or sum.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        let Description { index, rights, .. } = &self.description;
        index.value_columns.iter().filter(|column| rights.columns.contains(&column.name))
    }

    /// The columns that the role may group and filter by.
    pub fn dimensions(&self) -> impl Iterator<Item = &Column> {
        let Description { index, rights, .. } = &self.description;
        index.value_columns.iter().filter(|column| rights.dimensions.contains(&column.name))
    }

    /// Under `epsilon`, the labels that each dimension other than a date has in a report.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &[String])> {
        let all = self.description.rights.privacy.iter().flat_map(|privacy| &privacy.labels);
        all.map(|public| (public.column.as_str(), &public.labels[..]))
    }

    pub fn sample_size(&self) -> Option<u64> {
        self.description.rights.sample_size
    }

    pub fn queries(&self) -> &[QueryKind] {
        &self.description.rights.queries
    }

    pub fn keys_left(&self) -> Option<u64> {
        self.description.budget.keys_left
    }

    /// The most that a query may spend; `None` if answers are exact.
    pub fn epsilon(&self) -> Option<f64> {
        self.description.rights.privacy.as_ref().map(|privacy| privacy.epsilon.to_f64())
    }

    pub fn epsilon_left(&self) -> Option<f64> {
        self.description.budget.epsilon_left.map(Epsilon::f64_of)
    }

    /// Under `epsilon`, what one key's total of each column, or of `"*"`, is clamped to.
    pub fn bounds(&self) -> impl Iterator<Item = (&str, Decimal, Decimal)> {
        let all = self.description.rights.privacy.iter().flat_map(|privacy| &privacy.bounds);
        all.map(|bounds| (bounds.name(), bounds.low, bounds.high))
    }

    pub fn choices(&self, kind: QueryKind, keys: u64, columns: &[&str]) -> Result<Vec<Choice>> {
        let wanted = Wanted::of_kind(kind, columns)?;
        run::choices(&self.description, &wanted, keys, Some(&self.driver.cache))
    }

    /// Fails now, with nothing sent or charged, if such a query of so many keys could not be asked.
    /// Otherwise it gives the keys that a budget would be charged.
    pub fn check(&self, wanted: &Wanted, keys: u64) -> Result<u64> {
        self.description.index.require_current_rules()?;
        run::charge(&self.description, wanted, keys, self.protocol, Some(&self.driver.cache))
    }

    /// Looks the index up again if the latest query found it changed. Digests come after this.
    pub fn refresh_if_stale(&mut self) -> Result<()> {
        if self.is_stale {
            self.description = self.driver.describe(&self.description.index.name)?;
            self.is_stale = false;
        }
        Ok(())
    }

    /// An empty list, which may use this connection's temporary files and can be cancelled with it.
    pub fn key_list(&self) -> KeyList<'_> {
        KeyList::new(&self.driver.host)
    }

    /// Asks about keys that were made by [`Self::description`].
    pub fn ask<Q: Question>(&mut self, question: Q, keys: impl GivenKeys) -> Result<Q::Answer> {
        let answer = self.exchange(question, keys, |_| {}).and_then(Received::open);
        self.noted(answer)
    }

    /// Finds a report's names. It fails now, before any key is read, if the grant does not allow it.
    pub fn draft(&self, request: &ReportRequest, own: &dyn OwnNames) -> Result<ReportDraft> {
        ReportDraft::new(request, &self.description, self.protocol, own)
    }

    /// Asks a report whose draft has the values for these keys. `planned` is as for [`Self::exchange`].
    pub fn report(
        &mut self,
        draft: ReportDraft,
        keys: SortedKeys,
        planned: impl FnOnce(u64),
    ) -> Result<ReportTable> {
        let (report, layout) = draft.finish();
        let question = report.prepare(&self.description, &keys, self.protocol)?;
        drop(report);
        let answer = self.exchange(question, keys, planned).and_then(Received::open);
        self.noted(answer).map(|answer| layout.table(answer))
    }

    /// [`Self::ask`] for a caller who has more to ask before it looks at an answer.
    ///
    /// `planned` is told the traffic to expect, before anything is sent.
    pub fn exchange<Q: Question>(
        &mut self,
        question: Q,
        keys: impl GivenKeys,
        planned: impl FnOnce(u64),
    ) -> Result<Received<Q::Answer>> {
        let jobs = if matches!(question.wanted(), Wanted::Sample(_)) { 1 } else { self.jobs };
        if let Some(other) = self.protocol.filter(|named| jobs > 1 && *named != Protocol::Vole) {
            let message = format!("protocol {other} cannot run in several jobs");
            return Err(Error::new(ErrorKind::InvalidArgument, message)
                .with_hint("Name vole or no protocol, or use one job."));
        }
        let Self { driver, description, .. } = self;
        description.index.require_current_rules()?;
        let plan = Plan::new(description, &question, keys, self.protocol, Some(&driver.cache))?;
        // Its weights can be large, and the long part is still to come.
        drop(question);
        let plan = plan.in_parts(jobs);
        planned(plan.estimated_bytes());
        driver.last_protocol = Some(plan.request().protocol);
        driver.last_parts = plan.request().task.part.count;
        driver.channel.exchange(description, plan, &driver.host)
    }

    /// Whether the watch was kept for this index, though perhaps before a rebuild.
    pub fn is_watched_by(&self, watch: &Watch) -> bool {
        watch.is_of(&self.description.index, &self.driver.channel.origin())
    }

    /// An intersection that pays only for the keys whose tags `earlier` lacks.
    ///
    /// What it returns makes the next watch, and is to be called as late as [`Received::open`].
    pub fn watch<'w>(
        &mut self,
        earlier: &'w Watch,
        digests: &'w [Option<Digest>],
        planned: impl FnOnce(u64),
    ) -> Result<Box<dyn FnOnce() -> Result<Watch> + 'w>> {
        (self.protocol, self.jobs) = (Some(Watch::PROTOCOL), 1);
        let untagged = earlier.untagged(digests, self.description.index.sizes.build);
        let fresh = self.exchange(FetchTags, untagged, planned)?;
        let (name, origin) = (self.name().to_owned(), self.driver.channel.origin());
        Ok(Box::new(move || earlier.next(&name, &origin, digests, fresh.open()?)))
    }

    /// The answer to a join of these columns, with its values as text.
    pub fn printed(&self, joined: Joined, columns: &[impl AsRef<str>]) -> Result<PrintedRows> {
        PrintedRows::new(joined, columns.iter().map(|name| self.is_binary(name.as_ref())).collect())
    }

    /// A query is never retried here: a server that can provoke a retry can learn from it.
    fn noted<T>(&mut self, answer: Result<T>) -> Result<T> {
        self.is_stale = answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Changed);
        answer
    }

    fn is_binary(&self, name: &str) -> bool {
        let IndexInfo { value_columns, layout, .. } = &self.description.index;
        let mut columns = value_columns.iter().zip(&layout.values);
        columns.any(|(column, value)| column.name == name && value.binary)
    }
}
