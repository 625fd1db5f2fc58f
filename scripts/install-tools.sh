#!/usr/bin/env bash
# Installs, from Debian's packages, the tools that are missing for a purpose.
#
#   scripts/install-tools.sh build|run|servers|repack|spark|python|deb|emulate|lint...
#
# It looks for the tools rather than their packages, so it does nothing where they came
# from elsewhere, such as a PostgreSQL that $PG_CONFIG names.
set -euo pipefail

pg_config=${PG_CONFIG:-pg_config}
major=$("$pg_config" --version 2>/dev/null | sed -E 's/[^0-9]*([0-9]+).*/\1/') || major=15
missing=()

# need PACKAGE COMMAND...: the package is missing unless the command succeeds.
need() {
    "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

pg_dir() {
    "$pg_config" "$1" 2>/dev/null || echo /nonexistent
}

has_libclang() {
    [[ -n ${LIBCLANG_PATH:-} ]] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' ||
        compgen -G '/usr/lib*/libclang.so'
}

for purpose in "$@"; do
    case $purpose in
    build)
        if ! command -v "${CARGO:-cargo}" >/dev/null; then
            echo "$0: cargo is not in PATH; install Rust 1.95 or later" >&2
            exit 1
        fi
        need build-essential command -v c++
        need cmake command -v cmake
        need pkg-config command -v pkg-config
        need libclang-dev has_libclang
        need libpq-dev test -f "$(pg_dir --includedir)/libpq-fe.h"
        need "postgresql-server-dev-$major" test -f "$(pg_dir --includedir-server)/postgres.h"
        ;;
    run)
        need "postgresql-$major" test -x "$(pg_dir --bindir)/initdb"
        need wamerican-insane test -f /usr/share/dict/american-english-insane
        need wbritish test -f /usr/share/dict/british-english
        ;;
    servers)
        need pgbouncer env PATH="$PATH:/usr/sbin" pgbouncer --version
        need openssl command -v openssl
        need iproute2 command -v ip
        ;;
    repack)
        # Debian's is built for Debian's PostgreSQL. With any other, its tests are skipped.
        if [[ $(pg_dir --bindir) == /usr/lib/postgresql/* ]]; then
            need "postgresql-$major-repack" test -x "$(pg_dir --bindir)/pg_repack"
        fi
        ;;
    spark)
        need default-jre-headless command -v "${JAVA_HOME:+$JAVA_HOME/bin/}java"
        ;;
    python)
        need python3-venv python3 -c 'import ensurepip, venv'
        ;;
    deb)
        need dpkg-dev command -v dpkg-shlibdeps
        need python3 command -v python3
        ;;
    emulate)
        need qemu-user command -v qemu-x86_64
        ;;
    lint)
        need clang-format command -v clang-format
        need shellcheck command -v shellcheck
        if ! { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1; then
            rustup component add clippy rustfmt
        fi
        ;;
    *)
        echo "usage: $0 build|run|servers|repack|spark|python|deb|emulate|lint..." >&2
        exit 2
        ;;
    esac
done

if [[ ${#missing[@]} -eq 0 ]]; then
    exit 0
fi
if ! command -v apt-get >/dev/null; then
    echo "$0: install this system's equivalents of: ${missing[*]}" >&2
    exit 1
fi

echo "Installing ${missing[*]}"
apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes)
if [[ $EUID -ne 0 ]]; then
    apt=(sudo "${apt[@]}")
fi
"${apt[@]}" update
"${apt[@]}" install --no-install-recommends "${missing[@]}"
