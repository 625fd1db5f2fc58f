-- What rebuilds a partitioned index, and what leaves it as it is.
CREATE ROLE regress_partner;
CREATE TYPE tier AS ENUM ('gold');
CREATE TABLE t (id int PRIMARY KEY, key varchar(10), tier tier) PARTITION BY HASH (id);
CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1) PARTITION BY RANGE (id);
CREATE TABLE t1a PARTITION OF t1 DEFAULT;
INSERT INTO t VALUES (1, 'A', 'gold'), (2, 'B', 'gold');
CREATE FUNCTION folded(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT lower($1));
END
$$;
CREATE INDEX i ON t USING psi (folded(key)) INCLUDE (tier);
SELECT psi.grant('i', 'regress_partner', '{join}');
CREATE TABLE last_build AS SELECT build FROM psi.builds;
CREATE SEQUENCE letter START 3;
CREATE FUNCTION write_and_check(OUT keys int, OUT rebuilt boolean, OUT grants int, OUT leftovers int)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM test.agrees('i', test.letters());
    INSERT INTO t (id, key) SELECT id, chr(64 + id::int) FROM nextval('letter') id;
    PERFORM test.agrees('i', test.letters());
    keys := psi.count('i', test.letters());
    UPDATE last_build SET build = b.build FROM psi.builds b
    WHERE b.index = 'i'::regclass AND b.build <> last_build.build;
    rebuilt := FOUND;
    grants := (SELECT count(*) FROM psi.grants);
    leftovers := (SELECT count(*) FROM test.leftovers);
END
$$;
\set check 'SELECT * FROM write_and_check();'
:check

-- REINDEX of the whole rebuilds it, also as a session's first statement.
\c
REINDEX INDEX i;
:check
\c
REINDEX INDEX CONCURRENTLY i;
:check
REINDEX TABLE t;
:check
REINDEX TABLE CONCURRENTLY t;
:check
REINDEX SCHEMA public;
:check

-- Work on a partition does not, nor does a rewrite that keeps the rows.
REINDEX TABLE t0;
REINDEX TABLE CONCURRENTLY t1;
REINDEX INDEX t1_folded_tier_idx;
CREATE SCHEMA elsewhere;
ALTER TABLE t0 SET SCHEMA elsewhere;
REINDEX SCHEMA elsewhere;
ALTER TABLE elsewhere.t0 SET SCHEMA public;
DROP SCHEMA elsewhere;
VACUUM FULL t;
CLUSTER t USING t_pkey;
VACUUM (FULL, ANALYZE) psi.secrets, psi.leaves;
ALTER TABLE t ADD noise float8 DEFAULT random();
ALTER INDEX i RENAME TO j;
ALTER INDEX j RENAME TO i;
:check

ALTER TABLE t ALTER key TYPE text;
:check
ALTER TABLE t ALTER key TYPE char(3) USING chr(ascii(key) + 1);
:check
ALTER TYPE tier RENAME VALUE 'gold' TO 'first';
:check
SELECT * FROM psi.join('i', '{b}'::text[], '{tier}');

-- Options belong to the whole, and take effect at the next rebuild.
ALTER INDEX i SET (max_join_bytes = 64, curve = 'ristretto255');
ALTER INDEX i RESET (curve), SET (store = 'filter');
SELECT max_join_bytes, store, needs_reindex FROM psi.indexes;
:check
REINDEX INDEX i;
SELECT max_join_bytes, store, curve, needs_reindex FROM psi.indexes;
:check
SELECT pg_get_indexdef('i'::regclass);
ALTER INDEX i SET (max_join_bytes = 10000);
ALTER INDEX t0_folded_tier_idx SET (max_join_bytes = 32);
SET ROLE regress_partner;
ALTER INDEX i SET (max_join_bytes = 32);
RESET ROLE;

-- The triggers cannot be switched off.
ALTER TABLE t DISABLE TRIGGER ALL;
ALTER TABLE t0 DISABLE TRIGGER ALL;
TRUNCATE t0;
:check

-- Unless the event triggers are off too, and then nothing is answered until a rebuild.
\set off 'ALTER EVENT TRIGGER psi_before_ddl DISABLE; ALTER EVENT TRIGGER psi_after_ddl DISABLE;'
\set on 'ALTER EVENT TRIGGER psi_before_ddl ENABLE ALWAYS; ALTER EVENT TRIGGER psi_after_ddl ENABLE ALWAYS;'
:off
ALTER TABLE t1a DISABLE TRIGGER ALL;
DELETE FROM t1a WHERE id < 10;
:on
SELECT psi.count('i', test.letters());
REINDEX INDEX i;
:check
DELETE FROM psi.leaves WHERE partition = 't0'::regclass;
SELECT psi.count('i', test.letters());
SELECT needs_reindex FROM psi.indexes;
REINDEX INDEX i;
:check
:off
\c
DROP TABLE t1;
:on
SELECT test.agrees('i', test.letters());
-- Then psi.secrets can be emptied too, but it is closed again before it takes another secret.
:off
REFRESH MATERIALIZED VIEW psi.secrets;
:on
SELECT psi.count('i', test.letters());
REINDEX INDEX i;
SELECT test.agrees('i', test.letters()), test.error('TABLE psi.secrets');

DROP INDEX i;
SELECT * FROM test.leftovers;
DROP TABLE t, last_build;
DROP FUNCTION write_and_check, folded;
DROP SEQUENCE letter;
DROP TYPE tier;
DROP ROLE regress_partner;
