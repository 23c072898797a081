#!/bin/bash
# Runs files of git's own test suite outside and inside the sandbox, and lists the tests that differ.
#
#   scripts/compare_git.sh SOURCE BINARY... -- FILE...
#
# SOURCE is git's source, after `make t/helper/test-tool GIT-BUILD-OPTIONS; make -C templates`, at the
# version of /usr/bin/git. Each FILE is a name in SOURCE/t. The outside results are kept in $RESULTS.
# $SKIP names tests to skip inside, such as t5601.8, whose refusal would derail those after it. They count as differing.
set -u
source=$(realpath "$1") binaries=()
shift
while [ "$1" != -- ]; do binaries+=("$(realpath "$1")") && shift; done
shift
results=${RESULTS:-$(mktemp -d /var/tmp/ari-git-XXXXXX)}
home=$results/home
mkdir -p "$home/workspace"
cd "$home/workspace" || exit

suite() {
    local log=$1 file=$2
    shift 2
    env -i HOME="$home" PATH=/usr/bin:/bin "$@" env -C "$source/t" GIT_TEST_INSTALLED=/usr/bin \
        GIT_TEST_CHAIN_LINT=0 TEST_OUTPUT_DIRECTORY="$PWD" sh "./$file" > "$log" 2>&1 < /dev/null
    chmod -R u+rwX . && find . -mindepth 1 -delete
}
outcomes() { grep -E '^(not )?ok [0-9]+' "$1" | sort; }

for file; do
    [ -e "$results/$file" ] || suite "$results/$file" "$file"
    counts=
    for number in "${!binaries[@]}"; do
        suite "$results/$file.$number" "$file" "${binaries[number]}" run --read "$source/t" \
            --read "$source/templates" --read "$source/GIT-BUILD-OPTIONS" --env GIT_SKIP_TESTS="${SKIP:-}" --
        comm -23 <(outcomes "$results/$file") <(outcomes "$results/$file.$number") > "$results/$file.$number.differ"
        counts+=" $(wc -l < "$results/$file.$number.differ")"
    done
    echo "$file: $(outcomes "$results/$file" | wc -l) tests; differ:$counts"
done
echo "The logs, and the tests that differ, are in $results"
