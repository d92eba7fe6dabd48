# yaml-language-server: $schema=src/gpukiln/data/matrix.schema.json
schema: 1
cuda: ["12.9", "13.0"]
sm: [75, 80, 86, 89, 90, 100, 120+ptx]
python: ["3.11", "3.12", "3.13", "3.14"]
nccl: [shared, static]
platform: [linux-x86_64, linux-aarch64]

# Debian's archive has no code past SM 90.
static_sm: [75, 80, 86, 89, 90]
static_nccl:
  "12":
    - apt: libnccl-dev=2.22.3-1-1
      suite: trixie
      component: contrib
      sha256: 260d89758ab6287f967f217a23cf0c5629ec3a40cfdca1b781064f48df7fb8dc
    - folder: /usr
    - apt: libnccl-dev=2.22.3-1-1
      suite: trixie
      component: contrib
      sha256: e396c990b3b3c555004e47c752a1433957c740e02270eac69052a88e93a15cf3
      platform: linux-aarch64

packages:
  sok:
    path: packages/sok
    libraries: [nccl]
  gear:
    path: packages/gear
    abi: none
    libraries: [nccl]
    system_libraries:
      - {package: rdma-core, bundle: false, platform: linux-x86_64}  # a bundled libibverbs finds no providers
    env: {GEAR_USE_RDMA: "{{ 1 if arch == 'x86_64' else 0 }}"}  # the lock's channel had no rdma-core for aarch64
  brt:
    path: packages/brt
    abi: none
    libraries: [nccl, nvrtc]
  cudamat:
    path: packages/cudamat
    abi: none
    libraries: [cublas]

exclude:
  - {cuda: "13.0", nccl: static, reason: no static archive configured for CUDA 13}

runners:
  - {labels: [self-hosted, gpu, h100], sm: 90, driver: "580"}

ci:
  branch: main
  nox: scripts/nox
  sessions: [lint, tests]
  prepare: scripts/prepare_runner.sh
  shared: [src, scripts, pyproject.toml]  # the tool and the kit
  release: github:self  # PyPI refuses local versions
  nightly: github:self
  allow_untested: true  # no runner has an Arm CPU. The gate still demands a GPU pass of every other cell
  upgrade: weekly
