-- Options are checked when they are given, and take effect at the next build.
CREATE TABLE t (key text, number int);
INSERT INTO t VALUES ('A', 1);
CREATE INDEX i ON t USING psi (key) INCLUDE (number) WITH (store = 'filter');
\set options 'SELECT "normalize", store, curve, false_match_bits, max_join_bytes, scale, needs_reindex, psi.count(''i'', ''{a,b}'') FROM psi.indexes;'
:options
ALTER INDEX i SET (
    normalize = casefold, curve = ristretto255, false_match_bits = 50, max_join_bytes = 0, scale = 2
);
INSERT INTO t VALUES ('B', 2);
:options
SELECT * FROM psi.verify('i');
REINDEX INDEX i;
:options
SELECT * FROM psi.join('i', '{a}', '{number}');
ALTER INDEX i RESET (scale);
SELECT scale, needs_reindex FROM psi.indexes;

CREATE INDEX ON t USING psi (key) WITH (fillfactor = 50);
CREATE INDEX ON t USING psi (key) WITH (scale = 1, scale = 2);
CREATE INDEX ON t USING psi (key) WITH (normalize = 'soundex');
CREATE INDEX ON t USING psi (key) WITH (normalize = 'none,none');
CREATE INDEX ON t USING psi (number) WITH (normalize = 'email');
CREATE INDEX ON t USING psi (key) WITH (phone_region = 'Atlantis');
CREATE INDEX ON t USING psi (key) WITH (curve = 'p256');
CREATE INDEX ON t USING psi (key) WITH (false_match_bits = 200);
CREATE INDEX ON t USING psi (key) WITH (max_join_bytes = 8193);
CREATE INDEX ON t USING psi (key) WITH (scale = 'two');
SELECT test.error($$CREATE INDEX ON t USING psi (key) WITH (store = 'heap')$$);

-- What could not be built is refused at once, and leaves no invalid index.
ALTER INDEX i SET (normalize = 'none,none');
CREATE INDEX CONCURRENTLY ON t USING psi (number) WITH (normalize = 'email');
SELECT name FROM psi.indexes;
DROP TABLE t;
