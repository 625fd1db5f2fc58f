#!/usr/bin/env bash
# Runs the pg_regress tests in sql/ and the isolation tests in specs/, or only those named.
#
#   scripts/cluster.sh regress/run.sh [NAME...]
#
# What they printed is left in target/regress/*/results; to accept it, copy it to expected/.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
output=${CARGO_TARGET_DIR:-$here/../target}/regress
programs=$(dirname "$("${PG_CONFIG:-pg_config}" --pgxs)")/../test
database=psi_regress
wanted=("$@")
status=0

# run_suite PROGRAM FOLDER SUFFIX
run_suite() {
    local names=() file name
    for file in "$here/$2"/*."$3"; do
        name=$(basename "$file" ".$3")
        if [[ ${#wanted[@]} -eq 0 || " ${wanted[*]} " == *" $name "* ]]; then
            names+=("$name")
        fi
    done
    [[ ${#names[@]} -gt 0 ]] || return 0
    mkdir -p "$output/$2"
    if ! "$programs/$1" --bindir="$PSI_BINDIR" --inputdir="$here" --outputdir="$output/$2" \
        --use-existing --dbname="$database" "${names[@]}"; then
        cat "$output/$2/regression.diffs" >&2 || true
        status=1
    fi
}

for name in "$@"; do
    if [[ ! -f $here/sql/$name.sql && ! -f $here/specs/$name.spec ]]; then
        echo "$0: there is no test named $name" >&2
        exit 2
    fi
done

createdb "$database"
trap 'dropdb --force "$database"' EXIT
psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 --dbname "$database" --file "$here/helpers.sql"
run_suite regress/pg_regress sql sql
run_suite isolation/pg_isolation_regress specs spec
exit "$status"
