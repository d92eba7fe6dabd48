// The operators of brt.jit: NVRTC compiles, and the driver API loads and launches.
#include <cuda.h>
#include <cudakit/torch.h>
#include <nvrtc.h>

#include <memory>

namespace {

using cudakit::GpuCall;
using cudakit::require;
using cudakit::Tensor;
using cudakit::text;
using Integers = std::vector<int64_t>;
using Strings = std::vector<std::string>;

void check(nvrtcResult status, const char* action) {
  if (status != NVRTC_SUCCESS) throw std::runtime_error(text(action, ": ", nvrtcGetErrorString(status)));
}

void check(CUresult status, const char* action) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  if (cuGetErrorString(status, &reason) != CUDA_SUCCESS) reason = "unknown driver error";
  throw std::runtime_error(text(action, ": ", reason, " (CUresult ", static_cast<int>(status), ")"));
}

std::string nvrtc_version() {
  int major = 0, minor = 0;
  check(nvrtcVersion(&major, &minor), "nvrtcVersion");
  return text(major, ".", minor);
}

Integers nvrtc_sms() {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
  std::vector<int> sms(count);
  check(nvrtcGetSupportedArchs(sms.data()), "nvrtcGetSupportedArchs");
  return {sms.begin(), sms.end()};
}

std::string log_of(nvrtcProgram program) {
  size_t size = 0;
  check(nvrtcGetProgramLogSize(program, &size), "nvrtcGetProgramLogSize");
  std::string log(size, '\0');
  check(nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog");
  return log.c_str();
}

// The cubin as a tensor of bytes or, for a virtual architecture, which has none, the PTX.
Tensor image_of(nvrtcProgram program) {
  size_t size = 0;
  check(nvrtcGetCUBINSize(program, &size), "nvrtcGetCUBINSize");
  const bool has_cubin = size > 0;
  if (!has_cubin) check(nvrtcGetPTXSize(program, &size), "nvrtcGetPTXSize");
  const int64_t length = static_cast<int64_t>(size), stride = 1;
  AtenTensorHandle handle = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(1, &length, &stride, aoti_torch_dtype_uint8(),
                                                  aoti_torch_device_type_cpu(), 0, &handle));
  Tensor image(handle);
  check((has_cubin ? nvrtcGetCUBIN : nvrtcGetPTX)(program, static_cast<char*>(image.data_ptr())), "reading the code");
  return image;
}

// Returns the image and the symbol of each of `names`.
std::tuple<Tensor, Strings> compile(std::string source, Strings names, Strings options) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr), "nvrtcCreateProgram");
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  for (const auto& name : names) check(nvrtcAddNameExpression(program, name.c_str()), "nvrtcAddNameExpression");
  std::vector<const char*> words;
  for (const auto& option : options) words.push_back(option.c_str());
  const nvrtcResult status = nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  if (status != NVRTC_SUCCESS) throw std::runtime_error(text(nvrtcGetErrorString(status), "\n", log_of(program)));
  Strings symbols;
  for (const auto& name : names) {
    const char* symbol = nullptr;
    check(nvrtcGetLoweredName(program, name.c_str(), &symbol), "nvrtcGetLoweredName");
    symbols.emplace_back(symbol);
  }
  return {image_of(program), symbols};
}

// The module stays loaded for the life of the process: a launch may still be queued, or be part of a CUDA graph.
int64_t load(Tensor image, std::string symbol, int64_t device) {
  require(image.is_cpu() && image.is_contiguous() && image.numel() > 0, "image must be bytes on the host");
  const GpuCall call(device, 0);
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  check(cuModuleLoadData(&module, image.data_ptr()), "loading the compiled kernel");
  check(cuModuleGetFunction(&function, module, symbol.c_str()), "finding the compiled kernel");
  return reinterpret_cast<int64_t>(function);
}

// Each of `words` holds one parameter in its low bytes.
void launch(int64_t handle, Integers grid, Integers block, int64_t shared_bytes, Integers words, int64_t device,
            int64_t stream) {
  constexpr int64_t kDefaultSharedLimit = 48 * 1024;
  require(grid.size() == 3 && block.size() == 3, "grid and block must have three sizes each");
  for (const int64_t size : {grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes}) {
    require(0 <= size && size <= INT32_MAX, "grid, block and shared_bytes must be between 0 and ", INT32_MAX, ", not ",
            size);
  }
  if (std::count(grid.begin(), grid.end(), 0) > 0) return;
  const GpuCall call(device, stream);
  const auto function = reinterpret_cast<CUfunction>(handle);
  int most = 0;
  check(cuFuncGetAttribute(&most, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function), "reading the kernel's limits");
  const double threads = 1.0 * block[0] * block[1] * block[2];
  require(1 <= threads && threads <= most, "a block of this kernel must have between 1 and ", most, " threads");
  if (shared_bytes > kDefaultSharedLimit) {
    check(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, static_cast<int>(shared_bytes)),
          "reserving shared_bytes");
  }
  std::vector<void*> parameters;
  for (int64_t& word : words) parameters.push_back(&word);
  check(cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes, call.stream,
                       parameters.data(), nullptr),
        "launching with this grid, block and shared_bytes");
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(gpukiln_brt, m) {
  m.def("nvrtc_version() -> str");
  m.def("nvrtc_sms() -> int[]");
  m.def("jit_compile(str source, str[] names, str[] options) -> (Tensor, str[])");
  m.def("jit_load(Tensor image, str symbol, int device) -> int");
  m.def("jit_launch(int handle, int[] grid, int[] block, int shared_bytes, int[] words, int device, int stream) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(gpukiln_brt, CompositeExplicitAutograd, m) {
  m.impl("nvrtc_version", TORCH_BOX(&nvrtc_version));
  m.impl("nvrtc_sms", TORCH_BOX(&nvrtc_sms));
  m.impl("jit_compile", TORCH_BOX(&compile));
  m.impl("jit_load", TORCH_BOX(&load));
  m.impl("jit_launch", TORCH_BOX(&launch));
}
