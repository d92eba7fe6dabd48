# torch.utils.cpp_extension. setup.py imports torch, and declares no build requirement.
cuda: ["13.0"]
sm: [90+ptx]
python: ["3.12"]
formats: [wheel]

packages:
  torchsort:
    sdist: torchsort==0.1.10
    torch: ["2.11"]
    test:
      imports: [torchsort, torchsort.isotonic_cuda]  # the package itself hides a failure of the second
      command:  # its own tests need a package that no index has
        - python
        - -c
        - |
          import os, torch, torchsort
          values = torch.rand(8, 99, dtype=torch.float64, device=os.environ["GPUKILN_DEVICE"].replace("gpu", "cuda"))
          torch.testing.assert_close(torchsort.soft_sort(values, regularization_strength=1e-4), values.sort().values)
