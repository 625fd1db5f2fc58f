-- psi.sample, and the grant that allows it.
CREATE TABLE t AS SELECT n % 50 AS key FROM generate_series(1, 80) n;
CREATE INDEX i ON t USING psi (key);
DELETE FROM t WHERE key = 45;
INSERT INTO t VALUES (60);

SELECT n, count(*), count(DISTINCT key) AS "distinct", bool_and(key >= 40 AND key IN (TABLE t)) AS match
FROM unnest('{1,9,10,11,9223372036854775807}'::bigint[]) n,
    psi.sample('i', ARRAY(SELECT generate_series(40, 70)) || '{41,41,NULL}', n)
GROUP BY n ORDER BY n;
SELECT psi.sample('i', '{70,71}'::int[], 1);
SELECT psi.sample('i', '{}'::int[], 1);
SELECT n, test.error(format('SELECT psi.sample(''i'', ''{1}''::int[], %L)', n))
FROM unnest('{0,-1,NULL}'::int[]) n;

CREATE ROLE regress_partner LOGIN;
SELECT arguments, test.error(format('SELECT psi.grant(''i'', ''regress_partner'', %s)', arguments))
FROM unnest(ARRAY[
    $$'{sample}', sample_size => 0$$,
    $$'{sample}', sample_size => -1$$,
    $$'{intersect}', sample_size => 3$$,
    $$'{sample,count}', sample_size => 3$$,
    $$'{sample,count}', sample_size => 3, min_count => 5$$,
    $$'{sample,count}', sample_size => 3, epsilon => 1$$,
    $$'{sample}', sample_size => 3, protocols => '{bins}'$$
]) arguments;
SELECT psi.grant('i', 'regress_partner', '{sample}');
SELECT psi.alter_grant('i', 'regress_partner', sample_size => 3);
SELECT psi.alter_grant('i', 'regress_partner', keys_per_day => 100);

CALL test.loopback('home', 'regress_partner');
SELECT count(*) FROM psi.sample('i', '{1,2,3,4,5,99}'::int[], 3, 'home');
SELECT psi.sample('i', '{1,2,3,4,5,99}'::int[], 4, 'home');
SELECT psi.intersect('i', '{1}'::int[], 'home');
SELECT psi.count('i', '{1}'::int[], 'home');
SELECT queries, sample_size, keys_left FROM psi.grants;
SELECT query, keys, sample_size, protocol FROM psi.audit WHERE index = 'i'::regclass;

-- The size goes with the right.
SELECT psi.alter_grant('i', 'regress_partner', queries => '{intersect}');
SELECT queries, sample_size FROM psi.grants;
SELECT psi.sample('i', '{1}'::int[], 1, 'home');

DROP SERVER home CASCADE;
DROP TABLE t;
SELECT psi.prune_audit('infinity') > 0;
DROP ROLE regress_partner;
