name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  AWS_EC2_METADATA_DISABLED: "true"

jobs:
  full:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          # The test of an old pod runs the commit of release 0.2.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # .ci/run would install it too, but only as root.
      - name: Install PostgreSQL
        run: |
          if ! compgen -G '/usr/lib/postgresql/*/bin/initdb'; then
            sudo apt-get update -qq
            sudo apt-get install -y -qq postgresql
          fi
      # Ubuntu has it only as a snap, which .ci/run does not install.
      - name: Install Chromium
        run: command -v chromium || sudo snap install chromium
      - run: .ci/run
      - run: make docs

  quick:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        python: ["3.12", "3.13"]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make test

  # The Makefile and the test servers need a Unix, so this runs the buckets' tests and the demo directly.
  platforms:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install --quiet -r requirements-dev.txt
      - run: python -m pytest -m "not slow" tests/buckets tests/io
      - run: langgraph-tigris demo
