# CREATE INDEX CONCURRENTLY and REINDEX CONCURRENTLY lose no write, and count none twice.

setup {
    CREATE TABLE t (key text);
    INSERT INTO t VALUES ('a'), ('b');
    -- Stops the builder's scan, after it has taken its snapshot, while the gate is held.
    CREATE FUNCTION gated(key text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
    BEGIN
        IF current_setting('test.builder', true) = 'on' THEN
            PERFORM pg_advisory_xact_lock_shared(1);
        END IF;
        RETURN key;
    END
    $$;
}
teardown { DROP TABLE t; DROP FUNCTION gated; }

session builder
setup        { SET test.builder = on; }
step create  { CREATE INDEX CONCURRENTLY i ON t USING psi (gated(key)); }
step reindex { REINDEX INDEX CONCURRENTLY i; }
step drop    { DROP INDEX CONCURRENTLY i; }
step done    { }

session writer
step begin  { BEGIN; }
step early  { INSERT INTO t VALUES ('c'); }
step commit { COMMIT; }
step late   { INSERT INTO t VALUES ('d'); DELETE FROM t WHERE key IN ('a', 'c'); }

session other
step close { SELECT pg_advisory_lock(1); }
step open  { SELECT pg_advisory_unlock(1); }
step merge { SELECT psi.merge('i'); }
step ask   { SELECT test.agrees('i', test.letters()); }
step left  { SELECT * FROM test.leftovers WHERE kind <> 'trigger'; }

permutation begin early create commit done ask
permutation close create early late open done ask
permutation create close begin early reindex commit late merge ask open done ask left
permutation create begin early drop late commit done left
