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
    test:
      command:  # its test folder holds scripts, not pytest's tests
        - python
        - -c
        - |
          import os, numpy, pyscamp
          where = {"gpus": [0], "threads": 0} if os.environ["GPUKILN_DEVICE"] == "gpu" else {"gpus": [], "threads": 1}
          series = numpy.random.default_rng(0).random(2000)
          _, nearest = pyscamp.abjoin(series[500:], series, 64, **where)
          numpy.testing.assert_array_equal(nearest, numpy.arange(500, 2000 - 63))
