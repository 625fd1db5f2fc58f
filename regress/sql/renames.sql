-- Answers and grants follow every rename.
CREATE ROLE regress_partner;
CREATE TABLE t (key text, amount int, tier text);
INSERT INTO t VALUES ('a', 1, 'gold');
CREATE INDEX i ON t USING psi (key) INCLUDE (amount, tier);
SELECT psi.grant('i', 'regress_partner', '{join}', columns => '{tier}');
\set grants 'SELECT schema, name, role, columns FROM psi.grants;'
REINDEX INDEX CONCURRENTLY i;
ALTER INDEX i RENAME TO j;
ALTER TABLE t RENAME TO u;
ALTER TABLE u RENAME key TO email;
ALTER TABLE u RENAME tier TO level;
ALTER ROLE regress_partner RENAME TO regress_agency;
:grants
INSERT INTO u VALUES ('b', 2, 'silver');
SELECT test.agrees('j', test.letters());
SELECT psi.count('i', '{a}');

CREATE SCHEMA "Other";
ALTER TABLE u SET SCHEMA "Other";
ALTER TABLE "Other".j RENAME TO "My Index";
BEGIN;
ALTER INDEX "Other"."My Index" RENAME TO undone;
ROLLBACK;
:grants
SELECT test.agrees('"Other"."My Index"', test.letters());

-- A name needs its schema only if the caller may ask several indexes of that name.
CREATE TABLE t (key text);
CREATE INDEX "My Index" ON t USING psi (key);
SELECT psi.count('"My Index"', '{a}');
SELECT psi.count('PUBLIC."My Index"', '{a}'), psi.count('"Other"."My Index"', '{a}');
SET ROLE regress_agency;
SELECT position('"Other"' IN psi.describe('"My Index"')) > 0 AS finds_the_granted_one;
RESET ROLE;
DROP TABLE t, "Other".u;
DROP SCHEMA "Other";
DROP ROLE regress_agency;
