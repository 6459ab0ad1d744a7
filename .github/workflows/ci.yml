name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        with:
          name: book
          path: _build/html

  gpu:
    # Set the repository variable GPU_RUNNER to "true" once a runner labelled gpu exists.
    # A fork's code must never reach a self-hosted machine.
    if: >-
      vars.GPU_RUNNER == 'true' &&
      (github.event_name != 'pull_request' ||
      github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: [self-hosted, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test-gpu
      - run: make book DEVICE=cuda
      - uses: actions/upload-artifact@v4
        with:
          name: book-cuda
          path: _build/html
