# Runs the tests. On a tag, it also publishes what `make release` makes, as the release's files.
name: CI
on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
permissions: {}

jobs:
  make:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        # test-cluster is left out: it needs cgroup v1, which GitHub's machines do not have.
        targets:
          - test test-sanitized
          - test-package test-fresh
          - test-engines test-incidents
          - test-system test-limits test-walk
          - test-driver
          - fuzz lint
          - release
    # Packages that are built on Debian 12 serve every system. The tests boot trees with systemd,
    # in overlays, and those cannot lie on the container's own overlay.
    container:
      image: debian:12
      options: --privileged --init --cgroupns=host
      volumes: [/tmp, /var/cache/runner-health-tests, /var/lib/containers]
    env:
      TEST_SKIP_NOTHING: "1"
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates git make xz-utils
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@add3a49764cedee8ee24e82dfde87f5bc2914462 # v2.0.7
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      # The checkout is another user's, so git would refuse the tests' clone of it.
      - run: chown -R root:root .
      - if: github.ref_type == 'tag'
        run: make check-tag TAG="$GITHUB_REF_NAME"
      - run: make ${{ matrix.targets }}
      - if: matrix.targets == 'release'
        uses: actions/upload-artifact@v4
        with:
          name: release
          path: build/release
          if-no-files-found: error
          retention-days: 7

  # Only this job can write, and it runs nothing from the repository.
  publish:
    if: github.ref_type == 'tag'
    needs: make
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
      - run: sha256sum --check SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md has the steps to upgrade." ./*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
