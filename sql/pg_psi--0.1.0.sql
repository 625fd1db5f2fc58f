\echo Use "CREATE EXTENSION pg_psi" to load this file. \quit

-- The owner of a schema can drop and replace what is in it.
DO $$
BEGIN
    IF NOT (SELECT rolsuper FROM pg_namespace JOIN pg_roles r ON r.oid = nspowner
            WHERE nspname = 'psi') THEN
        RAISE 'schema "psi" must be owned by a superuser'
            USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
END
$$;

GRANT USAGE ON SCHEMA psi TO PUBLIC;


-- The access method

CREATE FUNCTION psi.handler(internal) RETURNS index_am_handler
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_handler';
CREATE ACCESS METHOD psi TYPE INDEX HANDLER psi.handler;
COMMENT ON ACCESS METHOD psi IS 'private set intersection index access method';

-- One class serves every type; the build says which types it refuses, and why.
CREATE OPERATOR CLASS psi.any_ops DEFAULT FOR TYPE anyelement USING psi AS STORAGE anyelement;

CREATE FUNCTION psi.log_change() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_log_change';
CREATE FUNCTION psi.log_truncate() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_log_truncate';


-- Storage. The library reads and writes these tables directly, by column number. They are never
-- dumped, and they do not hold an index's secret.

CREATE TABLE psi.builds (
    index oid PRIMARY KEY,
    build bytea NOT NULL,
    built_by bigint NOT NULL,
    merges bigint NOT NULL
);

CREATE TABLE psi.blocks (
    index oid,
    part smallint,
    number bigint,
    data bytea NOT NULL,
    PRIMARY KEY (index, part, number)
);
ALTER TABLE psi.blocks ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0;

