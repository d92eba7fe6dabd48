# Rendered by `gpukiln ci` from "matrix.yaml": do not edit.
# Change that file or the template ci/gpu.yml.j2, and run it again.
name: gpukiln gpu

on:
  workflow_call:
    inputs:
      routes:
        description: The cells for each runner and CUDA major, from `gpukiln ci route`
        type: string
        required: true

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  gpu-h100:
    name: gpu-h100
    # Only events that take write access, as adding to a merge queue does. A fork's pull request is not one.
    if: >-
      fromJSON(inputs.routes).gpu-h100 && (
      contains(fromJSON('["push", "merge_group", "schedule", "workflow_dispatch"]'), github.event_name) ||
      github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ${{ fromJSON('["self-hosted", "gpu", "h100"]') }}
    timeout-minutes: 120
    permissions:
      contents: read
    env:
      SM: 90
      DRIVER: "580"
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - name: Check the runner
        run: ./scripts/nox -s ci -- health --platform linux-x86_64 --sm "$SM" --driver "$DRIVER" --disk 12000000000
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: part-build-*
          merge-multiple: true
          path: ${{ runner.temp }}/parts
      - name: Merge the jobs' outputs
        id: merge
        run: ./scripts/nox -s merge -- "$RUNNER_TEMP"/parts/* --out "$RUNNER_TEMP/tested/$GITHUB_JOB"
      - name: Test CUDA 12
        if: ${{ !cancelled() && steps.merge.outcome == 'success' && fromJSON(inputs.routes).gpu-h100.cuda12 }}
        env:
          CELLS: ${{ fromJSON(inputs.routes).gpu-h100.cuda12 }}
        run: >-
          ./scripts/nox -s test-cuda12 -- --platform linux-x86_64
          --only "$CELLS" --from "$RUNNER_TEMP/tested/$GITHUB_JOB" --gpu required --low-disk
      - name: Test CUDA 13
        if: ${{ !cancelled() && steps.merge.outcome == 'success' && fromJSON(inputs.routes).gpu-h100.cuda13 }}
        env:
          CELLS: ${{ fromJSON(inputs.routes).gpu-h100.cuda13 }}
        run: >-
          ./scripts/nox -s test-cuda13 -- --platform linux-x86_64
          --only "$CELLS" --from "$RUNNER_TEMP/tested/$GITHUB_JOB" --gpu required --low-disk
      - name: Check whether the runner broke meanwhile
        if: failure() && steps.merge.outcome == 'success'
        run: ./scripts/nox -s ci -- health --platform linux-x86_64 --sm "$SM" --driver "$DRIVER" --disk 1GB
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() }}
        with:
          name: part-gpu-h100
          path: |
            ${{ runner.temp }}/tested
            !${{ runner.temp }}/tested/**/*.whl
            !${{ runner.temp }}/tested/**/*.conda
          overwrite: true
          retention-days: 2
