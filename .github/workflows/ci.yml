name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # Some tests build earlier releases.
          persist-credentials: false
      # As root, because the partition tests make network namespaces.
      - run: |
          sudo git config --system --add safe.directory "$PWD"
          sudo env "PATH=$PATH" .ci/run

  test-macos:
    runs-on: macos-15
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: sudo ifconfig lo0 alias 127.0.0.2 up
      # With CI=true, a test that lacks one of Linux's tools would fail and not skip.
      - run: CI=false ci/test

  wheels:
    name: wheels (${{ matrix.runner }}, ${{ matrix.platform }})
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, platform: manylinux_x86_64 }
          - { runner: ubuntu-24.04, platform: musllinux_x86_64 }
          - { runner: ubuntu-24.04-arm, platform: manylinux_aarch64 }
          - { runner: ubuntu-24.04-arm, platform: musllinux_aarch64 }
          - { runner: macos-15-intel, platform: macosx_x86_64 }
          - { runner: macos-15, platform: macosx_arm64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run 'cibuildwheel>=4.3,<5' --output-dir dist
        env:
          CIBW_BUILD: cp31[1-5]-${{ matrix.platform }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.platform }}
          path: dist/*.whl
          if-no-files-found: error

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error
