# It compiles for the GPU at hand, imports another package of the matrix, and links that package's library.
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES native)
project(dependent LANGUAGES CUDA)

execute_process(
  COMMAND python -c "import probing; print(probing.FOLDER, end='')"
  OUTPUT_VARIABLE PROBING
  COMMAND_ERROR_IS_FATAL ANY
)
add_library(dependent MODULE negate.cu)
target_link_directories(dependent PRIVATE ${PROBING})
target_link_libraries(dependent PRIVATE probing)
install(TARGETS dependent DESTINATION dependent)
