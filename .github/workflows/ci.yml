name: CI

on:
  push:
    branches: [main]
  pull_request:

env:
  ARI_TEST_NO_SKIP: 1

permissions:
  contents: read

jobs:
  suite:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, ubuntu-24.04]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The upgrade tests build the released commit.
          fetch-depth: 0
      - run: rustup toolchain install stable --profile minimal --component clippy,rustfmt
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- -D warnings

      - name: Test on macOS
        if: runner.os == 'macOS'
        run: cargo test --locked --no-fail-fast

      # The suite itself also runs as on a host that forbids namespaces, as this one does by default.
      - name: Test on Linux
        if: runner.os == 'Linux'
        env:
          ARI_TEST_HOSTS: no-capabilities docker
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          sudo apt-get update
          sudo apt-get install -y python3-paramiko python3-venv tmux
          scripts/install-test-tools.sh
          scripts/test.sh
