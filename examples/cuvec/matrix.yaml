# scikit-build-core and CMake, with three kinds of binding: CPython's API, pybind11 and SWIG.
cuda: ["13.0"]
sm: [90+ptx]
python: ["3.12"]

packages:
  cuvec:
    sdist: cuvec==6.0.1
    force_sm: true  # its CMake files ask for the GPU at hand
    test: {imports: [cuvec.cpython, cuvec.pybind11, cuvec.swig]}  # the top-level package only warns if these fail
