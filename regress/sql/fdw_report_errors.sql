-- What keeps a statement from being a report is named, with a form that works and needs no more rights.
CREATE ROLE regress_partner LOGIN;
CALL test.loopback('acme', 'regress_partner');
CREATE SCHEMA far;
CREATE TABLE t (email text, spend int, region text COLLATE "C", sold_on date, paid_at timestamptz, noted_at timestamp);
INSERT INTO t VALUES ('a', 1, 'north', '2026-11-01', '2026-11-01', '2026-11-01');
CREATE INDEX refusing ON t USING psi (email) INCLUDE (spend, region, sold_on, paid_at, noted_at) WITH (normalize = 'email');
SELECT psi.grant('refusing', 'regress_partner', '{count,sum}', '{spend}', exact => true,
    dimensions => '{region,sold_on,paid_at,noted_at}');
IMPORT FOREIGN SCHEMA public FROM SERVER acme INTO far;
ALTER FOREIGN TABLE far.refusing RENAME TO s;
CREATE TABLE l (email text, campaign text, seen_on date, seen_at timestamp);
INSERT INTO l VALUES ('a@x.org', 'tv', '2026-11-01'), ('A@x.org', 'tv', '2026-11-02'), ('b@x.org', 'tv', 'infinity');
SET TimeZone = 'Europe/Paris';

CREATE FUNCTION pg_temp.refusal(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    hint text;
BEGIN
    EXECUTE statement;
    RETURN statement || E'\n    no error';
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    ASSERT SQLERRM || hint !~ '(for|allow|grant|may) join', 'it suggests the right to join';
    RETURN concat_ws(E'\n    ', statement, SQLSTATE || ' ' || SQLERRM, hint);
END
$$;
\pset format unaligned
\pset tuples_only on

SELECT pg_temp.refusal('SELECT ' || figure || ' FROM l JOIN far.s USING (email)') FROM (VALUES
    ('spend'), ('max(spend)'), ('sum(spend * 2)'), ('count(DISTINCT region)'),
    ($$sum(spend) FILTER (WHERE region = 'north')$$), ('sum(length(campaign))')
) figures (figure);

SELECT pg_temp.refusal('SELECT count(*) FROM l JOIN far.s USING (email) ' || rest) FROM (VALUES
    ('GROUP BY s.email'),
    ('GROUP BY spend'),
    ('GROUP BY upper(region)'),
    ('GROUP BY ROLLUP (campaign)'),
    ($$GROUP BY date_trunc('week', sold_on), date_trunc('month', sold_on)$$),
    ($$GROUP BY date_trunc('day', paid_at)$$),
    ('WHERE spend > 1'),
    ($$WHERE region = 'north' OR sold_on IS NULL$$),
    ($$WHERE region LIKE 'n%'$$),
    ('WHERE region = campaign'),
    ($$WHERE region = campaign COLLATE "C" AND campaign COLLATE "C" = 'tv'$$),
    ('WHERE sold_on > (SELECT min(seen_on) FROM l)'),
    ('WHERE noted_at > now()'),
    ('WHERE sold_on >= seen_on'),
    ('WHERE sold_on BETWEEN seen_at AND seen_at + interval ''1 day'''),
    ('WHERE sold_on BETWEEN seen_on AND seen_on + interval ''1 month'''),
    ('WHERE sold_on BETWEEN seen_on AND seen_on + 5000'),
    ('WHERE sold_on BETWEEN seen_on AND seen_on + 1')
) rests (rest);

SELECT pg_temp.refusal(query) FROM (VALUES
    ('SELECT campaign, sum(spend) FROM l LEFT JOIN far.s USING (email) GROUP BY 1'),
    ('SELECT count(*) FROM l WHERE NOT EXISTS (SELECT FROM far.s WHERE s.email = l.email)'),
    ('SELECT count(*) FROM l WHERE email IN (SELECT email FROM far.s)'),
    ('SELECT count(DISTINCT l.email) FROM l JOIN far.s USING (email)'),
    ('SELECT count(DISTINCT s.email) FROM l JOIN far.s USING (email) WHERE sold_on = seen_on AND isfinite(seen_on)'),
    ('SELECT count(DISTINCT s.email) FROM generate_series(1, 16385) g JOIN far.s ON email = g || ''@x.org'' GROUP BY g')
) queries (query);

-- A local value that PostgreSQL makes a constant of
SELECT pg_temp.refusal(query) FROM (VALUES
    ($$SELECT count(*) FROM (VALUES ('a@x.org', 'north')) v (email, home) JOIN far.s USING (email) WHERE region = home$$),
    ($$SELECT count(*) FROM (SELECT email, date '2026-11-02' AS day FROM l) v JOIN far.s USING (email) WHERE sold_on BETWEEN day AND day + 14$$),
    ($$SELECT count(*) FROM (SELECT email, 'north' AS region FROM l) v JOIN far.s USING (email, region)$$),
    ($$SELECT count(*) FROM far.s WHERE (email, region) IN (SELECT email, 'north' FROM l)$$),
    ($$SELECT count(*) FROM far.s, lower('North') home WHERE email = 'a@x.org' AND region = home$$),
    ($$SELECT (SELECT count(*) FROM far.s WHERE email = 'a@x.org' AND region = home) FROM (VALUES ('north')) v (home)$$),
    ($$SELECT * FROM (VALUES ('north')) v (home), LATERAL (SELECT count(*) FROM far.s WHERE email = 'a@x.org' AND region = home) r$$)
) queries (query);

-- A condition that can tell the rows of one group apart
CREATE EXTENSION citext;
CREATE TABLE alike (email text, home citext COLLATE "C", price numeric, cents numeric(6,2));
SELECT pg_temp.refusal('EXPLAIN SELECT count(*) FROM alike JOIN far.s USING (email) ' || rest) FROM (VALUES
    ('WHERE home = region GROUP BY home, region'),
    ('WHERE scale(price) = length(region) GROUP BY price, region'),
    ('WHERE home = region::citext GROUP BY home, region'),
    ('WHERE price > length(region) GROUP BY price, region'),
    ('WHERE scale(cents) = length(region) GROUP BY cents, region')
) rests (rest);
DROP TABLE alike;
DROP EXTENSION citext;

-- A table that has had a child
CREATE TABLE child () INHERITS (far.s);
SELECT pg_temp.refusal($$SELECT region, count(*) FROM far.s WHERE email = 'a@x.org' GROUP BY 1$$);
DROP TABLE child;
SELECT pg_temp.refusal($$SELECT region, count(*) FROM far.s WHERE email = 'a@x.org' GROUP BY 1$$);
SELECT pg_temp.refusal($$EXPLAIN SELECT region, count(*) FROM ONLY far.s WHERE email = 'a@x.org' GROUP BY 1$$);

-- The owner would compare a dimension as the type that it has there.
ALTER FOREIGN TABLE far.s ALTER region TYPE int;
SELECT pg_temp.refusal($$SELECT count(*) FROM ONLY far.s WHERE email = 'a@x.org' AND region > 9$$);

-- None of them was asked.
SELECT count(*) FROM psi.audit WHERE name = 'refusing';

SET client_min_messages = warning;
DROP SERVER acme CASCADE;
DROP SCHEMA far;
DROP TABLE t, l;
DROP ROLE regress_partner;
