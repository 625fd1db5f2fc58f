#!/usr/bin/env bash
# Fuzzes every decoder and scenario, or those whose names match a pattern. Run by `make fuzz`.
#
#   fuzz/run.sh [PATTERN]
#
#   FUZZ_RUNS      inputs for each decoder (ten million)
#   FUZZ_SECONDS   time for each scenario (60)
#
# The corpus, the logs and any input that fails stay in target/fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(realpath -m "${CARGO_TARGET_DIR:-target}/fuzz")
export PATH=$PATH:$work/bin
command -v cargo-fuzz >/dev/null || cargo install --locked --debug --root "$work" cargo-fuzz

mkdir -p "$work/package" "$work/logs" "$work/failures"
manifest=$(<fuzz/manifest.toml)
echo "${manifest//@PROJECT@/"$PWD"}" >"$work/package/Cargo.toml"
cp Cargo.lock "$work/package"

# cargo fuzz sets RUSTFLAGS, which hides .cargo/config.toml. Stable Rust has no sanitizers.
build() {
    RUSTFLAGS="-Coverflow-checks=on ${RUSTFLAGS--Ctarget-cpu=native}" \
        RUSTC_WRAPPER=$PWD/fuzz/instrument.sh cargo fuzz build --release --target-dir "$work" \
        --fuzz-dir "$work/package" --sanitizer none --no-trace-compares --codegen-units 16
}
programs=$work/$(rustc --print host-tuple)/release

# fuzz KIND NAME
fuzz() {
    local name=$2 log=$work/logs/$2 command
    case $1 in
    decoders) command=("$programs/$name" -runs="${FUZZ_RUNS:-10000000}" -max_len=2048 -timeout=10) ;;
    scenarios) command=("$programs/$1" -max_total_time="${FUZZ_SECONDS:-60}" -max_len=35 -timeout=120) ;;
    esac
    if ! PSI_FUZZ_TARGET=$name "${command[@]}" -reload=0 \
        -artifact_prefix="$work/failures/$name-" "$work/corpus/$name" 2>"$log"; then
        echo "$name FAILED; see $log"
        return 1
    fi
    awk -v name="$name" \
        '$2 == "DONE" { printf "%-24s %9d inputs %6d edges\n", name, substr($1, 2), $4 }' "$log"
}

build
targets=$(PSI_FUZZ_CORPUS=$work/corpus "$programs/scenarios" 2> >(grep -v __sanitizer >&2) |
    grep -E -- "${1:-.}")
while read -r kind name; do
    [[ $kind != decoders ]] || printf '[[bin]]\nname = "%s"\npath = "%s"\n' "$name" "$PWD/fuzz/decoders.rs"
done <<<"$targets" >>"$work/package/Cargo.toml"
build

export work programs
export -f fuzz
xargs --max-lines=1 --max-procs="$(nproc)" bash -c 'fuzz "$@"' fuzz <<<"$targets"
