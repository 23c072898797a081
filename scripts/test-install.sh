#!/bin/bash
# Installs the last commit outside the checkout in each way that a user can, and has each copy do the
# main job: the real Codex, in a sandbox, against the mock model.
#
#   scripts/test-install.sh [deb] [archive] [crate] [git]        default: all four
#
# The first two share one release build. The others are debug builds, which test the same files.
# Needs Debian and scripts/install-test-tools.sh. Nothing is installed outside a temporary folder.
set -euo pipefail
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- deb archive crate git
checkout=$PWD
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}
export ARI_TEST_AGENTS=${ARI_TEST_AGENTS:-$(scripts/install-test-tools.sh --where)/bin}
export ARI_TEST_NO_SKIP=1
work=$(mktemp -d /var/tmp/ari-install-XXXXXX)
trap 'rm -rf "$work"' EXIT

# The dependencies' builds are shared. Cargo would also take one copy of this package for another.
cargo_install() {
    cargo clean --quiet --package ari-supervise
    (cd "$work" && cargo install --quiet --locked --debug --root "$root/usr" "$@")
    cargo clean --quiet --package ari-supervise
}
package() { [ -d "$work/dist" ] || scripts/package.sh --into "$work/dist"; }

for route; do
    echo "== $route"
    root=$work/$route
    mkdir -p "$root/usr"
    case $route in
        deb)
            package
            # Into an empty root, which has no record of the host's libc.
            mkdir -p "$root/var/lib/dpkg" "$root/etc"
            PATH=$PATH:/usr/sbin:/sbin dpkg --root "$root" --log /dev/null \
                --force-not-root,script-chrootless,depends --install "$work"/dist/*.deb 2> "$work/said" ||
                { cat "$work/said"; exit 1; }
            ;;
        archive)
            package
            (cd "$work/dist" && sha256sum --quiet --check SHA256SUMS)
            tar -xf "$work"/dist/*.tar.gz -C "$root/usr" --strip-components 1
            ;;
        crate)
            cargo package --quiet --locked --no-verify
            version=$(cargo pkgid | sed 's/.*[#@]//')
            tar -xf "$CARGO_TARGET_DIR/package/ari-supervise-$version.crate" -C "$root"
            cargo_install --path "$root/ari-supervise-$version"
            rm -r "$root/ari-supervise-$version"
            ;;
        git) cargo_install --git "file://$checkout" --rev "$(git rev-parse HEAD)" ari-supervise ;;
        *) echo "there is no route called $route" >&2 && exit 2 ;;
    esac
    binary=$root/usr/bin/ari-supervise
    "$binary" --version | grep -x 'ari-supervise [^ ]*'
    if [ "$route" = deb ] || [ "$route" = archive ]; then
        man --warnings -M "$root/usr/share/man" ari-supervise-run 2> "$work/said" > "$work/page"
        grep -q -- --allow-host "$work/page"
        [ ! -s "$work/said" ]
    fi
done

for route; do
    echo "== the main job, from $route"
    ARI_TEST_BINARY=$work/$route/usr/bin/ari-supervise cargo test --quiet --locked --test agents -- \
        --exact codex::finishes_a_turn_without_ever_holding_the_key | tee "$work/said"
    grep -q ' 1 passed' "$work/said"
done
echo "Every copy did the main job."
