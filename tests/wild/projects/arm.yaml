# The same projects, cross-built: an nvcc hook in setuptools, meson-python, CMake from setup.py, scikit-build-core, and
# torch.utils.cpp_extension.
platform: linux-aarch64
cuda: ["12.9"]
sm: [90+ptx]
static_sm: [90]
python: ["3.12"]
nccl: [static]
formats: [wheel]
static_nccl:
  "12":
    - apt: libnccl-dev=2.22.3-1-1
      suite: trixie
      component: contrib
      sha256: e396c990b3b3c555004e47c752a1433957c740e02270eac69052a88e93a15cf3
      platform: linux-aarch64

packages:
  hooked:
    path: hooked
    build_requires: [cython]
    force_sm: true
  mesonic:
    path: mesonic
    abi: none
    system_libraries: [{package: lz4-c, bundle: true}]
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
  triple:
    path: triple
    cuda: ["13.0"]
    torch: ["2.11"]
    nccl: [shared]
    libraries: [nccl, nvrtc]
    force_sm: true
