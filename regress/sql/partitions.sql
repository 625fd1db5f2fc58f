-- One index on a partitioned table is one set, through writes and through changes of partitions.
CREATE TABLE t (year int, key text, amount int) PARTITION BY RANGE (year);
CREATE INDEX i ON t USING psi (key) INCLUDE (amount) WHERE amount > 0;
CREATE TABLE last_build AS SELECT build FROM psi.builds;
CREATE FUNCTION state(OUT matches text, OUT total numeric, OUT rebuilt boolean, OUT leftovers bigint)
LANGUAGE plpgsql AS $$
BEGIN
    matches := test.agrees('i', test.letters());
    total := psi.sum('i', test.letters(), 'amount');
    ASSERT total = (SELECT coalesce(sum(amount), 0) FROM t WHERE amount > 0 AND key IS NOT NULL);
    UPDATE last_build SET build = b.build FROM psi.builds b
    WHERE b.index = 'i'::regclass AND b.build <> last_build.build;
    rebuilt := FOUND;
    leftovers := (SELECT count(*) FROM test.leftovers);
END
$$;
\set check 'SELECT * FROM state();'
:check

-- A key in two partitions counts once, with the rows of both.
CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (1) TO (2);
CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (2) TO (3) PARTITION BY HASH (key);
CREATE TABLE t2a PARTITION OF t2 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE t2b PARTITION OF t2 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE rest PARTITION OF t DEFAULT;
INSERT INTO t VALUES (1, 'a', 1), (2, 'a', 2), (2, 'b', 4), (2, 'c', 8), (9, 'd', 16), (1, NULL, 1);
:check
SELECT * FROM psi.join('i', '{a}'::text[], '{amount}') ORDER BY 2;
SELECT name, "table", keys, pending, skipped, needs_reindex FROM psi.indexes;

-- Writes straight to a partition, and rows that move.
INSERT INTO t1 VALUES (1, 'e', 32), (1, 'x', 0);
COPY t2 FROM STDIN (FORMAT csv);
2,f,64
\.
UPDATE t SET year = 2 WHERE key = 'e';
UPDATE t SET year = 8, key = 'g' WHERE key = 'b';
DELETE FROM t1 WHERE key = 'a';
:check
MERGE INTO t USING (VALUES ('c'), ('h')) s (key) ON t.key = s.key
WHEN MATCHED THEN UPDATE SET year = 1 WHEN NOT MATCHED THEN INSERT VALUES (2, s.key, 128);
SELECT psi.merge('i');
:check

-- A partition comes and goes with its rows, whatever its columns' order, and the secret stays.
CREATE TABLE t3 (gone int, amount int, key text, year int);
ALTER TABLE t3 DROP gone;
INSERT INTO t3 VALUES (256, 'a', 3), (512, 'j', 3), (-1, 'y', 3);
ALTER TABLE t ATTACH PARTITION t3 FOR VALUES FROM (3) TO (4);
UPDATE t SET year = 3 WHERE key = 'd';
:check
ALTER TABLE t DETACH PARTITION t2;
INSERT INTO t2 VALUES (2, 'k', 1024);
:check
TRUNCATE t1;
:check
DROP TABLE rest;
:check

-- What was detached has an index of its own.
SELECT test.agrees('t2_key_amount_idx', test.letters());
SELECT count(DISTINCT build) FROM psi.builds;
ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (2) TO (3);
:check
ALTER TABLE t DETACH PARTITION t3 CONCURRENTLY;
DELETE FROM t3 WHERE key = 'j';
:check
SELECT test.agrees('t3_key_amount_idx', test.letters());
ALTER TABLE t ATTACH PARTITION t3 FOR VALUES FROM (3) TO (4);
SELECT name FROM psi.indexes;

-- All of it can be undone.
BEGIN;
TRUNCATE t2;
INSERT INTO t VALUES (2, 'm', 1);
SAVEPOINT s;
DROP TABLE t3;
:check
ROLLBACK TO s;
ALTER TABLE t DETACH PARTITION t2;
:check
TRUNCATE t;
:check
DROP TABLE t1, t;
ROLLBACK;
:check

-- A table that is created in the same transaction is truncated in place.
BEGIN;
CREATE TABLE t4 PARTITION OF t FOR VALUES FROM (4) TO (5);
INSERT INTO t VALUES (4, 'n', 1);
TRUNCATE t4;
INSERT INTO t VALUES (4, 'o', 2048);
COMMIT;
:check

-- Other triggers may write to a partition while it is truncated.
CREATE FUNCTION refill() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO t4 VALUES (4, TG_ARGV[0], 4096);
    RETURN NULL;
END
$$;
CREATE TRIGGER a1 BEFORE TRUNCATE ON t4 EXECUTE FUNCTION refill('p');
CREATE TRIGGER z1 BEFORE TRUNCATE ON t4 EXECUTE FUNCTION refill('q');
CREATE TRIGGER a2 AFTER TRUNCATE ON t4 EXECUTE FUNCTION refill('r');
CREATE TRIGGER z2 AFTER TRUNCATE ON t4 EXECUTE FUNCTION refill('s');
TRUNCATE t4;
:check

-- A partition that a cascade takes cannot be read first, so the rest are built afresh.
CREATE SCHEMA s;
ALTER TABLE t3 SET SCHEMA s;
DROP SCHEMA s CASCADE;
:check
DROP TABLE t2;
:check

-- Truncating the whole table draws a new secret.
INSERT INTO t VALUES (1, 'a', 1);
TRUNCATE t;
:check
DROP TABLE t, last_build;
SELECT * FROM test.leftovers;
DROP FUNCTION state, refill;
