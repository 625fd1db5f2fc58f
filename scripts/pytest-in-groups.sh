#!/usr/bin/env bash
# Runs the live tests in groups of files, two groups at a time. Each group has a cluster of its own,
# since some tests restart theirs. A group's output is printed when it ends.
#
#   scripts/pytest-in-groups.sh PYTEST [OPTION...]
set -euo pipefail
cd "$(dirname "$0")/.."

run_group() {
    local output status=0
    output=$(scripts/cluster.sh "$@" 2>&1) || status=1
    printf '%s\n' "$output"
    return "$status"
}
export -f run_group

printf '%s\n' tests/live/test_*.py |
    xargs --max-args 5 --max-procs 2 bash -c 'run_group "$@"' - "${@:?usage: $0 PYTEST [OPTION...]}"
