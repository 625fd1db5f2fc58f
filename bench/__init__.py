"""pg_psi against its targets and its peers; docs/benchmarks.md gives the method."""
