-- After every kind of write, the answers are plain SQL's.
CREATE TABLE t (id int PRIMARY KEY, key text, amount int, note text);
INSERT INTO t VALUES (1, 'a', 10), (2, 'b', 20), (3, 'b', 30);
CREATE INDEX i ON t USING psi (key) INCLUDE (amount);
\set check 'SELECT test.agrees(''i'', test.letters());'
:check
INSERT INTO t VALUES (4, 'c', 40), (5, NULL, 50), (6, 'c', NULL);
:check
COPY t (id, key, amount) FROM STDIN;
7	d	70
8	e	-80
\.
:check
UPDATE t SET key = 'f' WHERE id IN (1, 2);
UPDATE t SET amount = amount + 1;
:check
DELETE FROM t WHERE id IN (3, 4, 5);
:check
MERGE INTO t USING (VALUES (1, 'g'), (7, NULL), (9, 'h')) new (id, key) ON t.id = new.id
    WHEN MATCHED AND new.key IS NULL THEN DELETE
    WHEN MATCHED THEN UPDATE SET key = new.key
    WHEN NOT MATCHED THEN INSERT VALUES (new.id, new.key, 90);
:check
INSERT INTO t VALUES (1, 'x', 0), (10, 'j', 100) ON CONFLICT DO NOTHING;
INSERT INTO t VALUES (2, 'k', 0), (11, 'l', 110) ON CONFLICT (id) DO UPDATE SET key = excluded.key;
:check
WITH gone AS (DELETE FROM t WHERE key = 'l' RETURNING *) INSERT INTO t SELECT 12, 'm', amount FROM gone;
:check
SELECT psi.sum('i', test.letters(), 'amount'), (SELECT sum(amount) FROM t) AS plain;

-- An update that leaves the key and the included columns alone logs nothing.
SELECT psi.merge('i');
UPDATE t SET note = 'changed', key = key || '';
SELECT keys, pending, skipped FROM psi.indexes;
UPDATE t SET key = NULL WHERE id = 1;
SELECT keys, pending, skipped FROM psi.indexes;
SELECT psi.merge('i');
SELECT keys, pending, skipped FROM psi.indexes;

-- The index sees the row that a BEFORE trigger leaves, and writes made as a replica.
CREATE FUNCTION redirect() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN new.key := 'n'; RETURN CASE WHEN new.id = 13 THEN new END; END $$;
CREATE TRIGGER redirect BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION redirect();
INSERT INTO t VALUES (13, 'x'), (14, 'y');
SET session_replication_role = replica;
INSERT INTO t VALUES (15, 'o');
RESET session_replication_role;
:check
DROP TABLE t;
DROP FUNCTION redirect;
