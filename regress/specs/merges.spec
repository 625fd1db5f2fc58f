# A merge holds up only other merges.

setup {
    CREATE TABLE t (key text);
    CREATE INDEX i ON t USING psi (key);
    INSERT INTO t VALUES ('a'), ('b');
}
teardown { DROP TABLE t; }

session first
step begin    { BEGIN; }
step merge    { SELECT psi.merge('i'); }
step insert   { INSERT INTO t VALUES ('c'), ('d'); }
step commit   { COMMIT; }
step rollback { ROLLBACK; }

session second
step other_merge { SELECT psi.merge('i'); }

session other
step write { INSERT INTO t VALUES ('c'); DELETE FROM t WHERE key = 'a'; }
step ask   { SELECT test.compare('i', test.letters()), pending FROM psi.indexes; }

permutation begin merge write ask other_merge commit ask
permutation begin merge write other_merge rollback ask

# Writers of one key do not wait for each other, and a merge leaves what it cannot see.
permutation begin insert write other_merge ask commit ask other_merge ask
