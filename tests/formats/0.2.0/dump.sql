SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA psi;
ALTER SCHEMA psi OWNER TO postgres;
CREATE EXTENSION IF NOT EXISTS pg_psi WITH SCHEMA psi;
COMMENT ON EXTENSION pg_psi IS 'private set intersection, count, sum and join';
CREATE TYPE public.region AS ENUM (
    'north',
    'south'
);
ALTER TYPE public.region OWNER TO owner;
CREATE SERVER acme FOREIGN DATA WRAPPER psi OPTIONS (
    dbname 'crm',
    host 'db.example.com'
);
ALTER SERVER acme OWNER TO postgres;
SET default_tablespace = '';
CREATE TABLE public.calls (
    day integer,
    phone text
)
PARTITION BY RANGE (day);
ALTER TABLE public.calls OWNER TO owner;
SET default_table_access_method = heap;
CREATE TABLE public.calls_early (
    day integer,
    phone text
);
ALTER TABLE public.calls_early OWNER TO owner;
CREATE TABLE public.calls_late (
    day integer,
    phone text
);
ALTER TABLE public.calls_late OWNER TO owner;
CREATE TABLE public.purchases (
    email text,
    spend numeric(8,2) NOT NULL,
    region public.region,
    sold_on date
);
ALTER TABLE public.purchases OWNER TO owner;
CREATE TABLE public.t (
    k text,
    v numeric,
    note text,
    shown boolean
);
ALTER TABLE public.t OWNER TO owner;
CREATE FOREIGN TABLE public.theirs (
    k text,
    v integer
)
SERVER acme
OPTIONS (
    index 'public.members',
    protocol 'bins'
);
ALTER FOREIGN TABLE public.theirs ALTER COLUMN k OPTIONS (
    key 'true'
);
ALTER FOREIGN TABLE public.theirs OWNER TO postgres;
ALTER TABLE ONLY public.calls ATTACH PARTITION public.calls_early FOR VALUES FROM (0) TO (10);
ALTER TABLE ONLY public.calls ATTACH PARTITION public.calls_late DEFAULT;
COPY psi.audit_records (indexed_table, index_name, role, owner, asked_at, transaction, schema_name, role_name, login, granted_to, query, columns, keys, protocol, generation, epsilon_millionths, conditions, groupings, window_column, window_days, partner_groups, sample_size, parts, repeated_part) FROM stdin;
public.t	members	partner	owner	2026-12-25 12:22:08.396492+00	741	public	partner	partner	partner	sum	{v}	1	shares	0	\N	\N	\N	\N	\N	\N	\N	\N	\N
public.purchases	early	measurer	owner	2027-01-01 04:30:38.658787+00	763	public	measurer	measurer	measurer	count,sum	{spend}	1200	vole	0	250000	{"sold_on >= '2026-11-01'"}	{region}	sold_on	15	2	\N	2	\N
public.purchases	sales	partner	owner	2027-01-01 04:30:39.01664+00	766	public	partner	partner	partner	sample	{}	1200	shares	0	\N	\N	\N	\N	\N	\N	1	\N	\N
\.
COPY psi.charges (indexed_table, index_name, role, charged_at, keys, epsilon_millionths) FROM stdin;
public.t	members	partner	2026-12-25 12:23:00+00	1	\N
public.purchases		measurer	2027-01-01 04:31:00+00	0	250000
public.purchases	sales	measurer	2027-01-01 04:31:00+00	1200	\N
public.purchases	sales	partner	2027-01-01 04:31:00+00	1200	\N
\.
COPY psi.former_names (indexed_table, index_name, generation, last_name, is_dropped) FROM stdin;
public.purchases	early	0	sales	f
\.
COPY psi.rights (indexed_table, index_name, role, queries, columns, protocols, min_count, keys_per_day, exact, confined, epsilon_millionths, epsilon_per_month_millionths, bounds, capacity, has_default_columns, dimensions, labels, groups_per_key, days_per_key, sample_size) FROM stdin;
public.t	members	partner	{intersect,join,sum}	{1}	{bins,shares}	0	1000	\N	f	\N	\N	\N	\N	\N	{}	\N	\N	\N	\N
public.calls	callers	partner	{count}	{}	\N	2	\N	\N	f	\N	\N	\N	\N	\N	{}	\N	\N	\N	\N
public.purchases	sales	measurer	{count,sum}	{1}	\N	0	10000000	f	t	500000	3000000	{"*": [0, 3], "1": [-10, 100]}	2000	t	{2,3}	{"2": ["north", "south"]}	2	3	\N
public.purchases	sales	partner	{count,sum,sample}	{1}	\N	0	10000000	t	f	\N	\N	\N	\N	f	{2}	\N	\N	\N	1
\.
COPY public.calls_early (day, phone) FROM stdin;
1	415 555 0102
\.
COPY public.calls_late (day, phone) FROM stdin;
20	+1 415 555 0102
21	212 555 0148
\.
COPY public.purchases (email, spend, region, sold_on) FROM stdin;
ann@example.org	19.99	north	2026-11-02
ann@example.org	5.00	south	2026-11-20
bo@example.org	7.00	south	2026-11-03
\.
COPY public.t (k, v, note, shown) FROM stdin;
Ann@Example.org	1.5	a	t
bo@example.org	2	\N	t
cy@example.org	4	c	f
\.
CREATE INDEX callers ON ONLY public.calls USING psi (phone) WITH ("normalize"=phone, phone_region='US');
CREATE INDEX calls_early_phone_idx ON public.calls_early USING psi (phone) WITH ("normalize"=phone, phone_region='US');
CREATE INDEX calls_late_phone_idx ON public.calls_late USING psi (phone) WITH ("normalize"=phone, phone_region='US');
CREATE INDEX members ON public.t USING psi (k) INCLUDE (v, note) WITH ("normalize"=email, store='filter,bins,bloom', curve=ristretto255, false_match_bits='41', bin_encoding=links, max_join_bytes='64', scale='2') WHERE shown;
CREATE INDEX sales ON public.purchases USING psi (email) INCLUDE (spend, region, sold_on) WITH ("normalize"=email, hash=sha256, key_names=mail);
ALTER INDEX public.callers ATTACH PARTITION public.calls_early_phone_idx;
ALTER INDEX public.callers ATTACH PARTITION public.calls_late_phone_idx;
