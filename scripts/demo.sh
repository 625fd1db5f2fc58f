#!/usr/bin/env bash
# A tour on real data, run by `make demo` inside a throw-away cluster: an owner indexes an
# American word list, and a partner asks about a British one. Fails if any answer differs
# from plain SQL's.
set -euo pipefail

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

# partner SQL ARGUMENT...: runs pgpsi as the partner, beside the query that sees both sides.
partner() {
    printf 'partner$ pgpsi %s\n' "${*:2}"
    if ! PGUSER=partner pgpsi "${@:2}" --stats >private 2>stats; then
        cat stats >&2
        return 1
    fi
    sql "$1" >plain
    printf '    pgpsi:     %s\n    plain SQL: %s\n' "$(abridged private)" "$(abridged plain)"
    printf '    by %s in %s s; %s bytes sent, %s received\n\n' "$(statistic protocol)" \
        "$(statistic seconds)" "$(statistic bytes_sent)" "$(statistic bytes_received)"
    if ! cmp --quiet private plain; then
        echo "The answers differ." >&2
        return 1
    fi
}

ask() {
    partner "SELECT word FROM british WHERE word IN (SELECT word FROM words) ORDER BY line" \
        intersect dictionary british.txt
    partner "SELECT count(DISTINCT word) FROM words WHERE word IN (SELECT word FROM british)" \
        count dictionary british.txt
    partner "SELECT sum(bytes) FROM words WHERE word ^@ 'co' AND word IN (SELECT word FROM few)" \
        sum co_words few.txt --columns bytes
}

# The partner's files. The superuser gets copies, only to check the answers.
cp /usr/share/dict/british-english british.txt
grep -m 1000 '^co' british.txt >few.txt
sql "CREATE EXTENSION pg_psi; CREATE ROLE owner LOGIN; CREATE ROLE partner LOGIN;
     GRANT CREATE ON SCHEMA public TO owner;
     CREATE TABLE british (line serial, word text); CREATE TABLE few (word text)"
sql "\copy british (word) FROM british.txt"
sql "\copy few FROM few.txt"

say "The owner indexes an American word list, and lets a partner ask about it"
owner "CREATE TABLE words (word text, bytes int GENERATED ALWAYS AS (octet_length(word)) STORED)"
owner "\copy words FROM /usr/share/dict/american-english-insane"
owner "CREATE INDEX dictionary ON words USING psi (word)"
owner "CREATE INDEX co_words ON words USING psi (word) INCLUDE (bytes) WHERE word ^@ 'co'"
owner "SELECT psi.grant('dictionary', 'partner', '{intersect,count}')"
owner "SELECT psi.grant('co_words', 'partner', '{sum}')"
sql "SELECT format('        %s holds %s keys', name, keys) FROM psi.indexes ORDER BY keys DESC"

say "The partner cannot read the table, and the owner never sees the partner's words"
echo "partner=> SELECT * FROM words"
if PGUSER=partner sql "SELECT * FROM words" 2>&1; then
    exit 1
fi
echo
ask

say "The table changes, and the index follows"
owner "INSERT INTO words VALUES ('colour'), ('colonise'), ('flavour'), ('theatre')"
owner "DELETE FROM words WHERE word LIKE 'coa%'"
echo
ask
echo "Every answer equals plain SQL's."
