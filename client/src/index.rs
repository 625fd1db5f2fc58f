//! The queries of one index.

use std::fmt;
use std::num::NonZeroU32;

use pgpsi_core::key::{GivenKeys, SortedKeys, Survey};
use pgpsi_core::query::{Aggregate, Epsilon, Intersect, Join, Sample, noise_notice};
use pgpsi_core::run::Question;
use pgpsi_driver::IndexHandle;

use crate::{
    Choice, Column, Decimal, Error, Figure, Key, Protocol, QueryKind, Report, Result, Row, Table,
};

/// An index that the connected role may ask.
///
/// Every query sees the table as it is then, but the handle remembers the
/// index's definition and the grant. If the definition changes, one query
/// fails with [`Changed`](crate::ErrorKind::Changed) and the next uses the new one.
///
/// A key that the index's rule cannot read matches nothing. If most of a query's keys are such,
/// it fails with [`InvalidKey`](crate::ErrorKind::InvalidKey) and costs nothing; a few give [`Self::warnings`].
///
/// ```
/// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
/// let mut members = client.index("members")?;
/// let error = members.sum(&["ann@example.org"], &["salary"]).unwrap_err();
/// assert_eq!((error.kind(), error.sqlstate()), (pgpsi::ErrorKind::UnknownColumn, "42703"));
/// # Ok::<(), pgpsi::Error>(())
/// ```
pub struct Index<'c> {
    handle: IndexHandle<'c>,
    has_country_codes: bool,
    epsilon: Option<f64>,
    warnings: Vec<Error>,
    figures: Vec<Figure>,
}

impl<'c> Index<'c> {
    pub(crate) fn new(handle: IndexHandle<'c>) -> Self {
        let (warnings, figures) = (Vec::new(), Vec::new());
        Self { handle, has_country_codes: false, epsilon: None, warnings, figures }
    }

    /// Uses this protocol; with `None`, as at first, the cheapest that the grant allows.
    #[must_use]
    pub fn with_protocol(self, protocol: Option<Protocol>) -> Self {
        Self { handle: self.handle.with_protocol(protocol), ..self }
    }

    /// Runs each query in up to so many parts at once, on further connections that are spread
    /// over all hosts of the connection string. One of those must be the primary.
    ///
    /// Parts run by [`Protocol::Vole`], so naming another protocol too makes queries fail. A sample,
    /// a query that is too small to split, and one whose grant lacks `vole` run as with one job.
    ///
    /// ```
    /// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
    /// let mut members = client.index("members")?.with_jobs(4.try_into().unwrap());
    /// assert_eq!(members.count(&["ann@example.org"])?, 1);
    /// assert_eq!(client.last_parts(), 1);
    /// # Ok::<(), pgpsi::Error>(())
    /// ```
    #[must_use]
    pub fn with_jobs(self, jobs: NonZeroU32) -> Self {
        Self { handle: self.handle.with_jobs(jobs), ..self }
    }

    /// Says whether telephone numbers begin with their country code even without a plus.
    #[must_use]
    pub fn with_country_codes(self, has_country_codes: bool) -> Self {
        Self { has_country_codes, ..self }
    }

    /// Spends so much on each query under a grant with `epsilon`; with `None`, as at first, all
    /// that the grant allows a query. Less gives more noise. An exact grant ignores it.
    #[must_use]
    pub fn with_epsilon(self, epsilon: Option<f64>) -> Self {
        Self { epsilon, ..self }
    }

    /// The latest query's count or sums, each with its margin if the grant has `epsilon`.
    ///
    /// ```
    /// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
    /// # let mut members = client.index("members")?;
    /// let count = members.count(&["ann@example.org"])?;
    /// match members.figures()[0].margin {
    ///     Some(margin) => println!("{count} ± {margin}"),
    ///     None => println!("exactly {count}"),
    /// }
    /// # Ok::<(), pgpsi::Error>(())
    /// ```
    pub fn figures(&self) -> &[Figure] {
        &self.figures
    }

    /// About those keys of the latest query that could not be read, and so matched nothing; and
    /// that its answer has noise, if it has.
    ///
    /// ```
    /// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
    /// # let mut members = client.index("members")?;
    /// assert_eq!(members.count(&["ann@example.org", "bo@example.org", "none given"])?, 2);
    /// assert!(members.warnings()[0].message().ends_with("first at position 2"));
    ///
    /// let error = members.count(&["+14155550101", "+14155550102"]).unwrap_err();
    /// assert_eq!(error.kind(), pgpsi::ErrorKind::InvalidKey);
    /// # Ok::<(), pgpsi::Error>(())
    /// ```
    pub fn warnings(&self) -> &[Error] {
        &self.warnings
    }

