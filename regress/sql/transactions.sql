-- Changes, merges and builds commit and roll back with their transaction.
CREATE TABLE t (key text, amount int);
INSERT INTO t VALUES ('a', 1), ('b', 2);
CREATE INDEX i ON t USING psi (key) INCLUDE (amount);
\set check 'SELECT test.agrees(''i'', test.letters());'
BEGIN;
INSERT INTO t VALUES ('c', 3);
DELETE FROM t WHERE key = 'a';
:check
SELECT psi.merge('i');
ROLLBACK;
:check

BEGIN;
INSERT INTO t VALUES ('d', 4);
SAVEPOINT s;
UPDATE t SET key = 'e';
SELECT psi.merge('i');
:check
ROLLBACK TO s;
INSERT INTO t VALUES ('f', 6), ('g', 1 / (SELECT count(*) - 3 FROM t));
ROLLBACK TO s;
TRUNCATE t;
INSERT INTO t VALUES ('h', 8);
:check
ROLLBACK TO s;
REINDEX INDEX i;
ROLLBACK TO s;
INSERT INTO t VALUES ('i', 9);
RELEASE s;
COMMIT;
:check

BEGIN;
INSERT INTO t VALUES ('j', 10);
PREPARE TRANSACTION 'psi';
:check
COMMIT PREPARED 'psi';
:check

BEGIN ISOLATION LEVEL SERIALIZABLE;
DELETE FROM t WHERE key = 'j';
SELECT psi.merge('i');
:check
COMMIT;

BEGIN READ ONLY;
SELECT test.compare('i', test.letters());
SELECT psi.merge('i');
ROLLBACK;

-- A build reads rows that its transaction's snapshot may not show.
BEGIN ISOLATION LEVEL REPEATABLE READ;
REINDEX INDEX i;
SELECT test.error($$SELECT psi.count('i', '{a}')$$);
COMMIT;
:check

-- In the middle of a write, the table is ahead of the log.
INSERT INTO t SELECT 'k', psi.count('i', '{k}') FROM generate_series(1, 2);
CREATE FUNCTION rebuild() RETURNS boolean LANGUAGE plpgsql
    AS $$ BEGIN REINDEX INDEX i; RETURN true; END $$;
SELECT test.error('DELETE FROM t WHERE key IS NOT NULL AND rebuild()');
:check

-- A table that is new in the transaction is truncated in place.
BEGIN;
CREATE TABLE fresh (key text);
CREATE INDEX j ON fresh USING psi (lower(key)) WHERE key <> 'C';
INSERT INTO fresh VALUES ('A');
TRUNCATE fresh;
INSERT INTO fresh VALUES ('B'), ('C');
COMMIT;
SELECT test.agrees('j', test.letters());
DROP TABLE t, fresh;
DROP FUNCTION rebuild;

-- In the middle of a write, the log can hold a row's removal before its insertion.
CREATE TABLE nested (key text);
CREATE INDEX nested_keys ON nested USING psi (key);
CREATE FUNCTION delete_and_merge() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM nested WHERE key = 'b';
    RAISE NOTICE '%', test.error('SELECT psi.merge(''nested_keys'')');
    RETURN NULL;
END
$$;
CREATE TRIGGER early AFTER INSERT ON nested
    FOR EACH ROW WHEN (new.key = 'a') EXECUTE FUNCTION delete_and_merge();
INSERT INTO nested VALUES ('a'), ('b');
SELECT test.agrees('nested_keys', test.letters());
DROP TABLE nested;
DROP FUNCTION delete_and_merge;
