#!/usr/bin/env bash
# A tour on real data, run by `make demo` inside a throw-away cluster: an owner indexes an
# American word list, and a partner joins it with a British one from a second cluster. Fails if
# an exact answer differs from plain SQL's, or a noisy one is far from it.
set -euo pipefail

if [[ -z ${OWNER_HOST:-} ]]; then
    OWNER_HOST=${PGHOST:?run this through make demo} exec "$(dirname "$0")/cluster.sh" "$0"
fi
partner_host=$PGHOST
export PGHOST=$OWNER_HOST

PATH=$(dirname "${PSI_COMMAND:?run this through make demo}"):$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export XDG_CACHE_HOME=$work/cache PGCLIENTENCODING=UTF8

say() {
    printf '\n== %s\n\n' "$1"
}

sql() {
    psql --no-psqlrc --quiet --no-align --tuples-only --set ON_ERROR_STOP=1 --command "$1"
}

partner_sql() {
    PGHOST=$partner_host sql "$1"
}

# Shows and runs a statement as the table's owner.
owner() {
    local started=${EPOCHREALTIME/[.,]/}
    printf 'owner=> %s\n' "$1"
    PGUSER=owner sql "$1" >/dev/null
    local tenths=$(((${EPOCHREALTIME/[.,]/} - started) / 100000))
    if ((tenths >= 5)); then
        printf '        (%d.%d s)\n' $((tenths / 10)) $((tenths % 10))
    fi
}

statistic() {
    tail -n 1 stats | sed -E "s/.*\"$1\": ?\"?([^,\"}]*).*/\1/"
}

abridged() {
    local lines
    lines=$(wc -l <"$1")
    if ((lines > 3)); then
        echo "$(head -n 2 "$1" | paste -s -d ' ') ... $(tail -n 1 "$1") ($lines lines)"
    else
        paste -s -d ' ' "$1"
    fi
}

# compare SQL: shows the file "private" beside the answer of a superuser who sees both sides.
compare() {
    sql "$1" >plain
    printf '    private:   %s\n    plain SQL: %s\n' "$(abridged private)" "$(abridged plain)"
    if ! cmp --quiet private plain; then
        echo "The answers differ." >&2
        return 1
    fi
}

# Shows and runs a statement in the partner's cluster.
partner_setup() {
    printf 'partner=> %s\n' "$1"
    partner_sql "$1"
}

# Shows and runs a query in the partner's cluster. The check reads the owner's table in place of
# the foreign one.
partner_query() {
    local started=${EPOCHREALTIME/[.,]/}
    printf 'partner=> %s\n' "$1"
    partner_sql "$1" >private
    local tenths=$(((${EPOCHREALTIME/[.,]/} - started) / 100000))
    compare "${1//acme.dictionary/words}"
    local how
    how=$(partner_sql "EXPLAIN $1" | sed -nE 's/ *Private Query: //p; s/ *Protocol: /by /p')
    printf '    asked %s in %d.%d s\n\n' "${how//$'\n'/ }" $((tenths / 10)) $((tenths % 10))
}

# partner_command SQL ARGUMENT...: runs pgpsi as the partner.
partner_command() {
    printf 'partner$ pgpsi %s\n' "${*:2}"
    if ! PGUSER=partner pgpsi "${@:2}" --stats >private 2>stats; then
        cat stats >&2
        return 1
    fi
    compare "$1"
    printf '    by %s in %s s; %s bytes sent, %s received\n\n' "$(statistic protocol)" \
        "$(statistic seconds)" "$(statistic bytes_sent)" "$(statistic bytes_received)"
}

# refused SQL: shows the error of a statement that must fail.
refused() {
    printf 'partner=> %s\n' "$1"
    if partner_sql "$1" 2>&1; then
        return 1
    fi
}

# noisy_report SQL: shows a report of two labels and a count beside plain SQL's. Noise passes
# eight margins once in 20 to the eighth power.
noisy_report() {
    printf 'partner=> %s\n' "$1"
    if ! partner_sql "$1" >private 2>notices; then
        cat notices >&2
        return 1
    fi
    grep NOTICE notices
    sql "${1//agency.dictionary/words}" >plain
    awk -F '|' -v margin="$(sed -nE 's/.*has noise: count ± ([0-9]+).*/\1/p' notices)" '
        BEGIN { row = "    %-8s %-8s %8s %10s\n"; printf row, "initial", "is_name", "private", "plain SQL" }
        FILENAME == "plain" { plain[$1, $2] = $3; missing++; next }
        ($1, $2) in plain { missing-- }
        { truth = plain[$1, $2] + 0; printf row, $1, $2, $3, truth }
        ($3 - truth) ^ 2 > (8 * margin) ^ 2 { far++ }
        END { if (missing || far) { print "The answers differ." >"/dev/stderr"; exit 1 } }' plain private
}

