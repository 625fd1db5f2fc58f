//! A foreign table as it is declared here.

use pgpsi_core::protocol::Protocol;
use pgpsi_core::{Condition, Result};

use super::options::{self, COLUMN_NAME, INDEX, KEY, PROTOCOL};
use crate::index::definition;
use crate::pg::{Oid, Type, catalog, foreign};

pub struct RemoteTable {
    pub oid: Oid,
    pub name: String,
    pub server: Oid,
    /// The owner's name for the index, as it is written in SQL.
    pub index: String,
    pub protocol: Option<Protocol>,
    pub keys: Vec<Column>,
    pub values: Vec<Column>,
}

#[derive(Clone)]
pub struct Column {
    pub number: i16,
    pub name: String,
    pub remote_name: String,
    pub ty: Type,
    pub collation: Oid,
}

impl RemoteTable {
    pub fn get(oid: Oid) -> Result<Self> {
        let foreign::ForeignTable { name, server, options, columns } =
            foreign::ForeignTable::get(oid);
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for foreign::Column { number, name, ty, collation, options } in columns {
            let remote_name = options.get(COLUMN_NAME).unwrap_or(&name).into();
            let list = if options::flag(&options, KEY, false)? { &mut keys } else { &mut values };
            list.push(Column { number, name, remote_name, ty, collation });
        }
        if keys.is_empty() || keys.iter().any(|key| definition::key_type(key.ty).is_none()) {
            return Err(Condition::NotReady
                .error(format!("foreign table \"{name}\" has no usable key"))
                .with_hint(
                    "Declare the index's key columns in their types, with OPTIONS (key 'true'), \
                     or use IMPORT FOREIGN SCHEMA.",
                ));
        }
        let index = options.get(INDEX).map_or_else(|| catalog::quoted(&name), String::from);
        let protocol = Protocol::parse_choice(options.get(PROTOCOL).unwrap_or("auto"))?;
        Ok(Self { oid, name, server, index, protocol, keys, values })
    }

    /// The place in the key of the column with that number.
    pub fn key_place(&self, number: i16) -> Option<usize> {
        self.keys.iter().position(|key| key.number == number)
    }

    /// The key's columns, as SQL lists them.
    pub fn key_names(&self) -> String {
        self.keys.iter().map(|key| catalog::quoted(&key.name)).collect::<Vec<_>>().join(", ")
    }

    /// The key as one value in SQL.
    pub fn key_row(&self) -> String {
        if self.keys.len() == 1 { self.key_names() } else { format!("({})", self.key_names()) }
    }

    pub fn value(&self, number: i16) -> Option<&Column> {
        self.values.iter().find(|value| value.number == number)
    }
}
