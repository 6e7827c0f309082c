name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    environment: npm
    permissions:
      contents: read
      id-token: write # npm trusts this workflow itself, so there is no token.
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - name: Get an npm that knows trusted publishing
        run: npm install --global npm@^11.5.1
      - name: Compare the tag with the package's version
        run: |
          version=$(npm pkg get version | tr -d '"')
          [ "$GITHUB_REF_NAME" = "v$version" ] || { echo "package.json has $version. Push the tag v$version."; exit 1; }
      # An artifact has its platform's name, so it lands in that platform's folder.
      - uses: actions/download-artifact@v5
        with:
          path: npm
      - name: Publish the addons, then the package that needs them
        run: |
          npm run --silent tarballs -- --all | while read -r tarball; do
            # A version can be published only once, and this job may be run again after a failure.
            package=$(tar -xzOf "$tarball" package/package.json | jq -r '.name + "@" + .version')
            if [ -n "$(npm view "$package" version 2>/dev/null)" ]; then
              echo "$package is published already."
            else
              npm publish --provenance --access public "$tarball" </dev/null
            fi
          done
