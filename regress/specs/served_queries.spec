# A partner's query waits for a rebuild and then uses it, and holds off the next until it ends.

setup {
    CREATE TABLE t (key text);
    INSERT INTO t VALUES ('a');
    CREATE INDEX i ON t USING psi (key);
    CREATE TABLE replies (build bytea);
}
teardown { DROP TABLE t, replies; }

session partner
step open   { BEGIN; SELECT test.open('i'); }
step chain  { COMMIT AND CHAIN; }
step greet  { INSERT INTO replies SELECT test.greet(); }
step check  { SELECT build IN (SELECT build FROM psi.builds) AS is_current_build FROM replies; }
step commit { COMMIT; }

session owner
step begin        { BEGIN; }
step truncate     { TRUNCATE t; }
step reindex      { REINDEX INDEX i; }
step concurrently { REINDEX INDEX CONCURRENTLY i; }
step finish       { COMMIT; }

permutation open chain begin truncate greet finish check commit
permutation open chain begin reindex greet finish check commit
permutation open chain concurrently greet check commit
permutation open chain greet reindex check commit
