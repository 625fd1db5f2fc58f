//! The rule that a role which is no superuser connects by its own password, and never by the
//! trust that another server places in this one.

use pgpsi_core::{Condition, Error, Result};
use pgpsi_driver::{Libpq, Statement, Transport};

/// A connection that keeps the rule, also for the one that a standby has it make to the primary.
pub struct Checked {
    connection: Libpq,
    needs_password: bool,
}

impl Checked {
    pub fn new(mut connection: Libpq, needs_password: bool) -> Result<Self> {
        if needs_password && !connection.used_password() {
            return Err(required(
                "The foreign server did not ask for one, so it may be trusting this server.",
            ));
        }
        Ok(Self { connection, needs_password })
    }
}

impl Transport for Checked {
    fn send(&mut self, statement: Statement) -> Result<()> {
        self.connection.send(statement)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.connection.receive()
    }

    fn origin(&self) -> Vec<u8> {
        self.connection.origin()
    }

    fn connect_to_primary(&mut self) -> Result<Box<dyn Transport + Send>> {
        Ok(Box::new(Self::new(self.connection.to_primary()?, self.needs_password)?))
    }
}

pub fn required(detail: &str) -> Error {
    Condition::PasswordRequired.error("password is required").with_detail(detail).with_hint(
        "Connect with a password, or have a superuser set password_required to false in the user \
         mapping.",
    )
}
