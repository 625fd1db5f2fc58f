# Two builds on one table, as in a parallel restore, share one trigger and do not deadlock.

setup    { CREATE TABLE t (key text); INSERT INTO t VALUES ('a'); }
teardown { DROP TABLE t; }

# A writer keeps both builds waiting, so that they start together.
session writer
step write  { BEGIN; INSERT INTO t VALUES ('b'); }
step commit { COMMIT; }
step ask {
    INSERT INTO t VALUES ('c');
    SELECT test.agrees('i', test.letters()), test.agrees('j', test.letters()), count(*) AS triggers
    FROM pg_trigger WHERE tgrelid = 't'::regclass;
}

session first
step build_i { CREATE INDEX i ON t USING psi (key); }

session second
step build_j { CREATE INDEX j ON t USING psi (key); }
step done    { }

permutation write build_i build_j(build_i) commit done ask
