-- An included value is stored in one form, whatever the settings of the session that writes it.
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TYPE place AS (name text, since date);
CREATE DOMAIN moods AS mood[];
CREATE TABLE t (
    key text, at timestamptz, span interval, ratio float8, price money, blobs bytea[],
    period daterange, doc jsonb, flag boolean, id uuid, exact numeric, moods moods, place place
);
CREATE INDEX i ON t USING psi (key)
    INCLUDE (at, span, ratio, price, blobs, period, doc, flag, id, exact, moods, place);
INSERT INTO t SELECT key, '2024-03-04 05:06:07.8+02', '1 day -02:03:04', 0.1::float8 + 0.2, 12.34,
    ARRAY[bytea 'a\000', NULL], '[2024-03-04,2024-04-03)', '{"a": [1.0, null]}', true,
    'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1.50, '{glad}', '(Zürich,2024-03-04)'
FROM unnest('{a,b,c,d}'::text[]) key;
SET DateStyle = 'SQL, DMY';
SET TimeZone = 'Asia/Kolkata';
SET IntervalStyle = sql_standard;
SET extra_float_digits = -3;
SET bytea_output = escape;
SET array_nulls = off;
DELETE FROM t WHERE key = 'd';
SELECT test.agrees('i', test.letters());
SELECT payload = (SELECT to_jsonb(t) - 'key' FROM t WHERE key = 'a') AS is_as_to_jsonb
FROM psi.join('i', '{a}', '{at,span,ratio,price,blobs,period,doc,flag,id,exact,moods,place}');
SELECT at, span, ratio FROM t WHERE key = 'a';
RESET ALL;

-- Changing how a type prints rebuilds the indexes that include it; adding a label does not.
SELECT build AS first_build FROM psi.builds \gset
ALTER TYPE mood ADD VALUE 'calm';
SELECT build = :'first_build' AS is_same FROM psi.builds;
ALTER TYPE mood RENAME VALUE 'glad' TO 'happy';
DELETE FROM t WHERE key = 'c';
SELECT test.agrees('i', test.letters());
ALTER TYPE place ADD ATTRIBUTE height int;
DELETE FROM t WHERE key = 'b';
SELECT test.agrees('i', test.letters());
ALTER TYPE place DROP ATTRIBUTE since;
SELECT test.agrees('i', test.letters());

ALTER TABLE t ADD tables regclass[];
CREATE INDEX ON t USING psi (key) INCLUDE (tables);
DROP TABLE t;
DROP TYPE moods, mood, place;
