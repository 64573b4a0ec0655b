name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  pinned:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  # Every command, and the tests of the core and of export. These systems may have no make.
  systems:
    if: github.event_name != 'schedule'
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install --editable ".[pettingzoo,onnx,sweep]" pytest hypothesis onnxruntime
      - run: python -m pytest -m "slow or not slow" tests/end_to_end/test_portable.py
      - run: >-
          python -m pytest tests/maths/test_mathematics.py tests/networks/test_networks.py tests/rollouts/test_collecting.py
          tests/algorithms/test_ppo.py tests/algorithms/test_q_learning.py tests/deploy/test_export.py tests/deploy/test_onnx.py

  # Weekly, with no pins: the newest JAX, and the newest of everything else.
  newest:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 180
    env:
      CONSTRAINTS: /dev/null
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        id: latest
        with:
          python-version: "3.x"
          check-latest: true
      - uses: actions/setup-python@v5
        with:
          python-version: |  # The install tests use both. The last runs the rest.
            3.11
            3.12
      - run: make test
      - run: make test-slow
        if: ${{ !cancelled() }}
        env:
          NEWEST_PYTHON: ${{ steps.latest.outputs.python-path }}
