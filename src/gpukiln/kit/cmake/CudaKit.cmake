# The kit for CMake projects. The searching is done by the kit's Python finders; this file only carries their answers.
include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.24)
  message(FATAL_ERROR "CudaKit.cmake needs CMake 3.24 or later; this is ${CMAKE_VERSION}.")
endif()

# Asks cmake_answers.py a question, and sets kit_<key> in the caller for each key of the answer.
function(_cudakit_ask)
  string(MD5 question "${ARGN}")
  get_property(answer GLOBAL PROPERTY _CUDAKIT_ANSWER_${question})
  if(NOT answer) # Each Python takes a tenth of a second.
    _cudakit_run(answer ${ARGN})
    set_property(GLOBAL PROPERTY _CUDAKIT_ANSWER_${question} "${answer}")
  endif()
  string(JSON count LENGTH "${answer}")
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${last})
    string(JSON key MEMBER "${answer}" ${index})
    string(JSON value GET "${answer}" ${key})
    set(kit_${key} "${value}" PARENT_SCOPE)
  endforeach()
endfunction()

function(_cudakit_run result)
  if(NOT Python_EXECUTABLE)
    find_program(Python_EXECUTABLE NAMES python3 python NO_CACHE REQUIRED)
  endif()
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH kit)
  set(program [[
import importlib, importlib.util, sys
spec = importlib.util.spec_from_file_location("cudakit", sys.argv.pop(1))
sys.modules["cudakit"] = importlib.util.module_from_spec(spec)
importlib.import_module("cudakit.cmake_answers").main()
]])
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "${program}" "${kit}/__init__.py" ${ARGN}
    RESULT_VARIABLE status OUTPUT_VARIABLE answer ERROR_VARIABLE problem)
  if(NOT status EQUAL 0)
    string(REPLACE "\n" "\n " problem " ${problem}") # CMake rewraps lines that are not indented.
    message(FATAL_ERROR "${problem}(${Python_EXECUTABLE} ended with: ${status})")
  endif()
  set(${result} "${answer}" PARENT_SCOPE)
endfunction()

# Sets <result> to ON or OFF from the environment variable <name>.
function(cudakit_flag result name default)
  if(DEFINED ENV{${name}})
    _cudakit_ask(flag "name=${name}")
  elseif(default)
    set(kit_value ON)
  else()
    set(kit_value OFF)
  endif()
  set(${result} ${kit_value} PARENT_SCOPE)
endfunction()

# cudakit_find_cuda([SM_VARIABLE <name>]): chooses nvcc and the SM list. Call it before CUDA is enabled.
function(cudakit_find_cuda)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" SM_VARIABLE "")
  if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER "$ENV{CUDACXX}")
  endif()
  _cudakit_ask(cuda "nvcc=${CMAKE_CUDA_COMPILER}" "variable=${arg_SM_VARIABLE}")
  message(STATUS "cudakit: ${kit_summary}")
  if(kit_architectures MATCHES "f" AND CMAKE_VERSION VERSION_LESS 4.0.2) # These refuse family SMs such as 100f.
    set(kit_architectures OFF)
    string(PREPEND kit_flags "${kit_gencode} ")
  endif()
  if(NOT DEFINED CMAKE_CUDA_FLAGS)
    set(CMAKE_CUDA_FLAGS "$ENV{CUDAFLAGS}" CACHE STRING "Flags used by the CUDA compiler")
  endif()
  set(CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS} ${kit_flags}" PARENT_SCOPE)
  set(CMAKE_CUDA_COMPILER "${kit_nvcc}" PARENT_SCOPE)
  set(CMAKE_CUDA_ARCHITECTURES "${kit_architectures}" PARENT_SCOPE)
  set(CUDAToolkit_ROOT "${kit_home}" PARENT_SCOPE)
  set(CUDAKIT_CUDA_VERSION "${kit_version}" PARENT_SCOPE)
  set(CUDAKIT_CUDA_INCLUDE_DIRS "${kit_include_dirs}" PARENT_SCOPE)
  set(CUDAKIT_SM "${kit_sass}" PARENT_SCOPE)
  set(CUDAKIT_PTX "${kit_ptx}" PARENT_SCOPE)
  set(_CUDAKIT_SM_VARIABLE "${arg_SM_VARIABLE}" PARENT_SCOPE)
endfunction()

# Finds NCCL, unless it is switched off, and makes the imported target CudaKit::nccl.
function(cudakit_find_nccl)
  _cudakit_ask(nccl "nvcc=${CMAKE_CUDA_COMPILER}")
  message(STATUS "cudakit: ${kit_summary}")
  set(CUDAKIT_NCCL_LINKAGE ${kit_linkage} PARENT_SCOPE)
  set(CUDAKIT_NCCL_VERSION "${kit_version}" PARENT_SCOPE)
  if(kit_linkage STREQUAL "none")
    set(CUDAKIT_NCCL 0 PARENT_SCOPE)
    return()
  endif()
  set(CUDAKIT_NCCL 1 PARENT_SCOPE)
  if(NOT TARGET CudaKit::nccl)
    add_library(CudaKit::nccl UNKNOWN IMPORTED GLOBAL)
    set_target_properties(CudaKit::nccl PROPERTIES
      IMPORTED_LOCATION "${kit_library}" INTERFACE_INCLUDE_DIRECTORIES "${kit_include_dir}")
  endif()
endfunction()

# cudakit_link(<target> [NCCL] [LIBRARIES <name>...]): links as the kit's build_ext does.
function(cudakit_link target)
  cmake_parse_arguments(PARSE_ARGV 1 arg NCCL "" LIBRARIES)
  list(JOIN arg_LIBRARIES " " libraries)
  _cudakit_ask(link "nvcc=${CMAKE_CUDA_COMPILER}" "variable=${_CUDAKIT_SM_VARIABLE}" "with_nccl=${arg_NCCL}"
               "libraries=${libraries}")
  target_include_directories(${target} PRIVATE "$<$<COMPILE_LANGUAGE:C,CXX>:${kit_host_include_dirs}>"
                             "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../include" ${kit_include_dirs})
  target_compile_definitions(${target} PRIVATE "$<$<COMPILE_LANGUAGE:C,CXX>:${kit_defines}>")
  target_link_libraries(${target} PRIVATE ${kit_libraries})
  set_property(TARGET ${target} PROPERTY CUDA_RUNTIME_LIBRARY None)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${kit_rpath})
  set(CMAKE_CUDA_USE_RESPONSE_FILE_FOR_INCLUDES OFF PARENT_SCOPE) # A compiler cache cannot see into such a file.
  if(NOT WIN32)
    target_link_libraries(${target} PRIVATE ${kit_system_libraries})
    target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
  endif()
endfunction()
