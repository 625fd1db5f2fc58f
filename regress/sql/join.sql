-- psi.join returns every matching row, each value as to_jsonb would give it.
CREATE TABLE t (key text, number int, label text, raw bytea);
INSERT INTO t VALUES ('a', 0, 'red', '\x610000'), ('a', NULL, '', ''), ('c', 3, NULL, NULL);
CREATE INDEX i ON t USING psi (key) INCLUDE (number, label, raw) WITH (max_join_bytes = 64);
INSERT INTO t VALUES ('b', -1, repeat('long', 10), '\x00');
SELECT * FROM psi.join('i', '{a,a,b,z}', '{number,label,raw}') ORDER BY 1, 2;

-- A key that outgrows the limit is written all the same, and spoils only that column's joins.
INSERT INTO t VALUES ('d', 4, repeat('x', 5000000));
SELECT * FROM psi.join('i', '{c}', '{label}');
SELECT * FROM psi.join('i', '{c,d}', '{number}') ORDER BY 1;
SELECT test.agrees('i', test.letters());
SELECT * FROM psi.join('i', '{a}', '{}');
SELECT * FROM psi.join('i', '{a}', '{number,NULL}');
DROP TABLE t;
