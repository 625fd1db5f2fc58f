//! The options of `pgpsi report`.

use clap::Args;
use pgpsi_core::Result;
use pgpsi_driver::{ReportRequest, WindowRequest};

use super::Spending;

#[derive(Args)]
pub struct Reporting {
    /// Count the distinct keys that match [default, if no figure is named]
    #[arg(long)]
    count: bool,
    /// Count the owner's rows for those keys, as count(*) does
    #[arg(long)]
    rows: bool,
    /// Count the rows in which this column of the index is not NULL
    #[arg(long, value_name = "COL", value_delimiter = ',')]
    count_of: Vec<String>,
    /// Add up this column of the index
    #[arg(long, value_name = "COL", value_delimiter = ',')]
    sum: Vec<String>,
    /// Average this column of the index over the rows
    #[arg(long, value_name = "COL", value_delimiter = ',')]
    avg: Vec<String>,
    /// Group by a column of the file, which stays private, or by a dimension; UNIT cuts a date to
    /// its day, week, month, quarter or year
    #[arg(long, alias = "group-by", value_name = "NAME[:UNIT]", value_delimiter = ',')]
    by: Vec<String>,
    /// Take only the owner's rows whose dimensions pass: =, <>, <, <=, >, >=, [NOT] IN, BETWEEN
    /// and IS [NOT] NULL, joined by AND
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<String>,
    /// Take only the owner's rows whose DIMENSION is FROM to TO days after the file's date in COL,
    /// which stays private
    #[arg(long, value_name = "DIMENSION=COL:FROM:TO")]
    window: Option<WindowRequest>,
    #[command(flatten)]
    spending: Spending,
}

impl Reporting {
    pub fn request(&self) -> Result<ReportRequest> {
        let mut request = ReportRequest {
            count: self.count,
            rows: self.rows,
            count_of: self.count_of.clone(),
            sum: self.sum.clone(),
            avg: self.avg.clone(),
            by: self.by.clone(),
            conditions: Vec::new(),
            window: self.window.clone(),
            epsilon: self.spending.epsilon,
        };
        self.conditions.iter().try_for_each(|text| request.add_conditions(text))?;
        Ok(request)
    }
}
