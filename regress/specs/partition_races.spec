# Partitions that come and go while other sessions write, rebuild, or keep a snapshot.

setup {
    CREATE TABLE t (part int, key text) PARTITION BY LIST (part);
    CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
    CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2);
    CREATE TABLE t3 (key text, part int);
    INSERT INTO t VALUES (1, 'a'), (2, 'a'), (2, 'b');
    INSERT INTO t3 VALUES ('c', 3);
    CREATE INDEX i ON t USING psi (key) WITH (store = 'filter');
}
teardown { DROP TABLE IF EXISTS t, t2, t3; }

session reader
step snapshot   { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_am LIMIT 0; }
step ask        { SELECT test.compare('i', test.letters()); }
step refused    { SELECT test.error('SELECT psi.count(''i'', test.letters())'); }
step own_attach { ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3); }
step finish     { COMMIT; }

session writer
step begin  { BEGIN; }
step write  { INSERT INTO t2 VALUES (2, 'd'); DELETE FROM t2 WHERE key = 'b'; }
step write3 { INSERT INTO t3 VALUES ('e', 3); }
step commit { COMMIT; }

session owner
step hold     { BEGIN; }
step attach   { ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3); }
step create   { CREATE TABLE t4 PARTITION OF t FOR VALUES IN (4); }
step detach   { ALTER TABLE t DETACH PARTITION t2 CONCURRENTLY; }
step truncate { TRUNCATE t2; }
step rewrite  { ALTER TABLE t ADD noise float8 DEFAULT random(); }
step release  { COMMIT; }

session builder
step merge   { SELECT psi.merge('i'); }
step reindex { REINDEX INDEX i; }

# A snapshot from before a change is refused, unless the new partition was empty.
permutation snapshot attach refused finish ask
permutation snapshot truncate refused finish ask
permutation snapshot rewrite refused finish ask
permutation snapshot create write ask finish ask
permutation snapshot write3 own_attach refused finish ask

# A write is wholly before a change of partitions, or wholly after it.
permutation begin write detach commit ask
permutation begin write3 attach commit ask
permutation hold attach write3 release ask

# A change that commits after a merge is applied to its blocks, and a rebuild waits for one.
permutation hold attach merge reindex ask release ask
permutation hold truncate reindex release ask
