#!/usr/bin/env bash
# Times `audit verify` on a million events beside `openssl dgst -sha256` on the same bytes, and
# fails past twice that time or 32 MB. `audit list` and `export` may take twice as long as `verify`.
# Needs openssl, GNU time and 900 MB of scratch space.
#
#   cargo build --release --bins --examples && benches/bench-audit-verify.sh [EVENTS]
set -euo pipefail
cd "$(dirname "$0")/.."

events=${1:-1000000}
built=$(dirname "${ARI_BINARY:-target/release/ari-supervise}")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export ARI_HOME=$scratch/state
"$built/examples/fill_audit_chain" "$events"
"$built/ari-supervise" audit export >"$scratch/export.jsonl"
sync "$scratch/export.jsonl"

# Adds a line to the file NAME: wall microseconds, peak kB, user and system seconds.
measure() {
  local name=$1 start=${EPOCHREALTIME/[.,]/}
  shift
  /usr/bin/time -o "$scratch/usage" -f '%M %U %S' "$@" >/dev/null
  echo "$((${EPOCHREALTIME/[.,]/} - start)) $(<"$scratch/usage")" >>"$scratch/$name"
}

for _ in 1 2 3 4 5; do
  measure openssl openssl dgst -sha256 "$ARI_HOME"/audit/*.jsonl
  measure chain "$built/ari-supervise" audit verify
  measure export "$built/ari-supervise" audit verify "$scratch/export.jsonl"
  measure list "$built/ari-supervise" audit list
  measure json "$built/ari-supervise" audit list --json
  for format in jsonl csv otlp; do
    measure $format "$built/ari-supervise" audit export --format $format
  done
done

echo "$events events, $(($(wc -c <"$scratch/export.jsonl") / 1000000)) MB, median of 5"
for name in openssl chain export list json jsonl csv otlp; do
  echo "$name $(sort -n "$scratch/$name" | sed -n 3p)"
done | awk '
  NR == 1 { base = $2 }
  NR == 2 { verify = $2 }
  NR == 4 { base = verify; print "beside the second row:" }
  { printf "%-8s %5.0f ms  %.2fx  %4.2f s CPU  %4.1f MB\n", $1, $2 / 1000, $2 / base, $4 + $5, $3 / 1000 }
  $2 > 2 * base || $3 > 32000 { missed = 1 }
  END { exit missed }'
