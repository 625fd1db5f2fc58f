-- A partner who may only aggregate gets groups, conditions and windows, with SQL's results.
CREATE ROLE regress_partner LOGIN;
CALL test.loopback('acme', 'regress_partner');
CREATE SCHEMA near;
CREATE SCHEMA far;
CREATE TYPE size AS ENUM ('small', 'large');
CREATE TABLE t (email text, spend numeric(8,2), items int, region varchar(9) COLLATE "C", sold_on date,
    paid_at timestamptz, size size, online boolean, shop smallint, hidden int);
INSERT INTO t VALUES
    ('a', 10, 1, 'north', '2026-10-31', '2026-10-31 23:30+00', 'small', true, 1, 0),
    ('a', 20.5, NULL, 'north', '2026-11-03', '2026-11-03 00:00+00', 'large', false, 2, 0),
    ('a', -5, 3, 'south', '2026-11-16', '2026-11-16 12:00+00', 'small', NULL, 2, 0),
    ('b', 7, 2, NULL, '2026-11-17', '2026-11-17 23:59+00', NULL, true, 3, 0),
    ('b', NULL, NULL, 'it''s', '2026-12-01', NULL, 'large', true, NULL, 0),
    ('c', 100, 5, 'south', NULL, '2026-11-05 08:00+00', 'large', false, 1, 0),
    ('d', 1000, 7, 'west', '2026-11-05', '2026-11-05 08:00+00', 'small', true, 1, 0);
CREATE INDEX sales ON t USING psi (email)
    INCLUDE (spend, items, region, sold_on, paid_at, size, online, shop, hidden);
CREATE VIEW near.sales AS TABLE t;
SELECT psi.grant('sales', 'regress_partner', '{count,sum}', '{spend,items}', exact => true,
    dimensions => '{region,sold_on,paid_at,size,online,shop}');
IMPORT FOREIGN SCHEMA public FROM SERVER acme INTO far;
SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), E'\n' ORDER BY attnum) AS imported
FROM pg_attribute WHERE attrelid = 'far.sales'::regclass AND attnum > 0;
CREATE TABLE exposures (campaign text, email text, seen_on date);
INSERT INTO exposures VALUES ('tv', 'a', '2026-11-02'), ('tv', 'a', '2026-11-09'), ('web', 'a', '2026-10-20'),
    ('tv', 'b', '2026-11-03'), (NULL, 'b', '2026-11-17'), ('web', 'c', NULL), ('radio', 'z', '2026-11-01'),
    ('tv', NULL, '2026-11-01');
CREATE VIEW l AS SELECT campaign, email, min(seen_on) AS seen_on FROM exposures GROUP BY 1, 2;
CREATE TABLE people (id int PRIMARY KEY, email text UNIQUE, name text, home text COLLATE "C");
INSERT INTO people VALUES (1, 'a', 'Ann', 'north'), (2, 'b', 'Bo', 'south'), (3, 'c', 'ann', 'south'), (4, 'y', 'Yi', NULL);
ANALYZE exposures, people;
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';

\set report 'SELECT l.campaign, s.region, count(DISTINCT s.email), sum(s.spend), avg(s.spend) '
\set report :report 'FROM (SELECT campaign, email, min(seen_on) AS seen_on FROM exposures GROUP BY 1, 2) l '
\set report :report 'JOIN far.sales s ON s.email = l.email AND s.sold_on BETWEEN l.seen_on AND l.seen_on + 14 '
\set report :report 'WHERE s.sold_on >= date ''2026-11-01'' GROUP BY 1, 2'

