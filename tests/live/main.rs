//! The library and the wire, against a real server; `make test-live` runs these.

mod changes;
mod cheats;
mod damage;
mod library;
mod parts;
mod wire;

use std::process::Command;

use pgpsi::Client;

/// A database of one test's own, in which `partner` may ask the index `members`.
struct Database(&'static str);

impl Database {
    fn create(name: &'static str, setup: &str) -> Self {
        assert!(std::env::var_os("PSI_CTL").is_some(), "run this through make test-live");
        Self("postgres").sql(&format!("CREATE DATABASE {name}"));
        let database = Self(name);
        database
            .sql(&format!("CREATE EXTENSION pg_psi; CREATE ROLE {name}_partner LOGIN; {setup}"));
        database.grant("{intersect,count}");
        database
    }

    fn grant(&self, queries: &str) {
        let rest = "exact => true, keys_per_day => NULL";
        self.sql(&format!(
            "SELECT psi.grant('members', '{}_partner', '{queries}', {rest})",
            self.0
        ));
    }

    /// What psql prints for a superuser's statement.
    fn sql(&self, statement: &str) -> String {
        psql(self.0, statement)
    }

    fn conninfo(&self) -> String {
        format!("dbname={0} user={0}_partner", self.0)
    }

    fn client(&self) -> Client {
        Client::connect(&self.conninfo()).unwrap().with_cache_dir(None)
    }
}

fn psql(database: &str, statement: &str) -> String {
    let output = Command::new("psql").args(["-XAtq", "-d", database, "-c", statement]).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}
