//! Where PostgreSQL's planner and executor enter the wrapper.

use std::any::Any;
use std::cell::RefCell;

use pgpsi_core::Result;
use pgpsi_core::query::QueryKind;

use super::report::{self, Aggregation};
use super::scan::Scan;
use super::{functions, import, plan, plan_sets, together};
use crate::pg::executor::aggregate::{Input, RunningAggregate};
use crate::pg::executor::batch::Slots;
use crate::pg::executor::node::Node;
use crate::pg::executor::scan::{AcceptRow, RunningScan};
use crate::pg::executor::{self, Executing, Explain};
use crate::pg::foreign::Import;
use crate::pg::planner::callbacks::{self, PlannedScan, Planning};
use crate::pg::planner::{Expr, Join, Path, Planner, Rel};
use crate::pg::{Oid, Type, Value};

struct Wrapper;

pub fn install() {
    callbacks::install(&Wrapper);
    executor::install(&Wrapper);
}

impl Planning for Wrapper {
    fn size_table(&self, planner: Planner, rel: Rel, table: Oid) -> Result<Box<dyn Any>> {
        Ok(Box::new(plan::Foreign::new(planner, rel, table)?))
    }

    fn add_scans(&self, planner: Planner, rel: Rel) {
        plan::add_scans(planner, rel);
    }

    fn joined(&self, planner: Planner, join: &Join) {
        plan::joined(planner, join);
    }

    fn grouped(&self, planner: Planner, input: Rel, output: Rel) -> Result<()> {
        report::push_down(planner, input, output)
    }

    fn finished(&self, planner: Planner, output: Rel) {
        plan::add_batches(planner, output);
        plan_sets::feed_arms(planner);
    }

    fn plan_scan(&self, planner: Planner, path: Path) -> Result<PlannedScan> {
        plan::scan(planner, path)
    }

    fn batch_planned(&self, planner: Planner, slots: &[u32], columns: &[Expr]) {
        plan::batch_planned(planner, slots, columns);
    }

    fn import(&self, statement: &Import, server: Oid) -> Result<Vec<String>> {
        import::commands(statement, server)
    }
}

impl Executing for Wrapper {
    fn begin_scan(&self, data: &[u8], slots: Slots) -> Result<Box<dyn RunningScan>> {
        Ok(Box::new(RefCell::new(Scan::begin(data, slots)?)))
    }

    fn begin_aggregate(&self, data: &[u8]) -> Result<Box<dyn RunningAggregate>> {
        Ok(Box::new(RefCell::new(Aggregation::begin(data)?)))
    }

    fn before_first_row(&self, top: Node) -> Result<()> {
        together::ask_first(top)
    }

    fn functions(&self) -> &'static [QueryKind] {
        &functions::FUNCTIONS
    }
}

impl RunningScan for RefCell<Scan> {
    fn start(&self, values: &[Option<Value>]) -> Result<()> {
        self.borrow_mut().start(values)
    }

    fn next(&self, accept: AcceptRow) -> Result<bool> {
        self.borrow_mut().next(accept)
    }

    fn explain(&self, lines: &Explain, rows: f64) -> Result<()> {
        self.borrow_mut().explain(lines, rows)
    }
}

impl RunningAggregate for RefCell<Aggregation> {
    fn prepare(&self, input: Input) -> Result<usize> {
        self.borrow_mut().prepare(input, None)
    }

    fn row(&self, number: usize, types: &[Type]) -> Result<Vec<Option<Value>>> {
        self.borrow().row(number, types)
    }

    fn forget(&self) {
        self.borrow_mut().forget();
    }

    fn explain(&self, lines: &Explain, input: Input) -> Result<()> {
        self.borrow_mut().explain(lines, input)
    }
}