-- EXPLAIN shows what the owner will see, and asks nothing.
CREATE FUNCTION pg_temp.told(query text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    line text;
BEGIN
    FOR line IN EXECUTE 'EXPLAIN ' || query LOOP
        RETURN QUERY SELECT trim(line) WHERE line ~ '^ *(Private Query|Remote [CGW]|Local Groups|Groups per)';
    END LOOP;
END
$$;
SELECT pg_temp.told(:'report');
SELECT count(*) FROM psi.audit WHERE name = 'sales';
:report ORDER BY 1, 2;
SELECT * FROM test.same(:'report');
SELECT pg_temp.told('ANALYZE ' || :'report');

-- Each query, the conditions, groups and window that the owner sees, and the rows.
CREATE FUNCTION pg_temp.shown(query text) RETURNS text RETURN concat_ws(E'\n    ', query,
    (SELECT string_agg(line, E'\n    ') FROM pg_temp.told(query) line WHERE line LIKE 'Remote%'),
    coalesce((test.same(query)).rows, 'no rows'));
\pset format unaligned
\pset tuples_only on

-- Groups and figures
SELECT pg_temp.shown(query) FROM (VALUES
    ($$SELECT campaign, count(*), count(items), sum(items), avg(items) FROM l JOIN far.sales USING (email) GROUP BY 1$$),
    ($$SELECT upper(campaign), seen_on > '2026-11-02', count(DISTINCT l.email) FROM exposures l JOIN far.sales USING (email) GROUP BY 1, 2$$),
    ($$SELECT size, online, sum(spend), pg_typeof(sum(items)), pg_typeof(avg(items)) FROM far.sales WHERE email IN (SELECT email FROM l) GROUP BY 1, 2$$),
    ($$SELECT date_trunc('month', sold_on), date_trunc('year', sold_on), count(*) FROM far.sales WHERE email IN ('a', 'b', 'c') GROUP BY 1, 2$$),
    ($$SELECT paid_at::date, sum(spend) FROM far.sales WHERE email IN ('a', 'b') GROUP BY 1$$),
    ($$SELECT name, count(*) FROM people p JOIN far.sales USING (email) GROUP BY p.id$$),
    ($$SELECT campaign || '!', sum(spend) / count(*), rank() OVER (ORDER BY sum(spend)) FROM l JOIN far.sales USING (email) GROUP BY campaign HAVING count(*) > 2 ORDER BY avg(items) LIMIT 1$$),
    ($$SELECT home, count(*) FROM people WHERE email IN (SELECT email FROM far.sales WHERE online) GROUP BY 1$$),
    ($$SELECT home, region, sum(spend) FROM people JOIN far.sales USING (email) WHERE home = region GROUP BY 1, 2$$),
    ($$SELECT region, count(*) FROM people JOIN far.sales USING (email) WHERE region LIKE '%th' GROUP BY 1$$),
    ($$SELECT campaign, count(*) FROM l JOIN far.sales USING (email) WHERE campaign > 'x' GROUP BY 1$$),
    ($$SELECT count(*), sum(spend) FROM people JOIN far.sales USING (email) WHERE now() IS NULL$$),
    ($$SELECT region FROM (SELECT region, count(*) FROM far.sales WHERE email = 'a' GROUP BY 1) unused$$),
    ($$SELECT * FROM (SELECT DISTINCT campaign FROM l) every LEFT JOIN (SELECT campaign, sum(spend) FROM l JOIN far.sales USING (email) GROUP BY 1) found USING (campaign)$$),
    ($$SELECT id, (SELECT count(*) FROM l JOIN far.sales USING (email) WHERE length(campaign) = id GROUP BY campaign) FROM people$$)
) queries (query);

-- Conditions, whose values are put in the column's own type
SELECT pg_temp.shown('SELECT count(*), sum(spend) FROM far.sales WHERE email IN (''a'', ''b'', ''c'') AND ' || condition)
FROM (VALUES
    ($$region IN ('it''s', 'north', NULL) AND size >= 'large'$$),
    ($$region NOT IN ('north', 'west') AND shop <> 2$$),
    ($$region NOT IN ('north', NULL)$$),
    ($$region <> ALL ('{}') AND sold_on IS NOT NULL$$),
    ($$'north' < region AND NOT online$$),
    ($$region IS NULL$$),
    ($$shop BETWEEN 1.5 AND 10000000000$$),
    ($$sold_on > timestamp '2026-11-03 10:00' AND sold_on < timestamptz '2026-11-17 10:00'$$),
    ($$sold_on = timestamp '2026-11-03 10:00'$$),
    ($$paid_at::date = '2026-11-17'$$),
    ($$paid_at >= date '2026-11-03' AND paid_at < 'infinity'$$)
) conditions (condition);

-- Windows
SELECT pg_temp.shown('SELECT campaign, count(*), sum(spend) FROM l JOIN far.sales USING (email) WHERE ' || condition || ' GROUP BY 1')
FROM (VALUES
    ($$sold_on = seen_on$$),
    ($$sold_on - seen_on > -3 AND seen_on + interval '2 weeks' > sold_on$$),
    ($$paid_at >= seen_on AND paid_at < seen_on + 15$$),
    ($$sold_on BETWEEN seen_on + 3 AND seen_on$$)
) conditions (condition);

-- Values beyond the range of a timestamp, and terms that cancel
SELECT pg_temp.shown('SELECT campaign, count(*) FROM l JOIN far.sales USING (email) WHERE ' || condition || ' GROUP BY 1')
FROM (VALUES
    ($$paid_at::date < '5874897-12-31'$$),
    ($$paid_at::date <= '294276-12-31'$$),
    ($$paid_at::date >= '5874897-12-31'$$),
    ($$paid_at < date '300000-01-01'$$),
    ($$paid_at = date '300000-01-01'$$),
    ($$sold_on - seen_on + 1000000000 BETWEEN 1000000000 AND 1000000014$$)
) conditions (condition);

-- Only a condition of the report's own WHERE or ON travels.
CREATE VIEW far.rep AS SELECT region, count(*) FROM people JOIN far.sales USING (email) WHERE region <> 'west' GROUP BY 1;
CREATE VIEW near.rep AS SELECT region, count(*) FROM people JOIN near.sales USING (email) WHERE region <> 'west' GROUP BY 1;
SELECT pg_temp.shown(query) FROM (VALUES
    ($$SELECT region, count(*) FROM people JOIN far.sales USING (email) GROUP BY 1 HAVING region = 'north'$$),
    ($$SELECT region, online, count(*) FROM people JOIN far.sales USING (email) WHERE region = 'north' AND NOT online GROUP BY 1, 2 HAVING region <> 'secret'$$),
    ($$SELECT sold_on, count(*) FROM people JOIN far.sales s ON s.email = people.email AND sold_on < '2026-12-01' GROUP BY 1 HAVING sold_on > '2026-11-03'$$),
    ($$SELECT sold_on, seen_on, count(*) FROM l JOIN far.sales USING (email) GROUP BY 1, 2 HAVING sold_on BETWEEN seen_on AND seen_on + 1$$),
    ($$SELECT * FROM far.rep WHERE region IN ('north', 'secret')$$),
    ($$SELECT sum(count) FROM far.rep WHERE region IS NOT NULL$$),
    ($$WITH few AS (SELECT * FROM far.rep WHERE region = 'north') SELECT max(count) FROM few$$),
    ($$SELECT name, count FROM far.rep JOIN people p ON p.home = rep.region WHERE p.home = 'south'$$)
) queries (query);

-- A local value stays here, though PostgreSQL could make a constant of it.
SELECT pg_temp.shown(query) FROM (VALUES
    ($$SELECT count(*) FROM (VALUES ('a', date '2026-11-02')) l (email, day) JOIN far.sales s ON s.email = l.email AND sold_on BETWEEN day AND day + 14$$),
    ($$SELECT count(*) FROM (SELECT 'a' AS email, date '2026-11-02' AS day) l JOIN far.sales USING (email) WHERE sold_on = day AND shop = 2$$),
    ($$WITH l (email, day) AS (VALUES ('a', date '2026-11-03')) SELECT count(*) FROM l JOIN far.sales USING (email) WHERE sold_on = day$$),
    ($$WITH l AS MATERIALIZED (SELECT email, date '2026-11-03' AS day FROM people) SELECT count(*) FROM l JOIN far.sales USING (email) WHERE sold_on = day$$),
    ($$SELECT region, count(*) FROM (SELECT email, 'north' AS home FROM people) l JOIN far.sales USING (email) WHERE region = home GROUP BY 1$$),
    ($$SELECT count(*) FROM (SELECT email, 'north' AS home FROM people) l JOIN far.sales USING (email) WHERE region IN ('north', 'south') AND NOT online AND sold_on BETWEEN '2026-11-01' AND '2026-11-30'$$)
) queries (query);
PREPARE one_row (text, date) AS SELECT count(*) FROM (SELECT $1 AS email, $2 AS day) l
    JOIN far.sales USING (email) WHERE sold_on BETWEEN day AND day + 14;
SELECT pg_temp.told($$EXECUTE one_row ('a', '2026-11-02')$$);
EXECUTE one_row ('a', '2026-11-02');

-- A boolean dimension by itself, also where a view, a subquery or a CTE passes it on
CREATE VIEW far.viewed AS TABLE far.sales;
CREATE VIEW near.viewed AS TABLE near.sales;
SELECT pg_temp.shown(query) FROM (VALUES
    ($$SELECT count(*) FROM (TABLE people) p JOIN far.sales USING (email) WHERE online$$),
    ($$SELECT count(*) FROM people JOIN far.viewed USING (email) WHERE online$$),
    ($$SELECT count(*) FROM people p JOIN (TABLE far.viewed) s ON s.email = p.email AND NOT online$$),
    ($$SELECT count(*) FROM people JOIN far.viewed USING (email) WHERE online = true$$),
    ($$SELECT count(*) FROM people JOIN far.viewed USING (email) WHERE false = online$$),
    ($$WITH s AS (TABLE far.sales) SELECT online, count(*) FROM people JOIN s USING (email) WHERE online AND shop > 1 GROUP BY 1$$)
) queries (query);
PREPARE by_channel (boolean) AS SELECT count(*) FROM people JOIN far.viewed USING (email) WHERE online = $1;
EXECUTE by_channel (false);
EXECUTE by_channel (NULL);
SELECT test.error($$SELECT count(*) FROM (SELECT email, true AS flag FROM people) p JOIN far.viewed USING (email) WHERE online = flag$$);

-- Another wrapper's table is left alone.
CREATE FOREIGN DATA WRAPPER idle;
CREATE SERVER idle FOREIGN DATA WRAPPER idle;
CREATE FOREIGN TABLE idle (n int) SERVER idle;
WITH unused AS (SELECT count(*) FROM idle) SELECT 'planned';
DROP FOREIGN TABLE idle;
DROP SERVER idle;
DROP FOREIGN DATA WRAPPER idle;

-- A prepared statement takes each run's values, also under a generic plan.
SET plan_cache_mode = force_generic_plan;
PREPARE by_campaign (text, int) AS SELECT $1, campaign, sum(spend) FROM l JOIN far.sales USING (email)
    WHERE region = $1 AND sold_on BETWEEN seen_on AND seen_on + $2 GROUP BY 1, 2 ORDER BY 2;
EXECUTE by_campaign ('north', 14);
EXECUTE by_campaign ('south', 30);
EXECUTE by_campaign (NULL, NULL);
SELECT pg_temp.told($$EXECUTE by_campaign ('west', 2)$$);
RESET plan_cache_mode;
PREPARE optional (text) AS SELECT count(*) FROM far.sales WHERE email = 'a' AND ($1 IS NULL OR region = $1);
SELECT test.error($$EXECUTE optional ('north')$$) FROM generate_series(1, 7);

-- A repeated local row multiplies, as in SQL, which takes weighted_sum.
\set repeated 'SELECT campaign, count(*), sum(spend) FROM exposures JOIN far.sales USING (email) GROUP BY 1'
:repeated;
SELECT psi.alter_grant('sales', 'regress_partner', queries => '{count,sum,weighted_sum}');
SELECT * FROM test.same(:'repeated');

-- A partner who may join tells the owner of no condition, group or window.
SELECT psi.grant('sales', 'regress_partner', '{join,count,sum}', exact => true,
    dimensions => '{region,sold_on}');
SELECT pg_temp.told(:'report');
SELECT rows FROM test.same(:'report');

-- The choice outlasts the grant.
PREPARE by_region AS SELECT region, count(*) FROM far.sales WHERE email = 'c' GROUP BY 1;
EXECUTE by_region;
SELECT psi.grant('sales', 'regress_partner', '{count,sum}', exact => true, dimensions => '{region,sold_on}');
SELECT test.error('EXECUTE by_region');
DISCARD PLANS;
EXECUTE by_region;

SET client_min_messages = warning;
DROP SERVER acme CASCADE;
DROP SCHEMA near, far CASCADE;
DROP TABLE t, exposures, people CASCADE;
DROP TYPE size;
DROP ROLE regress_partner;
