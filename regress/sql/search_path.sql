-- A writer's search path chooses neither the code that runs as the owner nor the keys logged.
CREATE SCHEMA other;
CREATE FUNCTION other.lower(key text) RETURNS text IMMUTABLE RETURN 'z';
CREATE FUNCTION inlined(key text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT lower(key)';
CREATE FUNCTION called(key text) RETURNS text IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN lower(key); END';
CREATE OPERATOR ! (FUNCTION = called, RIGHTARG = text);
CREATE TABLE t (key text);
CREATE INDEX by_sql ON t USING psi (inlined(key));
CREATE INDEX by_plpgsql ON t USING psi (called(key));
CREATE INDEX by_operator ON t USING psi ((! key));
CREATE INDEX by_predicate ON t USING psi (lower(key)) WHERE inlined(key) < 'c' AND key <> '';
INSERT INTO t VALUES ('A');

\connect
SET search_path = other, pg_catalog, public;
INSERT INTO t VALUES ('B'), ('C');
DELETE FROM t WHERE key = 'A';
SHOW search_path;

\connect
SELECT name, test.agrees(index, test.letters()) FROM psi.indexes ORDER BY name;

-- Nor does the path of the build.
CREATE FUNCTION unqualified(key text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT called(key)';
SELECT test.error('CREATE INDEX ON t USING psi (unqualified(key))');
ALTER FUNCTION unqualified SET search_path = public;
CREATE INDEX by_setting ON t USING psi (unqualified(key));
SELECT test.agrees('by_setting', test.letters());

DROP TABLE t;
DROP OPERATOR ! (NONE, text);
DROP FUNCTION inlined, called, unqualified, other.lower;
DROP SCHEMA other;
