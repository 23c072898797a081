#!/bin/sh
# Builds the released commit from git's history. tests/upgrade has it write the state that this
# checkout must still open.
#
#   scripts/build-released.sh FOLDER    makes FOLDER/ari-supervise-COMMIT, and its .profiles
set -eu

commit=b8fddb1
binary=$1/ari-supervise-$commit
[ ! -x "$binary" ] || exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git -C "$(dirname "$0")/.." archive --output "$work/source.tar" "$commit"
tar -xf "$work/source.tar" -C "$work"
cargo build --quiet --locked --manifest-path "$work/Cargo.toml" --target-dir "$work/target"
cp -R "$work/sandbox-profiles/." "$binary.profiles"
chmod -R a+rX "$binary.profiles"
install -m 755 "$work/target/debug/ari-supervise" "$binary"
