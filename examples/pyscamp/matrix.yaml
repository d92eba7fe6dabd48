# CMake called from setup.py, with pybind11 and cuFFT. Its version comes from setup_requires.
cuda: ["13.0"]
sm: [90+ptx]
python: ["3.12"]

packages:
  pyscamp:
    sdist: pyscamp==4.0.3
    libraries: [cufft]
    force_sm: true  # its CMake files set their own list
    run_requires: [numpy]  # its functions take arrays, and it does not declare that