    /// The given keys that match, in their order and with their repeats.
    ///
    /// ```
    /// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
    /// # let mut members = client.index("members")?;
    /// let leads = ["cy@example.org", "Ann@Example.org"];
    /// assert_eq!(members.intersect(&leads)?, [&"Ann@Example.org"]);
    /// # Ok::<(), pgpsi::Error>(())
    /// ```
    pub fn intersect<'k, K: Key>(&mut self, keys: &'k [K]) -> Result<Vec<&'k K>> {
        let found = self.ask(Intersect, keys)?;
        Ok(those(keys, found))
    }

    /// As [`Self::intersect`], for only `size` of the distinct keys that match, drawn at random.
    ///
    /// If fewer match, it gives all of those.
    pub fn sample<'k, K: Key>(&mut self, keys: &'k [K], size: u64) -> Result<Vec<&'k K>> {
        let found = self.ask(Sample { size }, keys)?;
        Ok(those(keys, found))
    }

    /// The inner join: each given key in order, once with each row that it matches.
    ///
    /// ```
    /// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
    /// # let mut members = client.index("members")?;
    /// let joined = members.join(&["ann@example.org", "cy@example.org"], &["tier"])?;
    /// assert_eq!(joined, [(&"ann@example.org", vec![Some("gold".to_owned())])]);
    /// # Ok::<(), pgpsi::Error>(())
    /// ```
    pub fn join<'k, K: Key>(
        &mut self,
        keys: &'k [K],
        columns: &[&str],
    ) -> Result<Vec<(&'k K, Row)>> {
        let joined = self.ask(Join::of(columns), keys)?;
        let rows = self.handle.printed(joined, columns)?;
        Ok(rows.copies().map(|(position, row)| (&keys[position], row)).collect())
    }

    /// How many distinct keys match.
    ///
    /// Under a grant with `epsilon` it has noise, and is 0 if that takes it below. [`Self::figures`]
    /// then has it as it came, which is the one to add up or average, and its margin.
    ///
    /// ```
    /// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
    /// # let mut members = client.index("members")?;
    /// assert_eq!(members.count(&[Some("bo@example.org"), Some("bo@example.org"), None])?, 1);
    /// # Ok::<(), pgpsi::Error>(())
    /// ```
    pub fn count<K: Key>(&mut self, keys: &[K]) -> Result<u64> {
        self.totals(Aggregate::count(), keys)?;
        Ok(self.figures[0].count().try_into().unwrap_or(0))
    }

    /// Each column's total over the rows that match; `"*"` counts those rows.
    ///
    /// They are exact, unless the grant has `epsilon`. [`Self::figures`] then has their margins.
    ///
    /// ```
    /// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
    /// # let mut members = client.index("members")?;
    /// let sums = members.sum(&["ann@example.org", "bo@example.org"], &["spend", "*"])?;
    /// assert_eq!(sums, ["24.99".parse()?, 2.into()]);
    /// # Ok::<(), pgpsi::Error>(())
    /// ```
    pub fn sum<K: Key>(&mut self, keys: &[K], columns: &[&str]) -> Result<Vec<Decimal>> {
        self.totals(Aggregate::sum(columns, None), keys)
    }

    /// As [`Self::sum`], with each row times the weight of its key, which stays private too.
    ///
    /// `weights` pairs with `keys` by position, and `None` counts as 0. As in an inner join,
    /// a key that is given twice counts with both of its weights.
    ///
    /// ```
    /// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
    /// # let mut members = client.index("members")?;
    /// let leads = ["ann@example.org", "bo@example.org"];
    /// let sums = members.weighted_sum(&leads, &[None, Some("0.5".parse()?)], &["spend"])?;
    /// assert_eq!(sums[0].to_string(), "2.500");
    /// # Ok::<(), pgpsi::Error>(())
    /// ```
    pub fn weighted_sum<K: Key>(
        &mut self,
        keys: &[K],
        weights: &[Option<Decimal>],
        columns: &[&str],
    ) -> Result<Vec<Decimal>> {
        self.totals(Aggregate::sum(columns, Some(weights.into())), keys)
    }

    /// Counts, sums and averages by group; see [`Report`].
    ///
    /// [`Self::warnings`] then tells of noise, of groups that were withheld, and of keys that lack
    /// a date for the window.
    pub fn report<K: Key>(&mut self, keys: &[K], report: &Report) -> Result<Table> {
        let keys = self.read(keys)?;
        let epsilon = self.epsilon.map(Epsilon::from_f64).transpose()?;
        let draft = report.draft(&self.handle, &keys, epsilon)?;
        self.warnings.extend(draft.findings()?);
        let mut table = self.handle.report(draft, keys, |_| {})?;
        self.warnings.append(&mut table.notices);
        Ok(Table::of(table))
    }

    /// The protocols that could answer for so many distinct keys: those that `auto` may pick
    /// and then the others, each cheapest first.
    ///
    /// ```
    /// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
    /// # let mut members = client.index("members")?;
    /// let choices = members.choices(pgpsi::QueryKind::Sum, 10_000, &["spend"])?;
    /// let leanest = choices.iter().min_by_key(|choice| choice.bytes);
    /// let mut members = members.with_protocol(leanest.map(|choice| choice.protocol));
    /// assert_eq!(members.sum(&["bo@example.org"], &["spend"])?[0].to_string(), "5.00");
    /// # Ok::<(), pgpsi::Error>(())
    /// ```
    pub fn choices(&self, kind: QueryKind, keys: u64, columns: &[&str]) -> Result<Vec<Choice>> {
        self.handle.choices(kind, keys, columns)
    }

    /// The index's name, with its schema.
    pub fn name(&self) -> &str {
        self.handle.name()
    }

    /// The columns of a key, in order.
    pub fn key_columns(&self) -> &[Column] {
        self.handle.key_columns()
    }

    /// The columns that the role may join or sum.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.handle.columns()
    }

    /// The columns that a report may group and filter by.
    pub fn dimensions(&self) -> impl Iterator<Item = &Column> {
        self.handle.dimensions()
    }

    /// Under `epsilon`, the name of each dimension other than a date, and the labels that it has in
    /// a report. Rows with any other are under NULL.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.handle.labels()
    }

    /// The most keys that [`Self::sample`] may draw; `None` if the grant sets no limit.
    pub fn sample_size(&self) -> Option<u64> {
        self.handle.sample_size()
    }

    /// The queries that the role may ask.
    pub fn queries(&self) -> &[QueryKind] {
        self.handle.queries()
    }

    /// What was left of the grant's `keys_per_day` when the index was looked up; `None` if it has
    /// no limit.
    pub fn keys_left(&self) -> Option<u64> {
        self.handle.keys_left()
    }

    /// The most that the grant lets one query spend; `None` if its answers are exact.
    pub fn epsilon(&self) -> Option<f64> {
        self.handle.epsilon()
    }

    /// What was left of the grant's `epsilon_per_month` when the index was looked up.
    pub fn epsilon_left(&self) -> Option<f64> {
        self.handle.epsilon_left()
    }

    /// Under `epsilon`, the least and the most that one key adds to the sum of each column, or of
    /// `"*"`.
    pub fn bounds(&self) -> impl Iterator<Item = (&str, Decimal, Decimal)> {
        self.handle.bounds()
    }

    fn totals<K: Key>(&mut self, question: Aggregate, keys: &[K]) -> Result<Vec<Decimal>> {
        let epsilon = self.epsilon.map(Epsilon::from_f64).transpose()?;
        let measures = question.measures.clone();
        self.figures = self.ask(question.spending(epsilon), keys)?;
        self.warnings.extend(noise_notice(&measures, &self.figures, "±"));
        Ok(self.figures.iter().map(|figure| figure.value).collect())
    }

    fn ask<Q: Question, K: Key>(&mut self, question: Q, keys: &[K]) -> Result<Q::Answer> {
        let keys = self.read(keys)?;
        self.handle.ask(question, keys)
    }

    /// Begins a query.
    fn read<K: Key>(&mut self, keys: &[K]) -> Result<SortedKeys> {
        self.handle.refresh_if_stale()?;
        self.warnings.clear();
        self.figures.clear();
        let survey = Survey::new(&self.handle.description().index.layout.key);
        let mut survey = survey.with_country_codes(self.has_country_codes);
        let mut list = self.handle.key_list();
        for (position, key) in keys.iter().enumerate() {
            let located = |error: Error| error.with_detail(format!("Its position is {position}."));
            list.push(key.read(&mut survey).map_err(located)?)?;
        }
        let place = |position| Some(format!("at position {position}"));
        self.warnings = survey.findings(place, "Ask through Index::with_country_codes.")?;
        list.sorted()
    }
}

fn those<K>(keys: &[K], found: Vec<bool>) -> Vec<&K> {
    keys.iter().zip(found).filter_map(|(key, found)| found.then_some(key)).collect()
}

impl fmt::Debug for Index<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").field("name", &self.name()).finish_non_exhaustive()
    }
}
