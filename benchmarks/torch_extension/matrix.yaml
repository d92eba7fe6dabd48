# A classic PyTorch extension: bindings in a .cpp file, and kernels in a .cu file that includes torch/extension.h.
schema: 1
cuda: ["13.0"]
sm: [75, 80, 86, 90, 120]
python: ["3.11", "3.12", "3.13", "3.14"]
formats: [wheel]

packages:
  saxpy:
    path: project
    torch: ["2.11"]
