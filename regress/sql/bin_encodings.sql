-- Every bin encoding answers as plain SQL does, or says why it cannot.
CREATE TABLE t (key int, amount int);
INSERT INTO t SELECT n, n FROM generate_series(1, 500) n;
CREATE INDEX links ON t USING psi (key) INCLUDE (amount) WITH (store = 'bins');
CREATE INDEX vbf ON t USING psi (key) INCLUDE (amount) WITH (store = 'bins', bin_encoding = 'vbf');
CREATE INDEX vbf_links ON t USING psi (key) INCLUDE (amount) WITH (bin_encoding = 'VBF_Links');
CREATE VIEW asked AS SELECT ARRAY(SELECT generate_series(0, 6000, 5)) AS keys;
CREATE VIEW answers AS
SELECT name, bin_encoding, pending > 0 AS pending,
    psi.count(name, asked.keys, protocol => 'bins'),
    ARRAY(SELECT key FROM psi.intersect(name, asked.keys, protocol => 'bins') ORDER BY 1)
        = ARRAY(SELECT DISTINCT key FROM t WHERE key = ANY (asked.keys) ORDER BY 1) AS as_in_sql,
    (SELECT count(*) FROM psi.verify(index)) AS faults
FROM psi.indexes, asked ORDER BY name;
TABLE answers;

-- Pending, merged, and grown past the shape of the bins. No worker merges an open transaction.
BEGIN;
DELETE FROM t WHERE key % 10 = 0;
UPDATE t SET amount = 0 WHERE key < 50;
INSERT INTO t VALUES (5, 7), (6000, 1), (NULL, 1);
TABLE answers;
SELECT count(psi.merge(index)) FROM psi.indexes;
TABLE answers;
INSERT INTO t SELECT n, 1 FROM generate_series(2001, 5000) n;
TABLE answers;
SELECT count(psi.merge(index)) FROM psi.indexes;
COMMIT;
TABLE answers;

-- Only links hold values. The protocols that read none from the bins still answer.
SELECT * FROM psi.join('vbf', '{5}'::int[], '{amount}', protocol => 'bins');
SELECT psi.sum('vbf_links', '{5}'::int[], 'amount', protocol => 'shares');
SELECT test.error($$SELECT psi.count('vbf', '{5}'::int[], protocol => 'shares')$$);
SELECT psi.sum('vbf', '{5}'::int[], 'amount', weights => '{2}', protocol => 'shares');
SELECT * FROM psi.join('vbf', '{5,10}'::int[], '{amount}') ORDER BY payload;
DELETE FROM t WHERE key > 100;
SELECT psi.sum('vbf_links', '{5,10,55}'::int[], 'amount');

-- A new encoding is in force from the next rebuild.
ALTER INDEX vbf RESET (bin_encoding);
SELECT bin_encoding, needs_reindex FROM psi.indexes WHERE name = 'vbf';
REINDEX INDEX vbf;
SELECT bin_encoding, needs_reindex FROM psi.indexes WHERE name = 'vbf';
SELECT psi.sum('vbf', '{5}'::int[], 'amount', weights => '{2}');

CREATE INDEX ON t USING psi (key) WITH (bin_encoding = 'cuckoo');
ALTER INDEX vbf_links SET (store = 'filter');
DROP VIEW answers, asked;
DROP TABLE t;
