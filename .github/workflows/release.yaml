# On a tag such as v0.3.0, publishes what hack/release makes: the image and the chart to this repository's owner on
# ghcr.io, and every file to a GitHub release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-24.04
    # The compiler and the Debian release of hack/Containerfile.
    container: docker.io/library/rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install tools
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends jq
          cargo install --locked cargo-deny@0.19.0
      - name: Check dependencies, advisories included
        run: cargo deny --locked check --config hack/deny.toml
      - name: Test
        run: hack/test
      - name: Build
        run: hack/release --tag "$GITHUB_REF_NAME" --image "ghcr.io/${GITHUB_REPOSITORY,,}"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist
          if-no-files-found: error

  # A job of its own, so that no dependency's build script runs beside a token that can write.
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Check the sums
        working-directory: dist
        run: sha256sum --check SHA256SUMS
      - name: Push the image
        run: |
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          archives=(dist/*.oci.tar)
          skopeo copy --preserve-digests "oci-archive:${archives[0]}" \
            "docker://ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
      - name: Push the chart
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push dist/*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Create the release
        run: |
          awk -v heading="## ${GITHUB_REF_NAME#v}" '/^## / { wanted = $0 == heading; next } wanted' CHANGELOG.md >notes.md
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --title "$GITHUB_REF_NAME" --notes-file notes.md
