name: CI

on:
  push:
    branches: [main]
  pull_request:
  # A release runs it first.
  workflow_call:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    # The scripts unpack some servers from the system's packages, and name them as Debian 12 does.
    container:
      image: rust:1-bookworm
      # Reaps the processes that the tests kill.
      options: --init
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install what the scripts take for granted
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends python3-pip python3-venv procps
          rustup component add clippy rustfmt
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
