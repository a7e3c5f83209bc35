name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable --no-self-update
      - name: Compare the tag with the crate's version
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid | sed 's/.*[#@]//')"
      - run: scripts/release
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  # A job of its own, so that no dependency's build script runs beside a token that can write.
  publish:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - name: Publish the image and the files
        run: |
          sha256sum --check --strict SHA256SUMS
          version=${GITHUB_REF_NAME#v}
          # A registry takes only lower case.
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$version
          docker load --input outbox-relay-*.image.tar
          docker tag "outbox-relay:$version" "$image"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$image"

          options=(--verify-tag --title "$version")
          [[ $version != *-* ]] || options+=(--prerelease)
          page=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME
          gh release create "$GITHUB_REF_NAME" "${options[@]}" outbox-relay* SHA256SUMS \
            --notes "[Changes]($page/CHANGELOG.md), and [how to install]($page/docs/install.md). The image is \`$image\`."
