#!/bin/bash
# The size of the trusted core, as docs/concepts/architecture.md gives it. "Code" is the Linux build without
# unit tests, comments and blank lines. "All" is every line of every file.
set -euo pipefail
cd "$(dirname "$0")/../src"

row() {
    find "${@:2}" -name '*.rs' -exec awk -v name="$1" '
        FNR == 1 { files++; skip = FILENAME ~ /macos|\/tests\.rs$/ }
        /^mod tests \{/ && !skip { skip = 1; code-- }
        !skip && !/^[[:space:]]*(\/\/|$)/ { code++ }
        END { printf "%-8s %5d %6d %6d\n", name, files, code, NR }' {} +
}

core=(keeper sandbox policy protect journal base sys)
echo "         files   code    all"
for module in "${core[@]}"; do row "$module" "$module"; done
row total "${core[@]}"
