cmake_minimum_required(VERSION 3.24...4.1)

include(_build/cudakit/cmake/CudaKit.cmake)
cudakit_flag(SOK_ASYNC SOK_COMPILE_ASYNC ON)
cudakit_flag(SOK_NVTX SOK_COMPILE_USE_NVTX OFF)
cudakit_flag(SOK_UNIT_TEST SOK_COMPILE_UNIT_TEST OFF)
cudakit_find_cuda(SM_VARIABLE SOK_COMPILE_GPU_SM)

project(sok LANGUAGES CXX CUDA)
cudakit_find_nccl()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

# Three layers, so that a compiler cache can reuse the most: the kernels depend on neither Python, NCCL nor a switch,
# and the core does not depend on Python.
add_library(sok_kernels OBJECT csrc/kernels/kernels.cu)

add_library(sok_core OBJECT csrc/array.cpp csrc/batch.cpp csrc/communicator.cpp csrc/runtime.cpp csrc/store.cpp)
set_target_properties(sok_core PROPERTIES UNITY_BUILD ON)
target_compile_options(sok_core PRIVATE -O2 -Wall -Wextra)
target_compile_definitions(sok_core PUBLIC
  SOK_ASYNC=$<BOOL:${SOK_ASYNC}> SOK_NVTX=$<BOOL:${SOK_NVTX}> SOK_UNIT_TEST=$<BOOL:${SOK_UNIT_TEST}>)
cudakit_link(sok_core NCCL)

# nanobind's own library is compiled again for each Python. As one lightly optimized file it takes a third of the time.
nanobind_add_module(_native NB_STATIC csrc/bindings.cpp)
get_directory_property(nanobind_library BUILDSYSTEM_TARGETS)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(${nanobind_library} PRIVATE -O1)

set(binaries _native)

if(SOK_UNIT_TEST)
  add_executable(native_tests csrc/tests/native_tests.cpp)
  list(APPEND binaries native_tests)
endif()

foreach(binary IN LISTS binaries)
  target_link_libraries(${binary} PRIVATE sok_core sok_kernels ${CMAKE_DL_LIBS})
  cudakit_link(${binary} NCCL)
  install(TARGETS ${binary} DESTINATION sok)
endforeach()
