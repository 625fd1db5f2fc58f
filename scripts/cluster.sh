#!/usr/bin/env bash
# Runs a command against a throw-away PostgreSQL cluster that has pg_psi installed.
#
#   scripts/cluster.sh COMMAND [ARGUMENT...]
#
# The PostgreSQL of $PG_CONFIG is copied under a scratch root and the built extension is
# installed into the copy, so the system's server is never touched. The cluster listens only
# on a socket in a private directory. Besides libpq's variables the command gets:
#
#   PSI_BINDIR   the copy's programs, also first in PATH
#   PSI_CTL      an executable that takes start, stop or restart
#   PSI_LOG      the server's log
set -euo pipefail

if [[ $# -eq 0 ]]; then
    echo "usage: $0 COMMAND [ARGUMENT...]" >&2
    exit 2
fi

project=$(cd "$(dirname "$0")/.." && pwd)
pg_config=$(command -v "${PG_CONFIG:-pg_config}")
# Not under TMPDIR: the server may run as another user, and a socket's path must be short.
root=$(mktemp -d /tmp/pg_psi.XXXXXX)
data=$root/data

for variable in "${!PG@}"; do
    [[ $variable == PG_CONFIG || $variable == PGRX_* ]] || unset "$variable"
done
export PGHOST=$root PGPORT=5432 PGUSER=postgres PGDATABASE=postgres
PSI_BINDIR=$root$("$pg_config" --bindir)
export PSI_BINDIR PSI_CTL=$root/ctl PSI_LOG=$root/server.log PATH=$PSI_BINDIR:$PATH

# PostgreSQL refuses to run as root.
as_server=(env "HOME=$root")
if [[ $EUID -eq 0 ]]; then
    as_server+=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
fi

remove_cluster() {
    trap '' INT TERM HUP
    if [[ -f $data/postmaster.pid ]]; then
        "$PSI_CTL" stop --mode immediate || true
    fi
    rm -rf "$root"
}
trap remove_cluster EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

# PostgreSQL finds its files relative to its programs, so the copy keeps their paths.
for option in --bindir --pkglibdir --sharedir; do
    directory=$("$pg_config" "$option")
    mkdir -p "$root$directory"
    cp -RLT "$directory" "$root$directory"
done
# conda's builds know only the paths written into them, which have room for the root in front.
for option in --pkglibdir --sharedir; do
    directory=$("$PSI_BINDIR/pg_config" "$option")
    [[ $directory == "$root"/* ]] || ROOT=$root DIRECTORY=$directory perl -0777 -pi -e \
        '$n = length $ENV{ROOT}; s/(\Q$ENV{DIRECTORY}\E[^\0]*\0)\0{$n}/$ENV{ROOT}$1/g' \
        "$PSI_BINDIR/postgres" "$PSI_BINDIR/initdb"
done
make --silent --no-print-directory -C "$project" install-extension \
    PG_CONFIG="$pg_config" DESTDIR="$root"

cat >"$PSI_CTL" <<END
#!/usr/bin/env bash
cd ${root@Q} && exec ${as_server[*]@Q} ${PSI_BINDIR@Q}/pg_ctl \\
    --silent --wait --pgdata ${data@Q} --log ${PSI_LOG@Q} "\$@"
END
chmod +x "$PSI_CTL"
if [[ $EUID -eq 0 ]]; then
    chown -R nobody "$root"
fi

(cd "$root" && "${as_server[@]}" "$PSI_BINDIR/initdb" --pgdata "$data" --username "$PGUSER" \
    --auth trust --encoding UTF8 --locale C.UTF-8 --no-sync >/dev/null)
cat >>"$data/postgresql.conf" <<END
listen_addresses = ''
unix_socket_directories = '$root'
port = $PGPORT
fsync = off
shared_buffers = 256MB
max_prepared_transactions = 4
END
if ! "$PSI_CTL" start; then
    cat "$PSI_LOG" >&2
    exit 1
fi

"$@"
