-- Loaded into the test database before any test runs.
CREATE EXTENSION pg_psi;
CREATE SCHEMA test;
GRANT USAGE ON SCHEMA test TO PUBLIC;

-- Asks an index of one key column and no rule, and raises an error unless it answers as plain SQL
-- does and psi.verify finds nothing. Returns the matching keys.
CREATE FUNCTION test.compare(index regclass, keys anyarray) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    plain text[];
    private text[];
    counted bigint := psi.count(index::text, keys);
    fault record;
BEGIN
    EXECUTE (
        SELECT format(
            'SELECT ARRAY(SELECT DISTINCT given::text FROM unnest($1) given
                WHERE given IN (SELECT %s FROM %s %s WHERE %s) ORDER BY 1)',
            pg_get_indexdef(index, 1, false), CASE relkind WHEN 'i' THEN 'ONLY' END,
            indrelid::regclass,
            coalesce(pg_get_expr(indpred, indrelid), 'true'))
        FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indexrelid = index
    ) INTO plain USING keys;
    private := ARRAY(SELECT key::text FROM psi.intersect(index::text, keys) ORDER BY 1);
    IF private <> plain OR counted <> cardinality(plain) THEN
        RAISE 'psi finds % and counts %, but SQL finds %', private, counted, plain;
    END IF;
    FOR fault IN SELECT * FROM psi.verify(index) LOOP
        RAISE 'psi.verify finds %', fault;
    END LOOP;
    RETURN CASE WHEN cardinality(plain) > 20 THEN cardinality(plain) || ' keys' ELSE plain::text END;
END
$$;

-- test.compare with the changes pending and again with them merged; the merge is then undone.
CREATE FUNCTION test.agrees(index regclass, keys anyarray) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    matches text := test.compare(index, keys);
BEGIN
    PERFORM psi.merge(index);
    PERFORM test.compare(index, keys);
    RAISE SQLSTATE 'UNDO1';
EXCEPTION WHEN SQLSTATE 'UNDO1' THEN
    RETURN matches;
END
$$;

-- The keys that most tests ask about.
CREATE FUNCTION test.letters() RETURNS text[]
    RETURN ARRAY(SELECT chr(code) FROM generate_series(ascii('a'), ascii('z')) code);

-- The SQLSTATE and message with which a statement fails.
CREATE FUNCTION test.error(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
    RETURN 'no error';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || SQLERRM;
END
$$;

-- All that the extension keeps, apart from what belongs to an index that exists.
CREATE VIEW test.leftovers AS
SELECT kind, count(*) FROM (
    SELECT 'build' AS kind, index FROM psi.builds
    UNION ALL SELECT 'block', index FROM psi.blocks
    UNION ALL SELECT 'change', index FROM psi.log
    UNION ALL SELECT 'leaf', (SELECT index FROM pg_class WHERE oid = partition) FROM psi.leaves
    UNION ALL SELECT 'grant', (
        SELECT index FROM psi.indexes WHERE "table" = indexed_table::oid AND name = index_name
    ) FROM psi.rights
    UNION ALL SELECT 'trigger', (
        SELECT min(index::oid) FROM psi.indexes
        WHERE "table" = tgrelid OR "table" IN (SELECT pg_partition_ancestors(tgrelid))
    ) FROM pg_trigger WHERE tgfoid IN ('psi.log_change'::regproc, 'psi.log_truncate'::regproc)
) kept
WHERE index IS NULL OR index NOT IN (SELECT index FROM psi.indexes)
GROUP BY kind;

-- Just enough of a driver to open a query and send its first message: a request for intersect by
-- filter, on an index whose only column is "key text", and the filter protocol's greeting.

CREATE FUNCTION test.request(description bytea) RETURNS bytea
SECURITY DEFINER LANGUAGE plpgsql AS $$
DECLARE
    last_column CONSTANT bytea := '\003key\004text';
    definition bytea := substr(description, 3 + get_byte(description, 1) + 16);
    hashed text;
BEGIN
    definition := substr(definition, 1, position(last_column IN definition) - 1) || last_column;
    -- An empty list of dimensions follows.
    definition := definition || '\000'::bytea;
    CREATE TEMP TABLE output (line text);
    EXECUTE format('COPY output FROM PROGRAM ''echo %s | basenc --base16 -d | b2sum -l 128''',
        upper(encode('psi/v1/definition\000'::bytea || definition, 'hex')));
    SELECT left(line, 32) INTO hashed FROM output;
    DROP TABLE output;
    -- The version and the length of the rest. Then a tag and a length before each of: query id,
    -- definition, protocol, keys.
    RETURN '\002\051\003\010query id'::bytea || decode('0510' || hashed || '070100' || '09080100000000000000', 'hex');
END
$$;

CREATE FUNCTION test.message(number integer, body bytea) RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
    message bytea := '\002query id'::bytea || set_byte('\x00000000', 0, number) || body;
    crc bigint := 4294967295;
BEGIN
    FOR i IN 0 .. 8 * length(message) - 1 LOOP
        crc := (crc >> 1) # (((crc # get_bit(message, i)) & 1) * 3988292384);
    END LOOP;
    FOR shift IN 0 .. 24 BY 8 LOOP
        message := message || set_byte('\x00', 0, (~crc >> shift & 255)::integer);
    END LOOP;
    RETURN message;
END
$$;

CREATE FUNCTION test.open(index text) RETURNS void
    LANGUAGE sql AS $$ SELECT psi.open(index, test.request(psi.describe(index))) $$;

-- The reply names the build that answers.
CREATE FUNCTION test.greet() RETURNS bytea
    RETURN substr(psi.exchange(test.message(0, '\x00')), 14, 16);

-- A foreign server that leads back to this database, where the current user is then that role.
CREATE PROCEDURE test.loopback(server name, role name) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE SERVER %I FOREIGN DATA WRAPPER psi OPTIONS (host %L, port %L, dbname %L)',
        server, current_setting('unix_socket_directories'), current_setting('port'),
        current_database());
    EXECUTE format('CREATE USER MAPPING FOR CURRENT_USER SERVER %I OPTIONS (user %L)', server, role);
END
$$;

-- Runs a query on foreign tables of schema "far" and again on the tables of schema "near", and
-- raises an error unless the rows are the same. Returns what was asked, and the rows.
CREATE FUNCTION test.same(query text, OUT asked text, OUT rows text) LANGUAGE plpgsql AS $$
DECLARE
    listing CONSTANT text := 'SELECT string_agg(r::text, '' '' ORDER BY r::text) FROM (%s) r';
    plain text;
    plan jsonb;
BEGIN
    EXECUTE 'EXPLAIN (FORMAT JSON) ' || query INTO plan;
    asked := (SELECT string_agg(kind #>> '{}', '; ')
        FROM jsonb_path_query(plan, 'strict $.**."Private Query"') kind);
    EXECUTE format(listing, query) INTO rows;
    EXECUTE format(listing, replace(query, 'far.', 'near.')) INTO plain;
    IF rows IS DISTINCT FROM plain THEN
        RAISE 'psi finds %, but SQL finds %', rows, plain;
    END IF;
END
$$;
