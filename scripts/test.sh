#!/bin/bash
# Runs the whole suite. Started by root, it runs it again as an ordinary account: ARI_TEST_USER, or
# else the first that the machine has. That account needs no home folder and none is touched.
# Its pass with namespaces tests the program as it ships, without the `weaken` feature.
# ARI_TEST_HOSTS may name other kinds of host to run the black-box tests as. Each gets the account
# that is usual there: `docker` root, and `no-capabilities` (stock Ubuntu) the ordinary one. With
# ARI_TEST_EVERY_PAIR set, each gets both, and the slow tests too.
#
#   scripts/test.sh [--test AREA]... [-- FILTER]
set -euo pipefail
cd "$(dirname "$0")/.."

targets=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    targets+=("$1")
    shift
done
[ $# = 0 ] || shift

if [ -z "${ARI_TEST_AGENTS:-}" ]; then
    tools=$(scripts/install-test-tools.sh --where)/bin
    if [ -d "$tools" ]; then
        export ARI_TEST_AGENTS=$tools
    else
        echo "Tests of real agents and packages will be skipped; see scripts/install-test-tools.sh"
    fi
fi

umask 022
stage=$(mktemp -d /var/tmp/ari-suite-XXXXXX)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"
mkdir "$stage/tests"

# Runs tests, and keeps the start of each failure for the end of the output.
pass() {
    echo "== $1"
    "${@:2}" 2>&1 | tee "$stage/output" && return
    {
        echo "FAILED $1"
        grep -a -A 2 '^thread .* panicked at' "$stage/output" || tail -n 3 "$stage/output"
    } | cut -c -240 >> "$stage/failures"
}

# The slow tests are marked as ignored, so that by default they run only here.
pass "as $(id -un)" cargo test --locked --no-fail-fast "${targets[@]}" -- --include-ignored "$@"

# The account may be unable to read the checkout or root's home folder, so it gets copies.
stage_for_account() {
    cargo test --locked --no-run --quiet --message-format json "${targets[@]}" | python3 -c '
import json, shutil, sys
for artifact in map(json.loads, sys.stdin):
    if artifact.get("executable") and "example" not in artifact["target"]["kind"]:
        shutil.copy(artifact["executable"], sys.argv[1] + "/tests" * artifact["profile"]["test"])
' "$stage"
    if command -v rustup > /dev/null; then
        local toolchain
        toolchain=$(rustc --print sysroot)
        mkdir -p "$stage/bin" "$stage/rustup/toolchains/staged"
        # Links where the file system allows them: a toolchain is some 600 MB.
        cp -al "$toolchain"/{bin,lib} "$stage/rustup/toolchains/staged" 2> /dev/null ||
            cp -a "$toolchain"/{bin,lib} "$stage/rustup/toolchains/staged"
        printf 'version = "12"\ndefault_toolchain = "staged"\n' > "$stage/rustup/settings.toml"
        cp "$(command -v rustup)" "$stage/bin"
        ln -s rustup "$stage/bin/cargo"
        ln -s rustup "$stage/bin/rustc"
    fi
    chmod -R a+rX "$stage"/{tests,ari-supervise}
}

stage_for_account
mapfile -t settings < <(env | grep '^ARI_TEST_')

account=
if [ "$(id -u)" = 0 ]; then
    account=${ARI_TEST_USER:-$(getent passwd | awk -F: '$3 >= 1000 && $3 < 60000 && !n++ { print $1 }')}
    account=${account:-nobody}
    install -d -o "$account" -m 700 "$stage/home"
    cargo build --locked --quiet --bin ari-supervise
    install -D "${CARGO_TARGET_DIR:-target}/debug/ari-supervise" "$stage/shipped/ari-supervise"
    "$stage/shipped/ari-supervise" --version | grep -qx 'ari-supervise [^ ]*'
fi

for host in namespaces ${ARI_TEST_HOSTS:-}; do
    # The tests in selftest's `weakened` module need the feature.
    binary=$stage/shipped/ari-supervise filter=(--skip weakened::)
    if [ "$host" != namespaces ]; then
        binary=$stage/$host/ari-supervise filter=()
        cargo build --locked --quiet --example as_host
        install -D "${CARGO_TARGET_DIR:-target}/debug/examples/as_host" "$binary"
    fi
    on_host=(ARI_TEST_HOST="$host" ARI_TEST_BINARY="$binary")
    as_self=yes as_account=$account
    if [ "$host" = namespaces ]; then
        as_self=
    elif [ -n "$account" ] && [ -z "${ARI_TEST_EVERY_PAIR:-}" ]; then
        if [ "$host" = docker ]; then as_account=; else as_self=; fi
    fi
    for suite in "$stage"/tests/*; do
        name=${suite##*/}
        # This one only reads the checkout.
        case $name in layers-*) continue ;; esac
        only=("$@")
        if [ "$host" != namespaces ]; then
            case $name in
                # These start no sandbox.
                ari_supervise-* | screen-* | seatbelt-* | macos-*) continue ;;
                # Of the web page's tests, only these depend on the host.
                ui-*) [ $# -gt 0 ] || only=(killed_and_undone::in_chromium a_sandbox_with a_question) ;;
            esac
        fi
        [ -z "${ARI_TEST_EVERY_PAIR:-}" ] || only+=(--include-ignored)
        [ -z "$as_self" ] ||
            pass "as $(id -un) on $host: $name" env "${on_host[@]}" "$suite" "${only[@]}"
        [ -z "$as_account" ] ||
            pass "as $account on $host: $name" \
                setpriv --reuid "$account" --regid "$(id -g "$account")" --groups 100 \
                env --ignore-environment --chdir "$stage/home" "${settings[@]}" "${on_host[@]}" \
                HOME="$stage/home" USER="$account" LANG=C.UTF-8 RUSTUP_HOME="$stage/rustup" \
                PATH="$stage/bin:/usr/local/bin:/usr/bin:/bin" "$suite" "${filter[@]}" "${only[@]}"
    done
done

if [ -e "$stage/failures" ]; then
    cat "$stage/failures"
    exit 1
fi
echo "All tests passed."
