-- Making and changing grants with epsilon.
SELECT psi.create_partner('regress_agency');
CREATE ROLE regress_loose LOGIN;
CREATE TABLE t (key int, spend numeric(12, 2), items int, tier text);
INSERT INTO t SELECT n % 400, n % 250 - 0.01, n % 3, 'gold' FROM generate_series(1, 800) n;
INSERT INTO t VALUES (1, 1000000, -7, NULL), (2, 'NaN', NULL, NULL);
CREATE INDEX i ON t USING psi (key) INCLUDE (spend, items, tier);
\set grants 'SELECT columns, exact, epsilon, epsilon_per_month AS month, epsilon_left AS left, bounds, capacity, capacity_left FROM psi.grants;'

-- The errors lead to a grant.
SELECT psi.grant('i', 'regress_agency', '{count,sum}');
SELECT psi.grant('i', 'regress_loose', '{count,sum}', epsilon => 1);
SELECT psi.grant('i', 'regress_agency', '{count,sum}', epsilon => 1);
SELECT psi.grant('i', 'regress_agency', '{sum}', '{spend,items}', epsilon => 1, bounds => '{"items": [0, 9]}');
SELECT psi.grant('i', 'regress_agency', '{count,sum}', epsilon => 1, bounds => '{"spend": [0, 500], "*": [0, 20]}');
:grants

SELECT arguments, test.error(format('SELECT psi.grant(''i'', ''regress_agency'', %s)', arguments))
FROM (
    SELECT format($$'{count}', epsilon => '%s'$$, bad) FROM unnest('{NaN,Infinity,-Infinity,0,-1,1e-7,1e7}'::text[]) bad
    UNION ALL SELECT $$'{count}', epsilon => 1, $$ || rest FROM unnest(ARRAY[
        $$epsilon_per_month => 'NaN'$$, 'epsilon_per_month => 0.5', 'capacity => 0', 'capacity => -1',
        'capacity => 9223372036854775807', 'min_count => 5', 'exact => true', $$protocols => '{shares}'$$]) rest
    UNION ALL SELECT format($$'{count,%s}', epsilon => 1$$, kind) FROM unnest('{intersect,join,weighted_sum}'::text[]) kind
    UNION ALL SELECT $$'{count}', exact => true, $$ || rest FROM unnest(ARRAY[
        'epsilon_per_month => 1', $$bounds => '{}'$$, 'capacity => 10']) rest
    UNION ALL SELECT format($$'{sum}', epsilon => 1, bounds => '%s'$$, bad) FROM unnest(ARRAY[
        'null', '[0, 1]', '{"spend": 5}', '{"spend": [5]}', '{"spend": [0, 1, 2]}', '{"spend": [0, "NaN"]}',
        '{"spend": [null, 1]}', '{"spend": [0, 1e99]}', '{"spend": [0, 1e40]}', '{"spend": [2, 1]}',
        '{"spend": [0, 0.001]}', '{"*": [-1, 1]}', '{"tier": [0, 1]}', '{"key": [0, 1]}']) bad
) given (arguments);

-- psi.alter_grant keeps what it does not name. The columns follow the bounds, unless they were chosen.
SELECT psi.alter_grant('i', 'regress_agency', epsilon => 0.5);
SELECT psi.alter_grant('i', 'regress_agency', bounds => '{"spend": [-0.5, 2.25], "items": [0, 1e6]}', capacity => 300);
:grants
SET client_min_messages = warning;
SELECT psi.alter_grant('i', 'regress_agency', columns => '{items}', epsilon_per_month => NULL, capacity => NULL);
SELECT psi.alter_grant('i', 'regress_agency', bounds => '{"spend": [0, 1]}');
ALTER TABLE t RENAME items TO pieces;
:grants
SELECT psi.alter_grant('i', 'regress_agency', epsilon => NULL);
SELECT psi.alter_grant('i', 'regress_agency', epsilon => NULL, exact => true);
:grants
SELECT psi.alter_grant('i', 'regress_agency', epsilon => 2, bounds => '{"pieces": [0, 5]}');
SELECT psi.alter_grant('i', 'regress_agency', epsilon => 2, bounds => '{"pieces": [0, 5]}', exact => false);
:grants

-- The role does not see the room that is left, and is served only in a confined session.
SET ROLE regress_agency;
:grants
SELECT test.error($$SELECT psi.describe('i')$$);
RESET ROLE;

-- It holds no other grant on the table, in either order and by any membership.
CREATE INDEX j ON t USING psi (tier, key);
CREATE ROLE regress_group;
CREATE ROLE regress_analyst NOINHERIT IN ROLE regress_agency, regress_group;
SELECT psi.grant('j', 'regress_agency', '{intersect}');
SELECT psi.grant('j', 'regress_agency', '{count}', epsilon => 1);
SELECT psi.grant('j', 'psi_confined', '{intersect}');
SELECT psi.grant('i', 'regress_group', '{intersect}');
SELECT psi.revoke('i', 'regress_agency');
SELECT psi.grant('i', 'regress_group', '{intersect}');
SELECT psi.grant('j', 'regress_agency', '{count}', epsilon => 1);
DROP ROLE regress_analyst;
RESET client_min_messages;
SELECT psi.grant('j', 'regress_agency', '{count}', epsilon => 1);

-- A tree of partitions is one table, and its owner holds every grant.
CREATE TABLE p (key int) PARTITION BY LIST (key);
CREATE TABLE p1 PARTITION OF p DEFAULT;
CREATE INDEX whole ON p USING psi (key);
CREATE INDEX part ON p1 USING psi ((-key));
SELECT psi.grant('part', 'regress_agency', '{intersect}');
SELECT psi.grant('whole', 'regress_agency', '{count}', epsilon => 1);
SELECT psi.revoke('part', 'regress_agency');
ALTER TABLE p1 OWNER TO regress_agency;
SELECT psi.grant('whole', 'regress_agency', '{count}', epsilon => 1);

DROP TABLE t, p;
DROP ROLE regress_agency, regress_loose, regress_group, psi_confined;
