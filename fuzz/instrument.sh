#!/usr/bin/env bash
# Stands in for rustc, and keeps the coverage counters to this project's own crates. In the
# libraries they would only slow the arithmetic down.
set -euo pipefail

arguments=()
for argument in "$@"; do
    [[ ${CARGO_PKG_NAME:-} != pgpsi* && $argument =~ sancov|sanitizer-coverage|overflow-checks ]] ||
        arguments+=("$argument")
done
# A panic names its line without debugging information, which slows the build.
exec "${arguments[@]}" -Cdebuginfo=0
