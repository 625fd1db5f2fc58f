#!/usr/bin/env bash
# Runs the test of pg_upgrade between conda-forge's builds of two versions, each with the
# extension built for it. `make test-upgrade` runs this.
#
#   scripts/test-upgrade.sh OLD_MAJOR NEW_MAJOR
set -euo pipefail
cd "$(dirname "$0")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
old=$(scripts/conda-postgresql.sh "${1:?usage: $0 OLD_MAJOR NEW_MAJOR}")
new=$(scripts/conda-postgresql.sh "${2:?usage: $0 OLD_MAJOR NEW_MAJOR}")
old_library=$target/postgresql/pg_psi-$1.so
# Otherwise a PG_CONFIG on make's command line would reach both clusters.
unset MAKEFLAGS

# Builds of one version share a binary interface, and the bindings to the usual one are compiled.
headers=${PG_CONFIG:-pg_config}
[[ $("$headers" --version) == "PostgreSQL $1."* ]] || headers=$old
make PG_CONFIG="$headers"
cp "$target/release/libpg_psi.so" "$old_library"
make PG_CONFIG="$new"

# The outer cluster is there only for its copy of the new programs, with the extension in it.
# shellcheck disable=SC2016
PG_CONFIG=$new PSI_COMMAND=$target/release/pgpsi scripts/cluster.sh \
    bash -c 'PSI_NEW_BINDIR=$PSI_BINDIR exec env "$@"' - PG_CONFIG="$old" PSI_LIBRARY="$old_library" \
    scripts/cluster.sh "$target/venv/bin/pytest" tests/live/test_upgrades.py -k pg_upgrade
