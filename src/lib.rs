//! Private set intersection against a PostgreSQL `psi` index.
