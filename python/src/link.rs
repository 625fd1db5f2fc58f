//! A `pgpsi._link.Link` as the driver's transport, errors on their way between the two, and the
//! relay that the link puts between psycopg's libpq and the server.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pgpsi_core::{Error, ErrorKind, Result};
use pgpsi_driver::{Driver, PartHosts, Servers, Statement, Transport};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

/// Taking the GIL can mean waiting for another thread's turn to end.
const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(50);

/// Runs `work` without the GIL. Whatever Python raises meanwhile ends it, and is raised again.
pub fn with_client<T: Send>(
    link: Bound<PyAny>,
    work: impl FnOnce(Driver, &Raised) -> Result<T> + Send,
) -> PyResult<T> {
    let py = link.py();
    let origin = link.call_method0("origin")?.extract()?;
    let raised = Raised::default();
    let transport = Link { link: link.unbind(), origin, raised: raised.clone() };
    let check_signals = raised.signal_check();
    let outcome = py.detach(|| work(Driver::over(transport).with_poll(check_signals), &raised));
    let raised = raised.slot().take();
    raised.map_or_else(|| outcome.map_err(|error| exception(py, &error)), Err)
}

/// The same for `work` that makes connections of its own, to the hosts of `conninfo`.
pub fn with_servers<T: Send>(
    py: Python,
    conninfo: &str,
    index: &str,
    work: impl FnOnce(Servers) -> Result<T> + Send,
) -> PyResult<T> {
    let raised = Raised::default();
    let check_signals = raised.signal_check();
    let outcome = py.detach(|| work(Servers::new(conninfo, None, index)?.with_poll(check_signals)));
    let raised = raised.slot().take();
    raised.map_or_else(|| outcome.map_err(|error| exception(py, &error)), Err)
}

pub fn exception(py: Python, error: &Error) -> PyErr {
    let is_budget = error.kind() == ErrorKind::Exhausted;
    let report = (error.sqlstate(), error.message(), error.detail(), error.hint(), is_budget);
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

    /// A poll that raises what a signal's handler does.
    fn signal_check(&self) -> impl Fn() -> Result<()> + Send + Sync + use<> {
        let (raised, checked) = (self.clone(), Mutex::new(Instant::now()));
        move || {
            let mut checked = checked.lock().unwrap_or_else(PoisonError::into_inner);
            if checked.elapsed() < BETWEEN_SIGNAL_CHECKS && raised.slot().is_none() {
                return Ok(());
            }
            *checked = Instant::now();
            raised.call(|py| py.check_signals())
        }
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
    Report(String, Option<String>, String, Option<String>, Option<String>),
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
                Reply::Report(sqlstate, constraint, message, detail, hint) => {
                    let error = Error::remote(&sqlstate, constraint.as_deref(), message);
                    let error = detail.into_iter().fold(error, Error::with_detail);
                    Err(hint.into_iter().fold(error, Error::with_hint))
                }
            })
        })?
    }

    fn origin(&self) -> Vec<u8> {
        self.origin.clone()
    }

    fn connect_to_primary(&mut self) -> Result<Box<dyn Transport + Send>> {
        self.raised.call(|py| {
            let reached = self.link.call_method0(py, "to_primary")?;
            if let Ok(cause) = reached.extract::<String>(py) {
                return Ok(Err(Error::new(ErrorKind::Connection, cause)));
            }
            let link = Self { link: reached, origin: Vec::new(), raised: self.raised.clone() };
            Ok(Ok(Box::new(link) as _))
        })?
    }

    fn part_hosts(&mut self, index: &str) -> Result<Box<dyn PartHosts>> {
        let conninfo: String =
            self.raised.call(|py| self.link.call_method0(py, "all_hosts")?.extract(py))?;
        Ok(Box::new(Servers::new(&conninfo, None, index)?.with_poll(self.raised.signal_check())))
    }
}

/// [`pgpsi_driver::Relay`], in place until the end of a `with` statement.
#[pyclass(module = "pgpsi._native")]
pub struct Relay(Option<pgpsi_driver::Relay>);

impl Relay {
    fn with<T>(
        &mut self,
        py: Python,
        call: impl FnOnce(&mut pgpsi_driver::Relay) -> Result<T>,
    ) -> PyResult<T> {
        call(self.0.as_mut().expect("it is in place")).map_err(|error| exception(py, &error))
    }
}

#[pymethods]
impl Relay {
    #[new]
    fn insert(py: Python, socket: RawFd) -> PyResult<Self> {
        let relay = pgpsi_driver::Relay::insert(socket).map_err(|error| exception(py, &error))?;
        Ok(Self(Some(relay)))
    }

    fn __enter__(this: PyRef<Self>) -> PyRef<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&mut self, _exception: &Bound<PyAny>) {
        self.0 = None;
    }

    fn fileno(&mut self, py: Python) -> PyResult<RawFd> {
        self.with(py, |relay| Ok(relay.socket().as_raw_fd()))
    }

    fn send(&mut self, py: Python) -> PyResult<bool> {
        self.with(py, pgpsi_driver::Relay::send)
    }

    fn feed(&mut self, py: Python) -> PyResult<bool> {
        self.with(py, pgpsi_driver::Relay::feed)
    }

    fn holds_input(&mut self, py: Python) -> PyResult<bool> {
        self.with(py, |relay| Ok(relay.holds_input()))
    }

    fn parse(&mut self, is_busy: &Bound<PyAny>) -> PyResult<bool> {
        let mut raised = None;
        let call = || {
            let answer = is_busy.call0().and_then(|answer| answer.is_truthy());
            answer.map_err(|error| raised = Some(error)).unwrap_or(false)
        };
        let answer = self.with(is_busy.py(), |relay| relay.allowance.parse(call));
        raised.map_or(answer, Err)
    }

    fn settle(&mut self, py: Python, value_bytes: usize, text_bytes: usize) -> PyResult<()> {
        self.with(py, |relay| relay.allowance.settle(value_bytes, text_bytes))
    }

    fn require_quiet(&mut self, py: Python) -> PyResult<()> {
        self.with(py, |relay| relay.allowance.require_quiet())
    }
}
