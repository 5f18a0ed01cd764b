# Builds the wheels and the sdist, and keeps them as artifacts. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # Each wheel is built on its own architecture, so that the runner can test it.
        include:
          - { name: linux-x86_64, runner: ubuntu-24.04, target: x86_64 }
          - { name: linux-aarch64, runner: ubuntu-24.04-arm, target: aarch64 }
          - { name: macos-arm64, runner: macos-15, target: aarch64 }
          - { name: macos-x86_64, runner: macos-15-intel, target: x86_64 }
          - { name: windows-x86_64, runner: windows-2025, target: x64 }
          - { name: sdist, runner: ubuntu-24.04 }
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"

      - name: Build the wheel
        if: matrix.name != 'sdist'
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: stable
          # On Linux, maturin fails the build if the wheel breaks this policy.
          manylinux: ${{ runner.os == 'Linux' && '2014' || 'auto' }}
          args: --release --locked --out dist

      - name: Build the sdist
        if: matrix.name == 'sdist'
        uses: PyO3/maturin-action@v1
        with:
          command: sdist
          rust-toolchain: stable
          args: --out dist

      - name: Install it, and use it outside the checkout
        shell: bash
        run: |
          python -m pip install dist/*
          cd "$RUNNER_TEMP"
          python - <<'PYTHON'
          import numpy as np

          import gdrs

          X = np.random.default_rng(0).normal(size=(100_000, 10))
          y = 1 + X @ np.arange(10)
          for method in ("batch", "sgd", "minibatch"):
              gdrs.GDRegressor(method).fit(X, y).save("model.gdrs")
              np.testing.assert_allclose(gdrs.load("model.gdrs").predict(X), y, atol=1e-6)
          assert gdrs.GDClassifier().fit(X, y > 1).score(X, y > 1) > 0.99
          PYTHON

      - uses: actions/upload-artifact@v7
        with:
          name: gdrs-${{ matrix.name }}
          path: dist
          if-no-files-found: error
