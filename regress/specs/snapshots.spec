# A reader that keeps its snapshot gets that snapshot's answers, or a serialization failure.

setup {
    CREATE TABLE t (key text);
    INSERT INTO t VALUES ('a'), ('b');
    CREATE INDEX i ON t USING psi (key);
    INSERT INTO t VALUES ('c');
}
teardown { DROP TABLE t; }

session reader
step begin     { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_am LIMIT 0; }
step ask       { SELECT test.compare('i', test.letters()); }
step refused   { SELECT test.error('SELECT psi.count(''i'', test.letters())'); }
step own_write { INSERT INTO t VALUES ('r'); }
step own_merge { SELECT test.error('SELECT psi.merge(''i'')'); }
step own_build { REINDEX INDEX i; }
step commit    { COMMIT; }
# One statement at READ COMMITTED, held up after it has taken its snapshot.
step statement {
    SELECT pg_advisory_xact_lock(1), psi.count('i', test.letters()), (SELECT count(*) FROM t) AS plain;
}

session writer
step write    { INSERT INTO t VALUES ('d'), ('e'); DELETE FROM t WHERE key = 'a'; }
step merge    { SELECT psi.merge('i'); }
step vacuum   { VACUUM (TRUNCATE false) psi.blocks, psi.log, psi.builds; }
step reindex  { REINDEX INDEX i; }
step truncate { TRUNCATE t; }
step hold     { SELECT pg_advisory_lock(1); }
step release  { SELECT pg_advisory_unlock(1); }

permutation begin write ask merge vacuum ask own_write ask commit ask
permutation begin write reindex refused commit ask
permutation begin truncate refused commit ask

# The reader's own build takes in what its snapshot does not show, and its own merge does not.
permutation begin write own_build refused commit ask
permutation begin write own_write own_merge ask commit ask merge ask
permutation begin write merge own_merge ask commit ask

permutation hold statement write merge release
