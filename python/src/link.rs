//! A `pgpsi._link.Link` as the driver's transport, and errors on their way between the two.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pgpsi::driver::{Statement, Transport};
use pgpsi::{Client, Error, ErrorKind, Result};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

/// Taking the GIL can mean waiting for another thread's turn to end.
const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(50);

/// Runs `work` without the GIL. Whatever Python raises meanwhile ends it, and is raised again.
pub fn with_client<T: Send>(
    link: Bound<PyAny>,
    work: impl FnOnce(Client, &Raised) -> Result<T> + Send,
) -> PyResult<T> {
    let py = link.py();
    let origin = link.call_method0("origin")?.extract()?;
    let raised = Raised::default();
    let transport = Link { link: link.unbind(), origin, raised: raised.clone() };
    let (signals, checked) = (raised.clone(), Mutex::new(Instant::now()));
    let check_signals = move || {
        let mut checked = checked.lock().unwrap_or_else(PoisonError::into_inner);
        if checked.elapsed() < BETWEEN_SIGNAL_CHECKS {
            return Ok(());
        }
        *checked = Instant::now();
        signals.call(|py| py.check_signals())
    };
    let outcome = py.detach(|| work(Client::over(transport).with_poll(check_signals), &raised));
    let raised = raised.slot().take();
    raised.map_or_else(|| outcome.map_err(|error| exception(py, &error)), Err)
}

pub fn exception(py: Python, error: &Error) -> PyErr {
    let report = (error.sqlstate(), error.message(), error.detail(), error.hint());
    py.import("pgpsi._errors")
        .and_then(|errors| errors.call_method1("from_report", report))
        .map_or_else(|failure| failure, PyErr::from_value)
}

/// The first exception of a query. After one, Python is not called again.
#[derive(Clone, Default)]
pub struct Raised(Arc<Mutex<Option<PyErr>>>);

impl Raised {
    pub fn call<T>(&self, call: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
        if self.slot().is_none() {
            match Python::attach(call) {
                Ok(value) => return Ok(value),
                Err(raised) => *self.slot() = Some(raised),
            }
        }
        Err(Error::new(ErrorKind::Canceled, "Python raised an exception"))
    }

    fn slot(&self) -> MutexGuard<'_, Option<PyErr>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Link {
    link: Py<PyAny>,
    origin: Vec<u8>,
    raised: Raised,
}

#[derive(FromPyObject)]
enum Reply {
    Value(PyBackedBytes),
    Report(String, String, Option<String>, Option<String>),
}

impl Transport for Link {
    fn send(&mut self, statement: Statement) -> Result<()> {
        self.raised.call(|py| {
            let parameters = statement.parameters.iter().map(|bytes| PyBytes::new(py, bytes));
            let arguments = (statement.sql, parameters.collect::<Vec<_>>());
            self.link.call_method1(py, "send", arguments).map(drop)
        })
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.raised.call(|py| {
            Ok(match self.link.call_method0(py, "receive")?.extract(py)? {
                Reply::Value(bytes) => Ok(bytes.to_vec()),
                Reply::Report(sqlstate, message, detail, hint) => {
                    let error = Error::remote(&sqlstate, message);
                    let error = detail.into_iter().fold(error, Error::with_detail);
                    Err(hint.into_iter().fold(error, Error::with_hint))
                }
            })
        })?
    }

    fn origin(&self) -> Vec<u8> {
        self.origin.clone()
    }
}
