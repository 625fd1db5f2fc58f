-- Sets of awkward sizes and contents.
CREATE TABLE t (key text);
CREATE INDEX i ON t USING psi (key);
CREATE FUNCTION numbered(first int, last int) RETURNS text[]
    RETURN ARRAY(SELECT 'k' || n FROM generate_series(first, last) n);

-- Fewer keys than threads.
CREATE FUNCTION all_of(size int, threads int) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('psi.threads', threads::text, true);
    DELETE FROM t;
    INSERT INTO t SELECT unnest(numbered(1, size));
    REINDEX INDEX i;
    PERFORM test.agrees('i', numbered(1, size));
    RETURN psi.count('i', numbered(1, size));
END
$$;
SELECT size, all_of(size, 1), all_of(size, 2), all_of(size, 8) FROM unnest('{0,1,2,5,7,9}'::int[]) size;

TRUNCATE t;
INSERT INTO t VALUES ('k7'), ('aaaa1111'), ('bbbb2222'), ('a'), ('a'), (NULL);
SELECT * FROM psi.intersect('i', numbered(1, 100000));
SELECT test.agrees('i', ARRAY['aaaa2222', 'b']);
SELECT test.agrees('i', ARRAY['a', 'a', NULL, '']);
SELECT psi.count('i', NULL::text[]) AS null_array, psi.count('i', '{}') AS empty_array;
INSERT INTO t VALUES (''), (repeat('long', 1000000));
SELECT psi.count('i', ARRAY['', repeat('long', 1000000), repeat('long', 1000001)]);

-- A build and a merge that spill to disk, with the index growing and shrinking.
SET maintenance_work_mem = '1MB';
TRUNCATE t;
INSERT INTO t SELECT unnest(numbered(1, 40000));
SELECT test.agrees('i', numbered(39001, 41000));
REINDEX INDEX i;
DELETE FROM t WHERE key <> ALL (numbered(39990, 39995));
SELECT test.agrees('i', numbered(39001, 41000));
RESET maintenance_work_mem;

-- A time-out cancels a query and harms nothing.
CREATE TABLE many AS SELECT numbered(1, 300000) AS keys;
SET statement_timeout = '500ms';
SELECT psi.count('i', keys) FROM many;
RESET statement_timeout;
SELECT test.agrees('i', numbered(39001, 41000));
DROP TABLE t, many;
DROP FUNCTION all_of, numbered;
