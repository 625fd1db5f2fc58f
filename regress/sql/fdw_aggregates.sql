-- Counts and sums over key IN (...) work for a partner who may only aggregate.
CREATE ROLE regress_partner LOGIN;
CALL test.loopback('acme', 'regress_partner');
CREATE SCHEMA near;
CREATE SCHEMA far;
CREATE TABLE t (k text, n int, big bigint, spend numeric(12,2), f float8);
INSERT INTO t VALUES ('a', 1, 9223372036854775807, 0.10, 0.125), ('a', 2, 9223372036854775807, 0.20, 1),
    ('b', -4, NULL, 19.99, 2), ('c', 8, 1, 5, 4), (NULL, 16, 1, 7, 8);
CREATE INDEX m ON t USING psi (k) INCLUDE (n, big, spend, f) WITH (scale = 1);
CREATE INDEX pairs ON t USING psi (k, n) INCLUDE (spend);
CREATE VIEW near.m AS TABLE t;
CREATE VIEW near.pairs AS TABLE t;
SELECT count(psi.grant(index, 'regress_partner', '{count,sum}', exact => true)) FROM psi.indexes;
IMPORT FOREIGN SCHEMA public FROM SERVER acme INTO far;
CREATE TABLE l (id int PRIMARY KEY, k text);
INSERT INTO l VALUES (1, 'a'), (2, 'a'), (3, 'b'), (4, 'z'), (5, NULL);
ANALYZE l;

\connect
SELECT sum(n), pg_typeof(sum(n)), sum(big), sum(spend), count(*) FROM far.m WHERE k IN (SELECT k FROM l);
EXPLAIN (VERBOSE, COSTS OFF)
SELECT count(DISTINCT k), sum(spend) / count(*) FROM far.m WHERE k IN (SELECT k FROM l) HAVING sum(n) < 0;

\pset format unaligned
\pset tuples_only on
SELECT query || E'\n    ' || asked || ': ' || coalesce(rows, 'no rows') FROM (VALUES
    ($$SELECT count(DISTINCT k) FROM far.m WHERE k IN (SELECT DISTINCT k FROM l)$$),
    ($$SELECT count(k), sum(n) + 1 FROM far.m WHERE k = ANY ('{a,a,c,NULL}')$$),
    ($$SELECT sum(n) FROM far.m WHERE k = 'a' HAVING sum(n) > 3$$),
    ($$SELECT count(*) FROM far.m WHERE EXISTS (SELECT FROM l JOIN l o USING (id) WHERE o.k = m.k)$$),
    ($$SELECT count(*) FROM far.m WHERE k = 'a' AND EXISTS (SELECT FROM l WHERE l.k = m.k AND id > 2)$$),
    ($$SELECT count(DISTINCT (k, n)), sum(spend) FROM far.pairs WHERE (k, n) IN (SELECT k, id FROM l)$$),
    ($$SELECT g, (SELECT count(*) FROM far.m WHERE k IN (SELECT k FROM l WHERE id = g)) FROM generate_series(2, 3) g$$)
) queries (query), test.same(query);
\pset format aligned
\pset tuples_only off

-- Over no matches or only NULLs a sum is NULL, and a float is summed at the index's scale.
SELECT * FROM test.same($$SELECT sum(n), count(*) FROM far.m WHERE k = 'z'$$);
SELECT * FROM test.same($$SELECT sum(n) FROM far.m WHERE k IN (SELECT k FROM l WHERE false)$$);
SELECT * FROM test.same($$SELECT sum(big), count(big), avg(big) FROM far.m WHERE k = 'b'$$);
SELECT psi.sum('m', ARRAY['z'], 'n', server => 'acme');
SELECT sum(f), pg_typeof(sum(f)) FROM far.m WHERE k = 'a';

-- Whatever else would change the rows that are counted is refused.
SELECT test.error(query) FROM (VALUES
    ($$SELECT sum(n) FROM far.m WHERE k IN (SELECT k FROM l) AND spend > 1$$),
    ($$SELECT sum(n) FROM far.m WHERE k IN (SELECT k FROM l) AND k <> 'a'$$),
    ($$SELECT sum(n) FROM far.m WHERE (k, n) IN (SELECT k, id FROM l)$$),
    ($$SELECT sum(n) FROM far.m WHERE k IN (SELECT k FROM l) GROUP BY k$$),
    ($$SELECT sum(n) FILTER (WHERE k = 'a') FROM far.m WHERE k IN (SELECT k FROM l)$$),
    ($$SELECT sum(DISTINCT n) FROM far.m WHERE k IN (SELECT k FROM l)$$),
    ($$SELECT sum(n) FROM far.m JOIN l USING (k)$$),
    ($$SELECT count(DISTINCT k) FROM far.pairs WHERE (k, n) IN (SELECT k, id FROM l)$$)
) queries (query);
SELECT psi.grant('m', 'regress_partner', '{count}', exact => true);
SELECT count(*) FROM far.m WHERE k = 'a';

-- A withheld answer is an error.
SELECT psi.grant('m', 'regress_partner', '{count,sum}', min_count => 3);
SELECT left(test.error($$SELECT coalesce(sum(n), 0) FROM far.m WHERE k IN (SELECT k FROM l)$$), 5);
SELECT sum(n) FROM far.m WHERE k IN ('a', 'b', 'c');

-- A partner who may join adds up here what the owner may not, or would round.
SELECT psi.grant('m', 'regress_partner', '{join,sum}');
SELECT * FROM test.same($$SELECT sum(f) FROM far.m WHERE k = 'a'$$);
SELECT * FROM test.same($$SELECT sum(n) FROM far.m WHERE k IN (SELECT k FROM l) AND spend > 1$$);
SELECT psi.grant('m', 'regress_partner', '{intersect,join}');
SELECT * FROM test.same($$SELECT sum(n), count(*) FROM far.m WHERE k IN (SELECT k FROM l)$$);
SELECT * FROM test.same($$SELECT count(DISTINCT k) FROM far.m WHERE k IN (SELECT k FROM l)$$);

-- Who adds up makes no difference over no matches.
SELECT sum(n), sum(spend), sum(f) + 1 AS more, rank() OVER (ORDER BY sum(big)), generate_series(1, 2)
FROM far.m WHERE k IN (SELECT k FROM l WHERE id > 3) HAVING sum(n) IS NULL ORDER BY 2;
SELECT sum(n) FROM far.m WHERE k = ANY (ARRAY(SELECT k FROM l WHERE id > 3));
SELECT * FROM test.same($$SELECT sum(n) FROM far.m JOIN l USING (k) WHERE id > 3$$);

SET client_min_messages = warning;
DROP SERVER acme CASCADE;
DROP SCHEMA near, far CASCADE;
DROP TABLE t, l;
DROP ROLE regress_partner;