ask_in_sql() {
    partner_query "SELECT word, d.bytes FROM few JOIN acme.dictionary d USING (word) ORDER BY word"
    partner_query "SELECT word FROM british b
          WHERE NOT EXISTS (SELECT FROM acme.dictionary d WHERE d.word = b.word) ORDER BY word"
    partner_query "SELECT sum(bytes) FROM acme.dictionary WHERE word IN (SELECT word FROM few)"
}

ask_from_files() {
    partner_command "SELECT word FROM british WHERE word IN (SELECT word FROM words) ORDER BY line" \
        intersect dictionary british.txt
    partner_command "SELECT count(DISTINCT word) FROM words WHERE word IN (SELECT word FROM british)" \
        count dictionary british.txt
}

# The partner's words. The owner's superuser gets copies, only to check the answers.
cp /usr/share/dict/british-english british.txt
grep -m 1000 '^co' british.txt >few.txt
for run in sql partner_sql; do
    $run "CREATE EXTENSION pg_psi;
          CREATE TABLE british (line serial, word text); CREATE TABLE few (word text)"
    $run "\copy british (word) FROM british.txt"
    $run "\copy few FROM few.txt"
    $run "ANALYZE british, few"
done
sql "CREATE ROLE owner LOGIN; GRANT CREATE ON SCHEMA public TO owner"
sql "SELECT psi.create_partner('partner'), psi.create_partner('agency')" >/dev/null

say "The owner indexes an American word list, and lets a partner ask about it"
owner "CREATE TABLE words (word text,
            bytes int NOT NULL GENERATED ALWAYS AS (octet_length(word)) STORED,
            is_name boolean NOT NULL GENERATED ALWAYS AS (word <> lower(word)) STORED)"
owner "\copy words FROM /usr/share/dict/american-english-insane"
owner "CREATE INDEX dictionary ON words USING psi (word) INCLUDE (bytes, is_name)"
owner "SELECT psi.grant('dictionary', 'partner', '{intersect,join,count,sum}', '{bytes}')"
sql "SELECT format('        %s holds %s keys', name, keys) FROM psi.indexes"

say "From its own cluster, the partner joins it with British words that the owner never sees"
partner_setup "CREATE SERVER acme FOREIGN DATA WRAPPER psi OPTIONS (host '$PGHOST', dbname 'postgres')"
partner_setup "CREATE USER MAPPING FOR CURRENT_USER SERVER acme OPTIONS (user 'partner')"
partner_setup "CREATE SCHEMA acme; IMPORT FOREIGN SCHEMA public FROM SERVER acme INTO acme"
echo
ask_in_sql

say "The partner cannot read the rest"
refused "SELECT * FROM acme.dictionary"

say "A partner without a database asks from a file"
ask_from_files

say "The table changes, and the index follows"
owner "INSERT INTO words VALUES ('colour'), ('colonise'), ('flavour'), ('theatre')"
owner "DELETE FROM words WHERE word LIKE 'coa%'"
echo
ask_in_sql
ask_from_files

say "An agency may see no word, only reports with noise that hides each one"
owner "SELECT psi.grant('dictionary', 'agency', '{count}', dimensions => '{is_name}', epsilon => 0.5)"
partner_setup "CREATE SERVER agency FOREIGN DATA WRAPPER psi OPTIONS (host '$PGHOST', dbname 'postgres')"
partner_setup "CREATE USER MAPPING FOR CURRENT_USER SERVER agency OPTIONS (user 'agency')"
partner_setup "CREATE SCHEMA agency; IMPORT FOREIGN SCHEMA public FROM SERVER agency INTO agency"
echo
noisy_report "SELECT lower(left(b.word, 1)) AS initial, d.is_name, count(DISTINCT d.word)
          FROM british b JOIN agency.dictionary d ON d.word = b.word
          WHERE b.word ~* '^[abc]' GROUP BY 1, 2 ORDER BY 1, 2"
echo
echo "Every exact answer equals plain SQL's, and the noisy ones are near it."
