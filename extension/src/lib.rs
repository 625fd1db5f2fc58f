//! The `pg_psi` extension.
