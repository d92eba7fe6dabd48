# Builds as they are in the wild. Each project's docstring says what it assumes.
cuda: ["12.9"]
sm: [90+ptx]
static_sm: [90]
python: ["3.12"]
nccl: [shared, static]
formats: [wheel]
static_nccl:
  "12":
    - apt: libnccl-dev=2.22.3-1-1
      suite: trixie
      component: contrib
      sha256: 260d89758ab6287f967f217a23cf0c5629ec3a40cfdca1b781064f48df7fb8dc

packages:
  hooked:
    path: hooked
    formats: [wheel, conda]
    build_requires: [cython]
    force_sm: true
  mesonic:
    path: mesonic
    abi: none
    system_libraries: [{package: lz4-c, bundle: true}]
    formats: [wheel, conda]
  made:
    path: made
    abi: none
    libraries: [nccl]
    env: {MADE_SMS: "{{ cudaarchs }}"}
  probing:
    path: probing
    abi: none
    force_sm: true
  dependent:
    path: dependent
    abi: none
    force_sm: true
