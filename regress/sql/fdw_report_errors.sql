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

-- The owner would compare a dimension as the type that it has there.
ALTER FOREIGN TABLE far.s ALTER region TYPE int;
SELECT pg_temp.refusal($$SELECT count(*) FROM far.s WHERE email = 'a@x.org' AND region > 9$$);

-- None of them was asked.
SELECT count(*) FROM psi.audit WHERE name = 'refusing';

SET client_min_messages = warning;
DROP SERVER acme CASCADE;
DROP SCHEMA far;
DROP TABLE t, l;
DROP ROLE regress_partner;
