-- An index is rebuilt when a function that it reaches is changed, and only then.
CREATE TABLE t (key text, consent int);
CREATE TABLE p (key text, consent int) PARTITION BY LIST (consent);
CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
CREATE TABLE p2 PARTITION OF p DEFAULT;
INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 3), ('d', 4);
INSERT INTO p TABLE t;
CREATE SCHEMA lib;
CREATE FUNCTION lib.ok(c int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN c > 0; END';
CREATE FUNCTION standard(c int) RETURNS boolean IMMUTABLE RETURN lib.ok(c);
CREATE FUNCTION quoted(c int) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT "lib".OK(c)';
CREATE FUNCTION pathed(c int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql SET search_path = lib
    AS 'BEGIN RETURN ok(c); END';
CREATE FUNCTION "Two Deep"(c int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN public.pathed(c); END';
CREATE FUNCTION executed(c int, OUT ok boolean) IMMUTABLE LANGUAGE plpgsql
    AS $$ BEGIN EXECUTE 'SELECT public."Two Deep"($1)' INTO ok USING c; END $$;
CREATE OPERATOR lib.!! (FUNCTION = lib.ok, RIGHTARG = int);
CREATE FUNCTION operated(c int) RETURNS boolean IMMUTABLE LANGUAGE sql
    AS 'SELECT OPERATOR(lib.!!) c';
CREATE TYPE lib.verdict AS (passed boolean);
CREATE FUNCTION lib.judge(c int) RETURNS lib.verdict IMMUTABLE RETURN ROW(lib.ok(c))::lib.verdict;
CREATE CAST (int AS lib.verdict) WITH FUNCTION lib.judge;
CREATE FUNCTION converted(c int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN (c::lib.verdict).passed; END';
CREATE FUNCTION apart(c int) RETURNS boolean IMMUTABLE RETURN c > 0;

CREATE INDEX direct ON t USING psi (key) WHERE lib.ok(consent);
CREATE INDEX expression ON t USING psi ((CASE WHEN lib.ok(consent) THEN key END));
CREATE INDEX by_standard ON t USING psi (key) WHERE standard(consent);
CREATE INDEX by_string ON t USING psi (key) WHERE quoted(consent);
CREATE INDEX by_path ON t USING psi (key) WHERE pathed(consent);
CREATE INDEX by_execute ON t USING psi (key) WHERE executed(consent);
CREATE INDEX by_operator ON t USING psi (key) WHERE OPERATOR(lib.!!) consent;
CREATE INDEX by_inner_operator ON t USING psi (key) WHERE operated(consent);
CREATE INDEX by_cast ON t USING psi (key) WHERE converted(consent);
CREATE INDEX partitioned ON p USING psi (key) WHERE quoted(consent);
CREATE INDEX unrelated ON t USING psi (key) WHERE apart(consent);
CREATE TABLE last_builds AS SELECT index, build, built_by FROM psi.builds;
CREATE FUNCTION review() RETURNS TABLE (matches text, rebuilt boolean, indexes name[]) AS $$
    WITH rebuilt AS (
        UPDATE last_builds l SET build = b.build, built_by = b.built_by FROM psi.builds b
        WHERE b.index = l.index AND (b.build, b.built_by) <> (l.build, l.built_by) RETURNING l.index
    )
    SELECT test.agrees(index, test.letters()), index::oid IN (TABLE rebuilt),
        array_agg(name ORDER BY name)
    FROM psi.indexes GROUP BY 1, 2 ORDER BY 1, 2
$$ LANGUAGE sql;
\set check 'SELECT matches, rebuilt, CASE WHEN cardinality(indexes) < 5 THEN indexes::text ELSE cardinality(indexes)::text END AS indexes FROM review();'
\set replace 'CREATE OR REPLACE FUNCTION lib.ok(c int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS'

\c
:replace 'BEGIN RETURN c > 1; END';
DELETE FROM t WHERE key = 'a';
DELETE FROM p WHERE key = 'a';
:check

-- None of these changes what an index holds. Others' functions of the same name are not reached.
:replace 'BEGIN RETURN c > 1; END';
ALTER FUNCTION lib.ok COST 5;
GRANT EXECUTE ON FUNCTION lib.ok TO pg_monitor;
ALTER FUNCTION apart RENAME TO aside;
CREATE SCHEMA stranger;
CREATE FUNCTION stranger.ok(c int) RETURNS boolean RETURN false;
CREATE FUNCTION pg_temp.ok(c int) RETURNS boolean RETURN false;
BEGIN;
:replace 'BEGIN RETURN c > 3; END';
SELECT psi.count('by_execute', test.letters());
ROLLBACK;
:check

-- A name in a body comes to mean another function.
ALTER FUNCTION pathed SET search_path = stranger;
:check
ALTER FUNCTION pathed SET search_path = lib;
:check

-- A migration may pass through a state in which the index cannot be built.
DROP FUNCTION "Two Deep";
SELECT psi.count('by_execute', test.letters());
CREATE FUNCTION "Two Deep"(c int) RETURNS boolean IMMUTABLE RETURN c = 4;
:check

-- With the event triggers off nothing is rebuilt, and nothing is answered.
\set off 'ALTER EVENT TRIGGER psi_before_ddl DISABLE; ALTER EVENT TRIGGER psi_after_ddl DISABLE;'
\set on 'ALTER EVENT TRIGGER psi_before_ddl ENABLE ALWAYS; ALTER EVENT TRIGGER psi_after_ddl ENABLE ALWAYS;'
:off
\c
:replace 'BEGIN RETURN c > 2; END';
:on
SELECT psi.count('by_string', test.letters());
SELECT test.error($$SELECT psi.count('partitioned', '{b}')$$);
SELECT array_agg(name ORDER BY name) AS unaffected FROM psi.indexes WHERE NOT needs_reindex;
REINDEX TABLE t;
REINDEX TABLE p;
:check
DROP TABLE t, p;

-- The same goes for an enum's labels, whether a function prints them or the index includes them.
CREATE TYPE tier AS ENUM ('a');
CREATE TABLE t (key text, tier tier);
CREATE FUNCTION label(anyenum) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT $1::text';
CREATE INDEX printed ON t USING psi (label(tier));
CREATE INDEX included ON t USING psi (key) INCLUDE (tier);
INSERT INTO t VALUES ('a', 'a');
INSERT INTO last_builds SELECT index, build, built_by FROM psi.builds;
ALTER TYPE tier ADD VALUE 'b';
INSERT INTO t VALUES ('b', 'b');
:check
ALTER TYPE tier RENAME VALUE 'a' TO 'x';
:check
ALTER TYPE tier ADD VALUE 'c';
:off
\c
ALTER TYPE tier RENAME VALUE 'c' TO 'y';
:on
SELECT name, needs_reindex FROM psi.indexes ORDER BY 1;

DROP TABLE t, last_builds;
SELECT count(*) FROM psi.bases;
SET client_min_messages = warning;
DROP SCHEMA lib, stranger CASCADE;
DROP FUNCTION quoted, pathed, "Two Deep", executed, operated, converted, aside, review, label;
DROP TYPE tier;
