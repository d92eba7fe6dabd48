# setuptools with a hand-written nvcc hook, Thrust, cuBLAS and OpenMP.
cuda: ["12.9"]  # it uses parts of Thrust that CUDA 13 removed
sm: [90+ptx]
python: ["3.12"]

packages:
  somoclu:
    sdist: somoclu==1.7.6
    libraries: [cublas]
    build_requires: [numpy]  # setup.py imports it, and does not declare it
    test: {imports: [somoclu.somoclu_wrap]}  # the top-level package only warns if this fails
