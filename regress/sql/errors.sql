-- A bad question gets an error that names the cause.
CREATE TABLE t (key text, amount int);
INSERT INTO t VALUES ('a', 1), ('b', 2);
CREATE INDEX i ON t USING psi (key) INCLUDE (amount) WITH (store = 'filter');
SELECT test.error('SELECT psi.' || call) FROM (VALUES
    ($$count('nothing', '{a}')$$), ($$count('nowhere.i', '{a}')$$), ($$count('t', '{a}')$$),
    ($$count('a.b.c', '{a}')$$), ($$count('"i', '{a}')$$), ($$count('', '{a}')$$),
    ($$count(NULL, '{a}')$$), ($$count('i', ARRAY[1])$$), ($$count('i', ARRAY[('a', 'b')])$$),
    ($$count('i', '{a}', protocol => 'rot13')$$), ($$count('i', '{a}', server => 'acme')$$),
    ($$sum('i', '{a}', 'nothing')$$), ($$sum('i', '{a}', NULL)$$),
    ($$sum('i', '{a}', 'amount', protocol => 'filter')$$), ($$sum('i', '{a}', 'amount', '{2}', protocol => 'shares')$$),
    ($$join('i', '{a}', '{nothing}')$$), ($$merge('t')$$), ($$verify(1)$$), ($$exchange('')$$)
) tried (call);

-- psi.verify finds storage that is out of step or damaged, and REINDEX mends it.
INSERT INTO t VALUES ('c', 3);
DELETE FROM t WHERE key = 'a';
UPDATE t SET amount = 20 WHERE key = 'b';
DELETE FROM psi.log;
SELECT * FROM psi.verify('i') ORDER BY 1;
REINDEX INDEX i;
UPDATE psi.blocks SET data = set_byte(data, 0, get_byte(data, 0) # 1);
SELECT psi.count('i', '{a}');
SELECT fault FROM psi.verify('i');
SELECT name, keys FROM psi.indexes;
DELETE FROM psi.builds;
SELECT psi.count('i', '{a}');
SELECT * FROM psi.verify('i');
SELECT name, keys, needs_reindex FROM psi.indexes;
REINDEX INDEX i;
SELECT test.agrees('i', test.letters());
DROP TABLE t;

-- A cast through text calls an input function without saying what its argument is.
SELECT 'pg_monitor'::text::psi.role_ref;
