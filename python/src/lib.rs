//! `pgpsi._native`: the Rust driver, run without the GIL over a link that Python supplies.
//!
//! The public interface is the Python in `../pgpsi`. Nothing here outlives one call.

#![cfg(feature = "bindings")]

mod entry;
mod libpq;
mod link;
mod question;
mod report;
mod spark;

use pgpsi_core::key::{Hash, KeyColumn};
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::Column;
use pgpsi_driver::IndexHandle;
use pyo3::prelude::*;

/// An index, as the connected role sees it.
#[pyclass(frozen, get_all, module = "pgpsi._native")]
#[derive(Clone)]
struct Description {
    name: String,
    key_columns: Vec<(String, String)>,
    /// How each key column's text is read, whatever its type is called. A `hashed` one takes
    /// both text and bytes.
    key_types: Vec<String>,
    columns: Vec<(String, String)>,
    dimensions: Vec<(String, String)>,
    labels: Vec<(String, Vec<String>)>,
    sample_size: Option<u64>,
    queries: Vec<String>,
    keys_left: Option<u64>,
    epsilon: Option<f64>,
    epsilon_left: Option<f64>,
    bounds: Vec<(String, String, String)>,
}

impl Description {
    fn of(index: &IndexHandle) -> Self {
        let pair = |column: &Column| (column.name.clone(), column.sql_type.clone());
        let key = &index.description().index.layout.key;
        let key_type = |(column, hash): (&KeyColumn, &Hash)| match hash {
            Hash::None => column.key_type.to_string(),
            Hash::Sha256 => "hashed".into(),
        };
        Self {
            name: index.name().into(),
            key_columns: index.key_columns().iter().map(pair).collect(),
            key_types: key.columns().iter().zip(key.hashes()).map(key_type).collect(),
            columns: index.columns().map(pair).collect(),
            dimensions: index.dimensions().map(pair).collect(),
            labels: index.labels().map(|(name, labels)| (name.into(), labels.into())).collect(),
            sample_size: index.sample_size(),
            queries: index.queries().iter().map(ToString::to_string).collect(),
            keys_left: index.keys_left(),
            epsilon: index.epsilon(),
            epsilon_left: index.epsilon_left(),
            bounds: index
                .bounds()
                .map(|(name, low, high)| (name.into(), low.to_string(), high.to_string()))
                .collect(),
        }
    }
}

#[pyfunction]
fn describe(link: Bound<PyAny>, name: &str, protocol: &str) -> PyResult<Description> {
    link::with_client(link, |mut client, _| {
        Protocol::parse_choice(protocol)?;
        Ok(Description::of(&client.index(name)?))
    })
}

#[pyfunction]
fn indexes(link: Bound<PyAny>) -> PyResult<Vec<String>> {
    link::with_client(link, |mut client, _| client.indexes())
}

/// The arithmetic that this build uses on this processor.
#[pyfunction]
fn build_info() -> String {
    pgpsi_core::kernels()
}

/// What [`entry`] loads once it has checked the processor.
#[pymodule]
fn checked(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Description>()?;
    module.add_class::<link::Relay>()?;
    module.add_class::<question::Question>()?;
    module.add_class::<question::Answer>()?;
    module.add_class::<report::Table>()?;
    module.add_class::<spark::SparkQuery>()?;
    module.add_class::<spark::Chunk>()?;
    module.add_class::<spark::Gathered>()?;
    module.add_class::<spark::Found>()?;
    module.add_function(wrap_pyfunction!(spark::describe_on_primary, module)?)?;
    module.add_function(wrap_pyfunction!(question::ask, module)?)?;
    module.add_function(wrap_pyfunction!(describe, module)?)?;
    module.add_function(wrap_pyfunction!(indexes, module)?)?;
    module.add_function(wrap_pyfunction!(libpq::use_libpq, module)?)?;
    module.add_function(wrap_pyfunction!(build_info, module)?)
}
