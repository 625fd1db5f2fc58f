-- Each key type matches as its = does, and text is read as the index's type.
CREATE EXTENSION citext;
CREATE DOMAIN code AS varchar(5);
CREATE TABLE t (
    small int2, big int8, exact numeric, id uuid, day date, raw bytea, padded char(4),
    anycase citext, label name, code code, ratio float8
);
INSERT INTO t VALUES (
    -7, 9223372036854775807, 1.50, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '2024-02-29', '\x6100',
    'ab', 'Ann', 'label', 'x1'
);
SELECT format('CREATE INDEX %s ON t USING psi (%1$s)', attname) FROM pg_attribute
WHERE attrelid = 't'::regclass AND attnum BETWEEN 1 AND 9 ORDER BY attnum \gexec
CREATE INDEX coded ON t USING psi (code);
INSERT INTO t (exact, day, raw) VALUES ('NaN', 'infinity', ''), (100, '0044-03-15 BC', NULL);
SET DateStyle = 'German, DMY';
SET bytea_output = escape;
SELECT test.agrees('small', ARRAY[-7, 7, 65529]);
SELECT test.agrees('small', ARRAY[-7.0, -7.5]);
SELECT test.agrees('big', ARRAY[9223372036854775807, 9223372036854775806]);
SELECT test.agrees('exact', ARRAY[1.5, 15, 1e2, 'NaN', 'Infinity']);
SELECT test.agrees('exact', ARRAY[100, 1]);
SELECT test.agrees('id', ARRAY[uuid 'A0EEBC999C0B4EF8BB6D6BB9BD380A11', gen_random_uuid()]);
SELECT test.agrees('day', ARRAY[date '2024-02-29', 'infinity', '-infinity', '0044-03-15 BC']);
SELECT test.agrees('raw', ARRAY[bytea '\x6100', '\x61', '']);
SELECT test.agrees('padded', ARRAY['ab ', ' ab']::bpchar[]);
SELECT test.agrees('anycase', ARRAY['aNN', 'Anne']::citext[]);
SELECT test.agrees('label', ARRAY['label', 'Label']);
SELECT test.agrees('coded', ARRAY['x1', 'x1 ']::code[]);
SELECT test.agrees('coded', ARRAY['x1']::char(4)[]);
SELECT psi.count('small', '{-7, " -007"}'), psi.count('exact', '{1.500}'),
    psi.count('id', '{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}'), psi.count('day', '{2024-02-29}'),
    psi.count('raw', ARRAY['\x6100']);
RESET ALL;

-- Keys come back as given, once for each spelling.
SELECT * FROM psi.intersect('exact', ARRAY[1.500, 1.5, 100]);
SELECT * FROM psi.intersect('anycase', ARRAY[['ANN', 'ann'], ['ANN', NULL]]);

SELECT psi.count('small', '{seven}');
SELECT psi.count('id', ARRAY[1]);
SELECT psi.count('exact', ARRAY[1.5::float8]);
CREATE INDEX ON t USING psi (ratio);
CREATE COLLATION loose (provider = libc, locale = 'C');
UPDATE pg_collation SET collisdeterministic = false WHERE collname = 'loose';
CREATE INDEX ON t USING psi (code COLLATE loose);
DROP TABLE t;
DROP COLLATION loose;
DROP DOMAIN code;
DROP EXTENSION citext;