-- An index here would add half again to the cost of a write. Merges keep the table short, and
-- prompt vacuums keep it small.
CREATE TABLE psi.log (
    index oid NOT NULL,
    changes bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
ALTER TABLE psi.log ALTER changes SET STATISTICS 0, REPLICA IDENTITY FULL;

-- The partitions whose rows a partitioned index counts.
CREATE TABLE psi.leaves (
    index oid,
    partition oid,
    added_by bigint NOT NULL,
    was_empty boolean NOT NULL,
    PRIMARY KEY (index, partition)
);

-- Row security with no policy keeps out pg_read_all_data and pg_write_all_data.
ALTER TABLE psi.builds ENABLE ROW LEVEL SECURITY;
ALTER TABLE psi.blocks ENABLE ROW LEVEL SECURITY;
ALTER TABLE psi.log ENABLE ROW LEVEL SECURITY;
ALTER TABLE psi.leaves ENABLE ROW LEVEL SECURITY;

CREATE FUNCTION psi.screen_storage() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_screen_storage';
CREATE TRIGGER screen BEFORE INSERT OR UPDATE OR DELETE ON psi.builds
    FOR EACH ROW EXECUTE FUNCTION psi.screen_storage();
CREATE TRIGGER screen BEFORE INSERT OR UPDATE OR DELETE ON psi.blocks
    FOR EACH ROW EXECUTE FUNCTION psi.screen_storage();
CREATE TRIGGER screen BEFORE INSERT OR UPDATE OR DELETE ON psi.log
    FOR EACH ROW EXECUTE FUNCTION psi.screen_storage();
CREATE TRIGGER screen BEFORE INSERT OR UPDATE OR DELETE ON psi.leaves
    FOR EACH ROW EXECUTE FUNCTION psi.screen_storage();
ALTER TABLE psi.builds ENABLE REPLICA TRIGGER screen;
ALTER TABLE psi.blocks ENABLE REPLICA TRIGGER screen;
ALTER TABLE psi.log ENABLE REPLICA TRIGGER screen;
ALTER TABLE psi.leaves ENABLE REPLICA TRIGGER screen;

-- A partitioned index has no file, so its secret is kept here. No dump or publication reads a
-- materialized view that is not populated, and this one never is.
CREATE MATERIALIZED VIEW psi.secrets AS
SELECT NULL::oid AS index, NULL::bytea AS hint, NULL::bytea AS metadata WHERE false
WITH NO DATA;
ALTER MATERIALIZED VIEW psi.secrets
    ALTER hint SET STORAGE PLAIN, ALTER hint SET STATISTICS 0,
    ALTER metadata SET STORAGE PLAIN, ALTER metadata SET STATISTICS 0;

-- PostgreSQL has a way to scan one all the same, so the library refuses to let any scan of it be
-- planned. The planner evaluates this empty index's predicate first, which loads the library.
CREATE FUNCTION psi.load_library() RETURNS boolean
    IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'psi_load_library';
CREATE INDEX secrets_guard ON psi.secrets (index) WHERE NOT psi.load_library();


-- Grants. Like regrole and regclass these two types follow renames and are dumped as names, but
-- a name that is missing at a restore loses only its own row.

CREATE TYPE psi.role_ref;
CREATE FUNCTION psi.role_ref_in(cstring) RETURNS psi.role_ref
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'psi_role_ref_in';
CREATE FUNCTION psi.role_ref_out(psi.role_ref) RETURNS cstring
    STABLE STRICT LANGUAGE internal AS 'regroleout';
CREATE TYPE psi.role_ref (INPUT = psi.role_ref_in, OUTPUT = psi.role_ref_out, LIKE = oid);
CREATE CAST (psi.role_ref AS oid) WITHOUT FUNCTION AS IMPLICIT;

CREATE TYPE psi.table_ref;
CREATE FUNCTION psi.table_ref_in(cstring) RETURNS psi.table_ref
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'psi_table_ref_in';
CREATE FUNCTION psi.table_ref_out(psi.table_ref) RETURNS cstring
    STABLE STRICT LANGUAGE internal AS 'regclassout';
CREATE TYPE psi.table_ref (INPUT = psi.table_ref_in, OUTPUT = psi.table_ref_out, LIKE = oid);
CREATE CAST (psi.table_ref AS oid) WITHOUT FUNCTION AS IMPLICIT;

CREATE TABLE psi.rights (
    indexed_table psi.table_ref,
    index_name name,
    role psi.role_ref,
    queries text[] NOT NULL,
    -- Places in the INCLUDE list, from 1.
    columns smallint[] NOT NULL,
    protocols text[],
    min_count integer NOT NULL,
    keys_per_day bigint,
    PRIMARY KEY (indexed_table, index_name, role)
);
SELECT pg_catalog.pg_extension_config_dump('psi.rights',
    'WHERE role::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_roles)');

CREATE FUNCTION psi.screen_grant() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_screen_grant';
CREATE TRIGGER screen BEFORE INSERT OR UPDATE OR DELETE ON psi.rights
    FOR EACH ROW EXECUTE FUNCTION psi.screen_grant();
ALTER TABLE psi.rights ENABLE ALWAYS TRIGGER screen;

-- What each grant with keys_per_day has spent, by the minute, rounded up.
CREATE TABLE psi.charges (
    indexed_table psi.table_ref,
    index_name name,
    role psi.role_ref,
    charged_at timestamptz,
    keys bigint NOT NULL,
    PRIMARY KEY (indexed_table, index_name, role, charged_at)
);
SELECT pg_catalog.pg_extension_config_dump('psi.charges',
    'WHERE role::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_roles)');

CREATE TRIGGER screen BEFORE INSERT OR UPDATE OR DELETE ON psi.charges
    FOR EACH ROW EXECUTE FUNCTION psi.screen_grant();
ALTER TABLE psi.charges ENABLE ALWAYS TRIGGER screen;

-- The references decide who sees a record. The names stay when what they refer to is dropped.
CREATE TABLE psi.audit_records (
    indexed_table psi.table_ref NOT NULL,
    index_name name NOT NULL,
    role psi.role_ref NOT NULL,
    owner psi.role_ref NOT NULL,
    asked_at timestamptz,
    transaction bigint,
    schema_name name NOT NULL,
    role_name name NOT NULL,
    login name NOT NULL,
    granted_to name,
    query text NOT NULL,
    columns text[] NOT NULL,
    keys bigint NOT NULL,
    protocol text NOT NULL,
    PRIMARY KEY (asked_at, transaction)
);
SELECT pg_catalog.pg_extension_config_dump('psi.audit_records', '');

CREATE FUNCTION psi.screen_record() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_screen_record';
CREATE TRIGGER screen BEFORE INSERT OR UPDATE OR DELETE ON psi.audit_records
    FOR EACH ROW EXECUTE FUNCTION psi.screen_record();
ALTER TABLE psi.audit_records ENABLE ALWAYS TRIGGER screen;


-- The owner's functions. Each checks for itself who is calling.

CREATE FUNCTION psi.grant(
    index regclass, role name, queries text[], columns text[] = NULL, protocols text[] = NULL,
    min_count integer = 0, keys_per_day bigint = NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'psi_grant';
COMMENT ON FUNCTION psi.grant IS 'let a role ask a psi index, in place of any earlier grant';

CREATE FUNCTION psi.revoke(index regclass, role name) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_revoke';
COMMENT ON FUNCTION psi.revoke IS 'take away a role''s grant on a psi index';

CREATE FUNCTION psi.prune_audit(before timestamptz) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_prune_audit';
COMMENT ON FUNCTION psi.prune_audit IS 'delete the old audit records of the current user''s tables';

CREATE FUNCTION psi.merge(index regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_merge';
COMMENT ON FUNCTION psi.merge IS 'fold a psi index''s pending changes into its storage';

CREATE FUNCTION psi.verify(index regclass) RETURNS TABLE (fault text, detail text)
    STABLE ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'psi_verify';
COMMENT ON FUNCTION psi.verify IS 'compare a psi index with its table';

-- Not immutable: a later release may have newer Unicode or phone data.
CREATE FUNCTION psi.normalize(value text, rule text, region text = NULL) RETURNS text
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'psi_normalize';
COMMENT ON FUNCTION psi.normalize IS 'the key that a value becomes under a rule, or NULL';


-- Views. Each figure of psi.indexes has a function of its own, so only those read are computed.

CREATE FUNCTION psi.index_options(index regclass) RETURNS TABLE (
    "normalize" text, phone_region text, store text, curve text, false_match_bits integer,
    bin_encoding text, max_join_bytes integer, scale integer, needs_reindex boolean
) STABLE ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'psi_index_options';
CREATE FUNCTION psi.index_keys(index regclass) RETURNS bigint
    STABLE COST 1000 LANGUAGE c AS 'MODULE_PATHNAME', 'psi_index_keys';
CREATE FUNCTION psi.index_pending(index regclass) RETURNS bigint
    STABLE COST 1000 LANGUAGE c AS 'MODULE_PATHNAME', 'psi_index_pending';
CREATE FUNCTION psi.index_bytes(index regclass) RETURNS bigint
    STABLE COST 1000 LANGUAGE c AS 'MODULE_PATHNAME', 'psi_index_bytes';
CREATE FUNCTION psi.index_skipped(index regclass) RETURNS bigint
    STABLE COST 1000 LANGUAGE c AS 'MODULE_PATHNAME', 'psi_index_skipped';

CREATE VIEW psi.indexes AS
SELECT own.*,
    psi.index_keys(own.index) AS keys,
    psi.index_pending(own.index) AS pending,
    psi.index_bytes(own.index) AS bytes,
    psi.index_skipped(own.index) AS skipped,
    options.*
FROM (
    SELECT c.oid::regclass AS index, n.nspname AS schema, c.relname AS name,
        i.indrelid::regclass AS "table"
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_index i ON i.indexrelid = c.oid
    WHERE c.relam = (SELECT oid FROM pg_am WHERE amname = 'psi') AND NOT c.relispartition
        AND pg_has_role(c.relowner, 'USAGE')
    -- The functions refuse other roles' indexes, so they must not run before this filter.
    OFFSET 0
) own, psi.index_options(own.index) options;
COMMENT ON VIEW psi.indexes IS 'the psi indexes on the current user''s tables';

CREATE VIEW psi.grants WITH (security_barrier) AS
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
    ) AS keys_left
FROM psi.rights g
JOIN pg_index i ON i.indrelid = g.indexed_table::oid
JOIN pg_class c ON c.oid = i.indexrelid AND c.relname = g.index_name
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_roles r ON r.oid = g.role::oid
WHERE pg_has_role(c.relowner, 'USAGE') OR pg_has_role(r.oid, 'USAGE');
COMMENT ON VIEW psi.grants IS 'the psi grants that the current user holds, or on its tables';

CREATE VIEW psi.audit WITH (security_barrier) AS
SELECT a.asked_at, a.role_name AS role, a.login, a.granted_to, c.oid::regclass AS index,
    coalesce(n.nspname, a.schema_name) AS schema, a.index_name AS name,
    a.query, a.columns, a.keys, a.protocol
FROM psi.audit_records a
LEFT JOIN pg_class t ON t.oid = a.indexed_table::oid
LEFT JOIN pg_namespace n ON n.oid = t.relnamespace
LEFT JOIN (pg_index i JOIN pg_class c ON c.oid = i.indexrelid)
    ON i.indrelid = t.oid AND c.relname = a.index_name
WHERE pg_has_role(coalesce(t.relowner, a.owner::oid), 'USAGE') OR pg_has_role(a.role::oid, 'USAGE');
COMMENT ON VIEW psi.audit IS 'the psi queries that the current user asked, or on its tables';

-- Whatever ALTER DEFAULT PRIVILEGES has handed out on the tables and views is taken back.
DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = 'psi.rights'::regclass AND a.grantee <> c.relowner
    LOOP
        EXECUTE 'REVOKE ALL ON ALL TABLES IN SCHEMA psi FROM ' || grantee;
    END LOOP;
END
$$;

GRANT SELECT ON psi.indexes, psi.grants, psi.audit TO PUBLIC;
-- Without this, pg_dump would fail for the owner of the database.
GRANT SELECT ON psi.rights, psi.charges, psi.audit_records TO pg_database_owner;


-- Queries. They are volatile because each is a run of a protocol, which the planner must not
-- start on its own account, to estimate a selectivity.

CREATE FUNCTION psi.intersect(
    index text, keys anycompatiblearray, server text = NULL, protocol text = 'auto'
) RETURNS TABLE (key anycompatible) LANGUAGE c AS 'MODULE_PATHNAME', 'psi_intersect';
COMMENT ON FUNCTION psi.intersect IS 'the distinct given keys that are in a psi index';

CREATE FUNCTION psi.join(
    index text, keys anycompatiblearray, columns text[], server text = NULL, protocol text = 'auto'
) RETURNS TABLE (key anycompatible, payload jsonb) LANGUAGE c AS 'MODULE_PATHNAME', 'psi_join';
COMMENT ON FUNCTION psi.join IS 'the included columns of each row whose key is given';

CREATE FUNCTION psi.count(
    index text, keys anycompatiblearray, server text = NULL, protocol text = 'auto'
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'psi_count';
COMMENT ON FUNCTION psi.count IS 'how many distinct given keys are in a psi index';

CREATE FUNCTION psi.sum(
    index text, keys anycompatiblearray, value text, weights numeric[] = NULL,
    server text = NULL, protocol text = 'auto'
) RETURNS numeric LANGUAGE c AS 'MODULE_PATHNAME', 'psi_sum';
COMMENT ON FUNCTION psi.sum IS 'the total of an included column over the rows whose key is given';


-- The partner's foreign tables

CREATE FUNCTION psi.fdw_handler() RETURNS fdw_handler
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_fdw_handler';
CREATE FUNCTION psi.fdw_validator(options text[], catalog oid) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'psi_fdw_validator';
CREATE FOREIGN DATA WRAPPER psi HANDLER psi.fdw_handler VALIDATOR psi.fdw_validator;
COMMENT ON FOREIGN DATA WRAPPER psi IS 'private queries to the psi indexes of another server';


-- What a driver calls

CREATE FUNCTION psi.describe(index text) RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_describe';
CREATE FUNCTION psi.open(index text, request bytea) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_open';
CREATE FUNCTION psi.exchange(message bytea) RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_exchange';


-- DDL. Any command can reach a psi index through a cascade, so these have no filter.

CREATE FUNCTION psi.before_ddl() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_before_ddl';
CREATE FUNCTION psi.after_ddl() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'psi_after_ddl';

-- Said outright, since ALTER DEFAULT PRIVILEGES may have changed what a new function allows.
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA psi TO PUBLIC;
REVOKE ALL ON FUNCTION psi.handler, psi.log_change, psi.log_truncate, psi.screen_storage,
    psi.screen_grant, psi.screen_record, psi.before_ddl, psi.after_ddl FROM PUBLIC;

CREATE EVENT TRIGGER psi_before_ddl ON ddl_command_start EXECUTE FUNCTION psi.before_ddl();
CREATE EVENT TRIGGER psi_after_ddl ON ddl_command_end EXECUTE FUNCTION psi.after_ddl();
ALTER EVENT TRIGGER psi_before_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER psi_after_ddl ENABLE ALWAYS;
