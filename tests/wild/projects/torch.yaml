# A release of PyTorch, CUDA and Python that both PyPI and conda-forge have, and that the static NCCL fits.
cuda: ["12.9"]
sm: [90]
python: ["3.13"]
torch: ["2.10"]
nccl: [shared, static]
static_nccl:
  "12":
    - apt: libnccl-dev=2.22.3-1-1
      suite: trixie
      component: contrib
      sha256: 260d89758ab6287f967f217a23cf0c5629ec3a40cfdca1b781064f48df7fb8dc

packages:
  verbs:
    path: verbs
    formats: [wheel]
    libraries: [nccl]
    system_libraries: [{package: rdma-core, bundle: false}]
  triple:
    path: triple
    libraries: [nccl, nvrtc]
    force_sm: true

exclude:
  - {nccl: static, formats: conda, reason: the shared cell covers this format}
