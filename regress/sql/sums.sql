-- Sums are exact, over all rows of each distinct key.
CREATE TABLE t (key text, big bigint, price numeric(12, 2), ratio float8, loose numeric, note text);
INSERT INTO t (key, big) VALUES ('a', 10), ('a', 20), ('b', 5), ('n', NULL);
CREATE INDEX i ON t USING psi (key) INCLUDE (big, price, ratio, loose, note);
SELECT psi.count('i', '{a,a,a,z}'), psi.sum('i', '{a,a,a,z}', 'big'), psi.sum('i', '{a,n}', '*');
DELETE FROM t WHERE big = 10;
SELECT psi.count('i', '{a,a,a,z}'), psi.sum('i', '{a,a,a,z}', 'big');
SELECT psi.sum('i', '{z}', 'big') AS no_overlap, psi.sum('i', '{}', 'big') AS no_keys;
INSERT INTO t (key, big, price, ratio, loose) VALUES
    ('c', 9223372036854775807, 0.10, 0.285, 1.005), ('d', 9223372036854775807, 0.20, 1e15, -1e-9),
    ('e', -7, 19.99, -0.005, 1e25), ('f', 2, NULL, NULL, NULL);
SELECT psi.sum('i', '{c,d}', 'big'), psi.sum('i', '{e,f}', 'big'), psi.sum('i', '{c,d,e}', 'price');

-- Floats and plain numerics need a scale, and are rounded to it row by row.
SELECT psi.sum('i', '{c}', 'ratio');
SELECT psi.sum('i', '{c}', 'note');
ALTER INDEX i SET (scale = 2);
REINDEX INDEX i;
SELECT psi.sum('i', '{c,d,e}', 'ratio'), sum(round(ratio::numeric, 2)) AS plain FROM t;
SELECT psi.sum('i', '{c,d,e}', 'loose'), sum(round(loose, 2)) AS plain FROM t;

-- A value that cannot be summed is still written; only its column's sums fail, while it is there.
INSERT INTO t (key, price, ratio, loose) VALUES ('g', 'NaN', 'Infinity', 1e1000);
SELECT psi.sum('i', '{c}', 'price');
SELECT test.error($$SELECT psi.sum('i', '{c}', 'ratio')$$);
SELECT test.error($$SELECT psi.sum('i', '{c}', 'loose')$$);
SELECT test.agrees('i', test.letters());
DELETE FROM t WHERE key = 'g';
SELECT psi.sum('i', '{c}', 'price');
DROP TABLE t;

CREATE TABLE t AS SELECT n AS key, n AS value FROM generate_series(1, 10000) n;
CREATE INDEX i ON t USING psi (key) INCLUDE (value);
SELECT psi.count('i', keys), psi.sum('i', keys, 'value')
FROM (SELECT ARRAY(SELECT generate_series(5001, 15000)) AS keys) given;
DROP TABLE t;
