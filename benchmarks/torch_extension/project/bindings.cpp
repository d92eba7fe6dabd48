#include <torch/extension.h>

torch::Tensor saxpy(double a, const torch::Tensor &x, const torch::Tensor &y);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("saxpy", &saxpy, "a * x + y"); }
