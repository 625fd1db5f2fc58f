#!/usr/bin/env bash
# Fails if the tests or the wheel would compile the core again, which they do if any crate that it
# depends on has other features there than in `make`. The lines printed are those crates.
set -euo pipefail
cd "$(dirname "$0")/.."

# Every crate of a build, with its features.
crates() {
    cargo tree --locked --prefix none --format '{p} {f}' "$@" | sed 's/ (\*)$//' | sort -u
}

below_core=$(crates --package pgpsi-core --edges no-dev | cut -d' ' -f1,2 | sed 's/$/ /')
core_in() {
    crates "$@" | grep --fixed-strings "$below_core"
}

built=$(core_in --workspace --edges no-dev)
tested=$(core_in --workspace)
wheel=$(core_in --package pgpsi-python --features bindings --edges no-dev)
for other in "$tested" "$wheel"; do
    if grep --fixed-strings --line-regexp --invert-match "$built" <<<"$other"; then
        echo "$0: give these the same features in every build; see python/Cargo.toml" >&2
        exit 1
    fi
done
