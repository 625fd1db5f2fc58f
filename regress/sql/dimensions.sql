-- Granting dimensions, their labels under epsilon, and what DDL does to them.
SELECT psi.create_partner('regress_agency');
CREATE TYPE tier AS ENUM ('tin', 'gold', 'unused');
CREATE DOMAIN year AS smallint;
CREATE COLLATION loose (provider = libc, locale = 'C');
UPDATE pg_collation SET collisdeterministic = false WHERE collname = 'loose';
CREATE TABLE t (key int, spend int, region text, tier tier, sold_on date, is_new boolean, born year,
    ratio float8, tags text[], town text COLLATE loose);
-- 50 keys are in the north and 49 in the south, which has the more rows.
INSERT INTO t SELECT n, n, CASE WHEN n <= 50 THEN 'north' ELSE 'south' END, 'gold', '2026-01-01', true, 1990
FROM generate_series(1, 99) n, generate_series(0, n / 51);
CREATE INDEX i ON t USING psi (key) INCLUDE (spend, region, tier, sold_on, is_new, born, ratio, tags, town);
CREATE INDEX bare ON t USING psi (key) INCLUDE (region) WITH (max_join_bytes = 0);
\set grants 'SELECT columns, dimensions, labels, groups_per_key AS groups, days_per_key AS days FROM psi.grants;'

-- The errors lead to a grant.
SELECT psi.grant('i', 'regress_agency', '{count}', exact => true, dimensions => '{key}');
SELECT psi.grant('i', 'regress_agency', '{count}', exact => true, dimensions => '{ratio}');
SELECT psi.grant('bare', 'regress_agency', '{count}', exact => true, dimensions => '{region}');
SELECT psi.grant('i', 'regress_agency', '{intersect,count}', dimensions => '{region}');
SELECT arguments, test.error(format('SELECT psi.grant(''i'', ''regress_agency'', %s)', arguments))
FROM unnest(ARRAY[
    $$'{count}', exact => true, dimensions => '{tags}'$$,
    $$'{count}', exact => true, dimensions => '{town}'$$,
    $$'{count}', exact => true, dimensions => '{region,NULL}'$$,
    $$'{count}', epsilon => 1, dimensions => '{ratio}'$$,
    $$'{intersect}', exact => true, dimensions => '{region}'$$,
    $$'{join,count}', '{spend}', dimensions => '{region}'$$,
    $$'{join,count}', '{region}', dimensions => '{region}'$$,
    $$'{count}', min_count => 2, dimensions => '{region}'$$,
    $$'{count}', epsilon => 1, groups_per_key => 0$$,
    $$'{count}', epsilon => 1, groups_per_key => -1$$,
    $$'{count}', epsilon => 1, groups_per_key => 2147483647$$,
    $$'{count}', epsilon => 1, days_per_key => 0$$,
    $$'{count}', epsilon => 1, days_per_key => 2147483647$$,
    $$'{count}', exact => true, groups_per_key => 0$$
]) arguments;
SELECT psi.grant('i', 'regress_agency', '{count,sum}', '{spend}', exact => true,
    dimensions => '{born,region,born}', groups_per_key => 2);
:grants

-- Labels are taken when a grant gets epsilon or names its dimensions, and at no other time.
SELECT psi.alter_grant('i', 'regress_agency', exact => false, epsilon => 1, bounds => '{"spend": [0, 100]}');
:grants
INSERT INTO t (key, region) VALUES (100, 'south');
SELECT psi.alter_grant('i', 'regress_agency', groups_per_key => 3, days_per_key => 2);
:grants
SELECT psi.alter_grant('i', 'regress_agency', dimensions => '{region,tier,sold_on,is_new}');
:grants
SET client_min_messages = warning;
SELECT psi.alter_grant('i', 'regress_agency', groups_per_key => NULL);

-- They follow renames, and no label joins them unasked.
ALTER TABLE t RENAME region TO area;
ALTER INDEX i RENAME TO j;
ALTER TYPE tier RENAME VALUE 'gold' TO 'it''s "gold"';
ALTER TYPE tier ADD VALUE 'later' BEFORE 'tin';
ALTER TYPE tier RENAME VALUE 'later' TO 'gold';
REINDEX INDEX CONCURRENTLY j;
:grants

-- A new type keeps the grant, and the owner is told if that spoils a dimension.
DROP INDEX bare;
ALTER TABLE t ALTER area TYPE varchar(9), ALTER sold_on TYPE timestamp;
ALTER TABLE t ALTER area TYPE int USING length(area), ALTER sold_on TYPE text;
ALTER TABLE t ALTER area TYPE float8;
SELECT psi.alter_grant('j', 'regress_agency', keys_per_day => 9);
SELECT psi.alter_grant('j', 'regress_agency', dimensions => '{area}');
SELECT psi.alter_grant('j', 'regress_agency', dimensions => '{is_new}');
:grants
SELECT psi.alter_grant('j', 'regress_agency', epsilon => NULL, min_count => 5);
:grants
SELECT psi.alter_grant('j', 'regress_agency', dimensions => NULL);
:grants

-- A dropped column takes its index and the grants along.
SELECT psi.alter_grant('j', 'regress_agency', dimensions => '{is_new}');
ALTER TABLE t DROP is_new;
SELECT count(*) FROM psi.rights;

DROP TABLE t;
DROP TYPE tier, year;
DROP COLLATION loose;
DROP ROLE regress_agency, psi_confined;
