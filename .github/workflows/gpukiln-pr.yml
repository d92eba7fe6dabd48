# Rendered by `gpukiln ci` from "matrix.yaml": do not edit.
# Change that file or the template ci/pr.yml.j2, and run it again.
name: gpukiln pr

on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: gpukiln-pr-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  plan:
    name: plan
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    outputs:
      packages: ${{ steps.plan.outputs.packages }}
      builds: ${{ steps.plan.outputs.builds }}
      left_out: ${{ steps.plan.outputs.left_out }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
          fetch-depth: 0
      - name: Check that the workflows match the matrix
        run: ./scripts/nox -s ci -- --check
      - name: Choose the cells
        id: plan
        env:
          GPUKILN_DEBIAN_MIRROR: ${{ vars.GPUKILN_DEBIAN_MIRROR }}
          FORK: ${{ github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository }}
          QUEUE: ${{ github.event.merge_group.base_ref }}
        run: |
          base='HEAD^1'
          if [ -n "$QUEUE" ]; then
            base="refs/remotes/origin/${QUEUE#refs/heads/}"
          fi
          ./scripts/nox -s ci -- plan --workflow pr --base "$base" --fork "$FORK"

  check:
    name: ${{ matrix.session }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        session: ["lint", "tests"]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - name: Prepare the runner
        if: runner.environment == 'github-hosted'
        env:
          SESSION: ${{ matrix.session }}
        run: ./scripts/prepare_runner.sh "$SESSION"
      - name: Run the session
        env:
          GPUKILN_DEBIAN_MIRROR: ${{ vars.GPUKILN_DEBIAN_MIRROR }}
          SESSION: ${{ matrix.session }}
        run: ./scripts/nox -s "$SESSION"

  build:
    name: build ${{ matrix.name }}
    needs: ["plan"]
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.packages != '[]' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 135
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.builds) }}
    env:
      JOB: ${{ matrix.name }}
      CUDA: ${{ matrix.cuda }}
      CELLS: ${{ matrix.cells }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
          fetch-depth: 0
      - name: Restore the cache
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ runner.temp }}/cache
          key: gpukiln/${{ matrix.name }}/${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: gpukiln/${{ matrix.name }}/
      # With no token, this reaches no other run. gpukiln checks each object before it uses it.
      - name: Take what this run has compiled so far
        uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        continue-on-error: true
        with:
          pattern: objects-${{ matrix.name }}--*
          path: ${{ runner.temp }}/objects
          digest-mismatch: warn
      - name: Build and audit
        id: build
        env:
          GPUKILN_DEBIAN_MIRROR: ${{ vars.GPUKILN_DEBIAN_MIRROR }}
          GPUKILN_CACHE: ${{ runner.temp }}/cache
          MINUTES: 120
        run: |
          objects=()
          if [ -d "$RUNNER_TEMP/objects" ]; then
            objects=(--objects "$RUNNER_TEMP/objects")
          fi
          status=0
          timeout "${MINUTES}m" ./scripts/nox -s "build-cuda$CUDA" -- --platform linux-aarch64,linux-x86_64 \
            --only "$CELLS" --out "$RUNNER_TEMP/parts/$JOB" "${objects[@]}" 2>&1 | cat || status=$?
          if [ "$status" = 124 ]; then
            echo "::error::The build was stopped after $MINUTES minutes. To go on from here, choose Re-run failed jobs."
          fi
          if [ "$status" != 0 ] || [ "$SECONDS" -gt 600 ]; then
            echo "worth_keeping=true" >> "$GITHUB_OUTPUT"
          fi
          exit "$status"
      - name: Keep the objects for a re-run
        uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() && steps.build.outputs.worth_keeping }}
        continue-on-error: true
        with:
          name: objects-${{ matrix.name }}--attempt${{ github.run_attempt }}
          path: |
            ${{ runner.temp }}/cache
            !${{ runner.temp }}/cache/artifacts/**
          if-no-files-found: ignore
          overwrite: true
          retention-days: 2
      - name: Free the disk for the tests
        if: runner.environment == 'github-hosted'
        env:
          GPUKILN_CACHE: ${{ runner.temp }}/cache
        run: |
          rm -rf "$RUNNER_TEMP/objects"
          ./scripts/nox -s cache -- --prune-unused 0 --prune 0
      - name: Install and test without a GPU
        env:
          HOSTED: ${{ runner.environment == 'github-hosted' && 'yes' || '' }}
        run: >-
          ./scripts/nox -s "test-cuda$CUDA" -- --platform linux-aarch64,linux-x86_64
          --only "$CELLS" --from "$RUNNER_TEMP/parts/$JOB" --gpu off ${HOSTED:+--low-disk}
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() }}
        with:
          name: part-build-${{ matrix.name }}
          path: |
            ${{ runner.temp }}/parts
          overwrite: true
          retention-days: 2

  route:
    name: route
    needs: build
    if: ${{ !cancelled() && needs.build.result == 'success' && !(github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    outputs:
      routes: ${{ steps.route.outputs.routes }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: part-build-*
          merge-multiple: true
          path: ${{ runner.temp }}/parts
      - name: Merge the jobs' outputs
        id: merge
        run: ./scripts/nox -s merge -- "$RUNNER_TEMP"/parts/* --out "$RUNNER_TEMP/dist"
      - name: Match the binaries to the runners
        id: route
        run: ./scripts/nox -s ci -- route --from "$RUNNER_TEMP/dist"

  gpu:
    name: gpu
    needs: route
    if: ${{ !cancelled() && needs.route.result == 'success' && needs.route.outputs.routes != '{}' }}
    permissions:
      contents: read
    uses: ./.github/workflows/gpukiln-gpu.yml # zizmor: ignore[self-repository] actionlint does not know $/
    with:
      routes: ${{ needs.route.outputs.routes }}

  gate:
    name: gpukiln gate
    needs: ["plan", "build", "route", "gpu", "check"]
    # GitHub counts a skipped check as passed, so this one always runs.
    if: always()
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: part-*
          merge-multiple: true
          path: ${{ runner.temp }}/parts
      - name: Merge the jobs' outputs
        id: merge
        if: needs.plan.outputs.packages != '[]'
        run: ./scripts/nox -s merge -- "$RUNNER_TEMP"/parts/* --out "$RUNNER_TEMP/dist"
      - name: Demand a result for each planned cell
        if: always()
        env:
          PACKAGES: ${{ needs.plan.outputs.packages }}
          LEFT_OUT: ${{ needs.plan.outputs.left_out }}
          FORK: ${{ github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository }}
          RESULTS: >-
            plan=${{ needs.plan.result }}
            build=${{ needs.build.result }}
            route=${{ needs.route.result }}
            gpu=${{ needs.gpu.result }}
            check=${{ needs.check.result }}
        run: >-
          ./scripts/nox -s ci --
          gate --from "$RUNNER_TEMP/dist" --packages "$PACKAGES" --left-out "$LEFT_OUT"
          --results "$RESULTS" --fork "$FORK"
      - name: Report
        if: ${{ !cancelled() && steps.merge.outcome == 'success' }}
        run: ./scripts/nox -s report -- --from "$RUNNER_TEMP/dist" --markdown
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() && steps.merge.outcome == 'success' }}
        with:
          name: dist
          # The packages are stored once, in the build jobs' parts.
          path: |
            ${{ runner.temp }}/dist
            !${{ runner.temp }}/dist/**/*.whl
            !${{ runner.temp }}/dist/**/*.conda
          overwrite: true
          retention-days: 2
