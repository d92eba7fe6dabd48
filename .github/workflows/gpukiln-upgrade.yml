# Rendered by `gpukiln ci` from "matrix.yaml": do not edit.
# Change that file or the template ci/upgrade.yml.j2, and run it again.
name: gpukiln upgrade

on:
  schedule:
    - cron: "41 5 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: gpukiln-upgrade

defaults:
  run:
    shell: bash

jobs:
  lock:
    name: lock
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
          fetch-depth: 0
      - name: Resolve everything again
        env:
          GPUKILN_DEBIAN_MIRROR: ${{ vars.GPUKILN_DEBIAN_MIRROR }}
          LOCK: "matrix.lock"
        run: |
          mkdir "$RUNNER_TEMP/upgrade"
          ./scripts/nox -s lock -- --upgrade | tee "$RUNNER_TEMP/upgrade/changes"
          cp -- "$LOCK" "$RUNNER_TEMP/upgrade/lock"
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: upgrade
          path: ${{ runner.temp }}/upgrade
          overwrite: true
          retention-days: 1

  propose:
    name: propose
    needs: lock
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write # to push the branch
      pull-requests: write # to open the pull request
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: true # for the push
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: upgrade
          path: ${{ runner.temp }}/upgrade
      - name: Open or update the pull request
        env:
          GITHUB_TOKEN: ${{ github.token }}
          LOCK: "matrix.lock"
          BASE: "main"
          BRANCH: gpukiln-upgrade
          BOT: github-actions[bot]
        run: |
          cp -- "$RUNNER_TEMP/upgrade/lock" "$LOCK"
          git --literal-pathspecs add -- "$LOCK"
          if git diff --cached --quiet; then
            exit 0
          fi

          pulls() {
            curl --silent --show-error --fail-with-body --header "Authorization: Bearer $GITHUB_TOKEN" \
              "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/pulls$1" "${@:2}"
          }
          number=$(pulls "?head=$GITHUB_REPOSITORY_OWNER:$BRANCH" | jq '.[0].number // empty')
          if [ -n "$number" ] && git log --format=%an "HEAD..origin/$BRANCH" | grep -vxF "$BOT"; then
            echo "::notice::Someone has added commits to #$number, so it stays as it is."
            exit 0
          fi

          title="Upgrade $LOCK"
          git -c user.name="$BOT" -c user.email="41898282+$BOT@users.noreply.github.com" commit --quiet -m "$title"
          git push --force origin "HEAD:refs/heads/$BRANCH"
          {
            echo "GitHub starts no checks by itself for a pull request that a workflow made."
            echo "Choose **Approve workflows to run**, or close this and reopen it."
            echo
            head -c 50000 "$RUNNER_TEMP/upgrade/changes" | sed 's/^/    /'
          } | jq --raw-input --slurp --arg title "$title" '{$title, body: ., head: env.BRANCH, base: env.BASE}' \
            > "$RUNNER_TEMP/request"
          if [ -n "$number" ]; then
            pulls "/$number" --request PATCH --json "$(jq '{body}' "$RUNNER_TEMP/request")"
          elif ! pulls "" --json "@$RUNNER_TEMP/request"; then
            echo
            echo "::error::In Settings, Actions, General, allow GitHub Actions to create pull requests."
            exit 1
          fi
