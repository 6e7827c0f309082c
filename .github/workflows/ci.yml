name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  suite:
    name: Whole suite
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: mamba-org/setup-micromamba@v2
      - name: Allow the user namespaces of the private network and of the CLIs' sandboxes
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  # The README's commands in a fresh clone, on the oldest Node that it names.
  first-commands:
    name: First commands on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-2025]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - run: npm run demo
      - run: npm start -- -p "/delegate help" | grep "Harnesses:"
      # Some tests need Linux. The job "Whole suite" is the one in which none may be left out.
      - run: env -u CI npm test

  # Each addon is built and tested on its own kind of machine. These are the files that a release publishes.
  platform:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x64-gnu, runner: ubuntu-24.04 }
          - { platform: linux-arm64-gnu, runner: ubuntu-24.04-arm }
          - { platform: linux-x64-musl, runner: ubuntu-24.04 }
          - { platform: linux-arm64-musl, runner: ubuntu-24.04-arm }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: win32-x64-msvc, runner: windows-2025 }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: mamba-org/setup-micromamba@v2
        if: endsWith(matrix.platform, '-gnu')
      - name: Build and test
        if: ${{ !endsWith(matrix.platform, '-musl') }}
        run: bash .ci/platform
      - name: Build and test in Alpine
        if: endsWith(matrix.platform, '-musl')
        run: >-
          docker run --rm --init --volume "$PWD:/pi-deputy" --workdir /pi-deputy rust:alpine
          sh -c 'apk add bash git git-lfs musl-dev nodejs npm perl procps && bash .ci/platform'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: npm/${{ matrix.platform }}/*.node
          if-no-files-found: error
