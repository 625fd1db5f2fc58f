\echo Use "ALTER EXTENSION pg_psi UPDATE" to load this file. \quit

-- Digests of the functions and types on which an index's contents rest. Like the rest of the
-- storage, they are never dumped.
CREATE TABLE psi.bases (
    index oid NOT NULL,
    -- The system identifier, since the digests cover OIDs that pg_upgrade changes.
    cluster bigint NOT NULL,
    definitions bytea NOT NULL,
    labels bytea NOT NULL
);
ALTER TABLE psi.bases REPLICA IDENTITY FULL, ENABLE ROW LEVEL SECURITY;
CREATE TRIGGER screen BEFORE INSERT OR UPDATE OR DELETE ON psi.bases
    FOR EACH ROW EXECUTE FUNCTION psi.screen_storage();
ALTER TABLE psi.bases ENABLE REPLICA TRIGGER screen;


-- Every index is compared with its table, and rebuilt if the two differ. This comes before any
-- change to a table that is in use, so that nobody waits while the indexes are compared.

CREATE FUNCTION psi.record_basis(index regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_record_basis';
CREATE FUNCTION psi.rebuild(index regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_rebuild';

DO $$
DECLARE
    index regclass;
    compared regclass[] := '{}';
    faulty regclass[] := '{}';
BEGIN
    FOR index IN
        SELECT c.oid FROM pg_class c JOIN pg_index i ON i.indexrelid = c.oid
        WHERE c.relam = (SELECT oid FROM pg_am WHERE amname = 'psi') AND NOT c.relispartition
            AND (i.indisvalid OR c.relkind = 'I')
        ORDER BY c.oid
    LOOP
        PERFORM psi.record_basis(index);
        compared := compared || index;
        BEGIN
            IF EXISTS (SELECT FROM psi.verify(index)) THEN
                faulty := faulty || index;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            faulty := faulty || index;
        END;
    END LOOP;
    FOREACH index IN ARRAY faulty LOOP
        RAISE INFO 'rebuilding psi index %', index;
        PERFORM psi.rebuild(index);
    END LOOP;
    -- Whoever built an index meanwhile could not see psi.bases. Later builds wait, and then can.
    LOCK psi.builds IN SHARE MODE;
    PERFORM psi.record_basis(b.index) FROM psi.builds b JOIN pg_class c ON c.oid = b.index
    WHERE b.index <> ALL (compared::oid[]) AND NOT c.relispartition;
END
$$;

DROP FUNCTION psi.record_basis, psi.rebuild;


-- An audit record has its index's name at the time, and the name's generation: how many indexes of
-- the table had given that name up before. A row here says what became of such an index.
CREATE TABLE psi.former_names (
    indexed_table psi.table_ref,
    index_name name,
    generation integer,
    last_name name NOT NULL,
    is_dropped boolean NOT NULL,
    PRIMARY KEY (indexed_table, index_name, generation)
);
SELECT pg_catalog.pg_extension_config_dump('psi.former_names', '');

ALTER TABLE psi.audit_records
    ADD generation integer NOT NULL DEFAULT 0,
    ADD epsilon_millionths bigint,
    -- Each of these is NULL for a query that has no such thing.
    ADD conditions text[],
    ADD groupings text[],
    ADD window_column text,
    ADD window_days integer,
    ADD partner_groups integer,
    ADD sample_size bigint,
    ADD parts integer,
    ADD repeated_part integer;

INSERT INTO psi.former_names
SELECT t.oid::regclass::text::psi.table_ref, a.index_name, 0, a.index_name, true
FROM (SELECT DISTINCT indexed_table::oid, index_name FROM psi.audit_records) a
JOIN pg_class t ON t.oid = a.indexed_table
WHERE NOT EXISTS (
    SELECT FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE i.indrelid = t.oid AND c.relname = a.index_name
);

CREATE FUNCTION psi.screen_former_name() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_screen_former_name';
REVOKE ALL ON FUNCTION psi.screen_former_name FROM PUBLIC;
CREATE TRIGGER screen BEFORE INSERT OR UPDATE OR DELETE ON psi.former_names
    FOR EACH ROW EXECUTE FUNCTION psi.screen_former_name();
ALTER TABLE psi.former_names ENABLE ALWAYS TRIGGER screen;


-- What each query in parts has used of what its start paid for. No restore keeps the secret that
-- a pass is under, so these rows are never dumped.
CREATE TABLE psi.passes (
    expires_at timestamptz,
    id bytea,
    -- A bit for each part of an intersection or a join, up to the last that has run.
    parts_run bytea NOT NULL,
    is_opened boolean NOT NULL,
    PRIMARY KEY (expires_at, id)
);
ALTER TABLE psi.passes ENABLE ROW LEVEL SECURITY;
CREATE TRIGGER screen BEFORE INSERT OR UPDATE OR DELETE ON psi.passes
    FOR EACH ROW EXECUTE FUNCTION psi.screen_storage();
ALTER TABLE psi.passes ENABLE REPLICA TRIGGER screen;

-- Whatever ALTER DEFAULT PRIVILEGES has handed out on the new tables is taken back.
DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = 'psi.bases'::regclass AND a.grantee <> c.relowner
    LOOP
        EXECUTE 'REVOKE ALL ON psi.bases, psi.former_names, psi.passes FROM ' || grantee;
    END LOOP;
END
$$;

GRANT SELECT ON psi.former_names TO pg_database_owner;


-- Keys that are too large to join

CREATE FUNCTION psi.index_oversized_keys(index regclass) RETURNS bigint
    STABLE COST 1000 LANGUAGE c AS 'MODULE_PATHNAME', 'psi_index_oversized_keys';
GRANT EXECUTE ON FUNCTION psi.index_oversized_keys TO PUBLIC;


-- Hashed identifiers, and names for keys

-- Views may depend on psi.normalize, so it gets a hash by overloading. The type name keeps a third
-- argument the region, unless it is given as hash => ....
CREATE FUNCTION psi.normalize(value text, rule text, region text, hash text) RETURNS text
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'psi_normalize';
CREATE FUNCTION psi.normalize(value text, rule text, hash name) RETURNS text
    STABLE PARALLEL SAFE RETURN psi.normalize(value, rule, NULL, hash::text);
COMMENT ON FUNCTION psi.normalize(text, text, text, text) IS
    'the key that a value becomes under a rule and a hash, or NULL';
COMMENT ON FUNCTION psi.normalize(text, text, name) IS
    'the key that a value becomes under a rule and a hash, or NULL';

CREATE FUNCTION psi.index_key_options(index regclass) RETURNS TABLE (hash text, key_names text)
    STABLE ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'psi_index_key_options';

GRANT EXECUTE ON FUNCTION psi.normalize(text, text, text, text), psi.normalize(text, text, name),
    psi.index_key_options TO PUBLIC;


-- Grants. One that is stored already, or that comes from an older dump, keeps its meaning.

ALTER TABLE psi.rights
    -- NULL in such a grant, which is exact without the owner having said so.
    ADD exact boolean,
    -- Whether the role was confined. A dump keeps this, though not the confinement.
    ADD confined boolean NOT NULL DEFAULT false,
    ADD epsilon_millionths bigint,
    ADD epsilon_per_month_millionths bigint,
    -- By places in the INCLUDE list, and "*".
    ADD bounds jsonb,
    ADD capacity bigint,
    -- Whether the columns were left to their default, and so under epsilon follow the bounds.
    ADD has_default_columns boolean,
    -- Places in the INCLUDE list.
    ADD dimensions smallint[] NOT NULL DEFAULT '{}',
    -- The dimensions' public labels, by those places.
    ADD labels jsonb,
    ADD groups_per_key integer,
    ADD days_per_key integer,
    ADD sample_size bigint,
    ADD CONSTRAINT epsilon_is_whole CHECK (
        num_nulls(epsilon_millionths, epsilon_per_month_millionths, bounds, capacity, labels,
            groups_per_key, days_per_key) IN (0, 7)
    );

-- Epsilon is charged to the table, whichever index was asked: those rows have an empty index_name.
-- A row that was charged at infinity says that a query found the index past the grant's capacity.
ALTER TABLE psi.charges ADD epsilon_millionths bigint;

DROP FUNCTION psi.grant;
CREATE FUNCTION psi.grant(
    index regclass, role name, queries text[], columns text[] = NULL, protocols text[] = NULL,
    min_count integer = 0, keys_per_day bigint = 10000000, exact boolean = false,
    epsilon double precision = NULL, epsilon_per_month double precision = NULL,
    bounds jsonb = NULL, capacity bigint = NULL, dimensions text[] = NULL,
    groups_per_key integer = 1, days_per_key integer = 4, sample_size bigint = NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'psi_grant';
COMMENT ON FUNCTION psi.grant IS 'let a role ask a psi index, in place of any earlier grant';

-- Each default is a value that no grant can have, and stands for "as it is".
CREATE FUNCTION psi.alter_grant(
    index regclass, role name, queries text[] = '{NULL}', columns text[] = '{NULL}',
    protocols text[] = '{NULL}', min_count integer = '-2147483648',
    keys_per_day bigint = '-9223372036854775808', exact boolean = NULL,
    epsilon double precision = '-1e308', epsilon_per_month double precision = '-1e308',
    bounds jsonb = '"as it is"', capacity bigint = '-9223372036854775808',
    dimensions text[] = '{NULL}', groups_per_key integer = '-2147483648',
    days_per_key integer = '-2147483648', sample_size bigint = '-9223372036854775808'
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'psi_alter_grant';
COMMENT ON FUNCTION psi.alter_grant IS 'change the named arguments of a role''s grant';


-- Samples

CREATE FUNCTION psi.sample(
    index text, keys anycompatiblearray, n bigint, server text = NULL, protocol text = 'auto'
) RETURNS TABLE (key anycompatible) LANGUAGE c AS 'MODULE_PATHNAME', 'psi_sample';
COMMENT ON FUNCTION psi.sample IS 'n of the distinct given keys that are in a psi index, at random';
GRANT EXECUTE ON FUNCTION psi.sample TO PUBLIC;


-- Confined logins. Each function checks that a superuser is calling.

CREATE FUNCTION psi.create_partner(role name, password text = NULL, connection_limit integer = 32)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'psi_create_partner';
COMMENT ON FUNCTION psi.create_partner IS 'make a login that can do nothing but ask psi indexes';

CREATE FUNCTION psi.confine(role name) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_confine';
COMMENT ON FUNCTION psi.confine IS 'let a login do nothing but ask psi indexes';

CREATE FUNCTION psi.unconfine(role name) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_unconfine';
COMMENT ON FUNCTION psi.unconfine IS 'let a confined login run any SQL again';


-- What a driver calls so that a standby can serve a grant with a budget

CREATE FUNCTION psi.nonce() RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_nonce';
CREATE FUNCTION psi.open_for_standby(index text, request bytea, nonce bytea) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_open';
CREATE FUNCTION psi.ticket() RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_ticket';
CREATE FUNCTION psi.redeem(ticket bytea) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_redeem';

GRANT EXECUTE ON FUNCTION psi.grant, psi.alter_grant, psi.create_partner, psi.confine, psi.unconfine,
    psi.nonce, psi.open_for_standby, psi.ticket, psi.redeem TO PUBLIC;


-- A database's owner restores its own dump. The triggers let through only rows of its own tables.
GRANT INSERT ON psi.rights, psi.charges, psi.audit_records, psi.former_names TO pg_database_owner;


-- Views

ALTER TABLE psi.builds ADD built_at timestamptz;
UPDATE psi.builds SET built_at = now() WHERE built_by = pg_current_xact_id()::text::bigint;

CREATE FUNCTION psi.is_monitoring() RETURNS boolean STABLE PARALLEL SAFE
    RETURN pg_has_role('pg_monitor', 'USAGE') OR pg_has_role('pg_read_all_data', 'USAGE');
GRANT EXECUTE ON FUNCTION psi.is_monitoring TO PUBLIC;

CREATE OR REPLACE VIEW psi.indexes AS
SELECT own.*,
    psi.index_keys(own.index) AS keys,
    psi.index_pending(own.index) AS pending,
    psi.index_bytes(own.index) AS bytes,
    psi.index_skipped(own.index) AS skipped,
    options.*,
    key_options.*,
    psi.index_oversized_keys(own.index) AS oversized_keys,
    (SELECT built_at FROM psi.builds b WHERE b.index = own.index) AS secret_drawn_at
FROM (
    SELECT c.oid::regclass AS index, n.nspname AS schema, c.relname AS name,
        i.indrelid::regclass AS "table"
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_index i ON i.indexrelid = c.oid
    WHERE c.relam = (SELECT oid FROM pg_am WHERE amname = 'psi') AND NOT c.relispartition
        AND (pg_has_role(c.relowner, 'USAGE') OR psi.is_monitoring())
    -- The functions refuse other roles' indexes, so they must not run before this filter.
    OFFSET 0
) own, psi.index_options(own.index) options, psi.index_key_options(own.index) key_options;

CREATE OR REPLACE VIEW psi.grants WITH (security_barrier) AS
SELECT c.oid::regclass AS index, n.nspname AS schema, c.relname AS name, r.rolname AS role,
    g.queries,
    ARRAY(
        SELECT a.attname::text COLLATE "default"
        FROM unnest(g.columns) place
        JOIN pg_attribute a
            ON a.attrelid = i.indrelid AND a.attnum = i.indkey[i.indnkeyatts + place - 1]
        ORDER BY place
    ) AS columns,
    g.protocols, g.min_count, g.keys_per_day,
    (
        SELECT g.keys_per_day - least(coalesce(sum(spent.keys), 0), g.keys_per_day)::bigint
        FROM psi.charges spent
        WHERE spent.indexed_table::oid = g.indexed_table::oid AND spent.index_name = g.index_name
            AND spent.role::oid = g.role::oid
            AND spent.charged_at > statement_timestamp() - interval '24 hours'
    ) AS keys_left,
    coalesce(g.exact, true) AS exact,
    g.confined,
    g.epsilon_millionths / 1e6::float8 AS epsilon,
    g.epsilon_per_month_millionths / 1e6::float8 AS epsilon_per_month,
    (
        SELECT g.epsilon_per_month_millionths - least(
            coalesce(sum(spent.epsilon_millionths), 0), g.epsilon_per_month_millionths)::bigint
        FROM psi.charges spent
        WHERE spent.index_name = '' AND spent.role::oid = g.role::oid
            AND coalesce(pg_partition_root(spent.indexed_table::oid)::oid, spent.indexed_table::oid)
                = coalesce(pg_partition_root(i.indrelid)::oid, i.indrelid)
            AND spent.charged_at > statement_timestamp() - interval '720 hours'
    ) / 1e6::float8 AS epsilon_left,
    (
        SELECT coalesce(jsonb_object_agg(coalesce(a.attname, '*'), b.value), g.bounds)
        FROM jsonb_each(g.bounds) b
        LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid
            AND a.attnum = i.indkey[i.indnkeyatts + nullif(b.key, '*')::integer - 1]
    ) AS bounds,
    g.capacity,
    -- The number of keys is not the partner's to know.
    CASE WHEN g.capacity IS NOT NULL AND (pg_has_role(c.relowner, 'USAGE') OR psi.is_monitoring())
        THEN g.capacity - psi.index_keys(c.oid) END AS capacity_left,
    ARRAY(
        SELECT a.attname::text COLLATE "default"
        FROM unnest(g.dimensions) place
        JOIN pg_attribute a
            ON a.attrelid = i.indrelid AND a.attnum = i.indkey[i.indnkeyatts + place - 1]
        ORDER BY place
    ) AS dimensions,
    (
        SELECT coalesce(jsonb_object_agg(a.attname, l.value), g.labels)
        FROM jsonb_each(g.labels) l
        JOIN pg_attribute a ON a.attrelid = i.indrelid
            AND a.attnum = i.indkey[i.indnkeyatts + l.key::integer - 1]
    ) AS labels,
    g.groups_per_key, g.days_per_key, g.sample_size
FROM psi.rights g
JOIN pg_index i ON i.indrelid = g.indexed_table::oid
JOIN pg_class c ON c.oid = i.indexrelid AND c.relname = g.index_name
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_roles r ON r.oid = g.role::oid
WHERE pg_has_role(c.relowner, 'USAGE') OR pg_has_role(r.oid, 'USAGE') OR psi.is_monitoring();

CREATE OR REPLACE VIEW psi.audit WITH (security_barrier) AS
SELECT a.asked_at, a.role_name AS role, a.login, a.granted_to, c.oid::regclass AS index,
    coalesce(n.nspname, a.schema_name) AS schema, coalesce(f.last_name, a.index_name) AS name,
    a.query, a.columns, a.keys, a.protocol, a.epsilon_millionths / 1e6::float8 AS epsilon,
    a.conditions, a.groupings, a.window_column, a.window_days, a.partner_groups, a.sample_size,
    a.parts, a.repeated_part
FROM psi.audit_records a
LEFT JOIN psi.former_names f ON f.indexed_table::oid = a.indexed_table::oid
    AND f.index_name = a.index_name AND f.generation = a.generation
LEFT JOIN pg_class t ON t.oid = a.indexed_table::oid
LEFT JOIN pg_namespace n ON n.oid = t.relnamespace
LEFT JOIN (pg_index i JOIN pg_class c ON c.oid = i.indexrelid)
    ON i.indrelid = t.oid AND c.relname = coalesce(f.last_name, a.index_name)
        AND f.is_dropped IS NOT TRUE
WHERE pg_has_role(coalesce(t.relowner, a.owner::oid), 'USAGE') OR pg_has_role(a.role::oid, 'USAGE')
    OR psi.is_monitoring();

-- So that a long log of one index costs the others nothing. It holds up every indexed table's
-- writers until the commit, and so comes after the rebuilds.
CREATE INDEX log_index ON psi.log (index);
