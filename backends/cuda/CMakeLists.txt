# libspillway_cuda.so, if there is an nvcc and a libtorch built for its major version of CUDA.
option(SPILLWAY_CUDA "Build the CUDA module if its toolkit and libraries are found" ON)
if(NOT SPILLWAY_CUDA)
  return()
endif()

# The runtime and NCCL must be the ones that libtorch loads, which its wheels put beside it. CMake's
# FindCUDAToolkit does not know that layout, so nvcc is sought here too.
file(GLOB wheels LIST_DIRECTORIES true ${SPILLWAY_TORCH_DIR}/../nvidia/*)
find_program(NVCC nvcc HINTS ${CUDAToolkit_ROOT} ${wheels} PATHS /usr/local/cuda PATH_SUFFIXES bin)
find_library(TORCH_c10_cuda c10_cuda HINTS ${SPILLWAY_TORCH_DIR}/lib)
if(NVCC AND TORCH_c10_cuda)
  execute_process(COMMAND ${NVCC} --version OUTPUT_VARIABLE banner)
  string(REGEX MATCH "release (([0-9]+)\\.[0-9]+)" release "${banner}")
  set(version ${CMAKE_MATCH_1})
  set(runtime libcudart.so.${CMAKE_MATCH_2})
  file(STRINGS ${TORCH_c10_cuda} same_runtime REGEX "^${runtime}$")

  file(REAL_PATH ${NVCC} toolkit)
  get_filename_component(toolkit ${toolkit}/../.. ABSOLUTE)
  find_path(CUDA_INCLUDE_DIR cuda_runtime_api.h HINTS ${toolkit}/include)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${wheels} ${toolkit} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY libnccl.so.2 HINTS ${wheels} ${toolkit} PATH_SUFFIXES lib lib64)
  unset(CUDART_LIBRARY CACHE)  # which may be that of another nvcc
  find_library(CUDART_LIBRARY ${runtime} HINTS ${wheels} ${toolkit} PATH_SUFFIXES lib lib64)
endif()
if(NOT (same_runtime AND CUDA_INCLUDE_DIR AND CUDART_LIBRARY AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY))
  message(NOTICE "Building without GPUs: they need nvcc, NCCL and a libtorch for nvcc's CUDA")
  return()
endif()
set(SPILLWAY_CUDA_VERSION ${version} PARENT_SCOPE)

set(includes $<TARGET_PROPERTY:spillway_backends,INCLUDE_DIRECTORIES>)

# These two the tests also link to simulated libraries. They are apart because libtorch's headers
# bring another version of fmt.
set(nccl ${PROJECT_SOURCE_DIR}/transport/nccl)
add_library(spillway_cuda_links OBJECT ${nccl}/cuda_handles.cpp ${nccl}/nccl_network.cpp
                                       gpu_traits.cpp pinned.cpp ../host_device.cpp)
target_include_directories(spillway_cuda_links SYSTEM PUBLIC ${NCCL_INCLUDE_DIR} ${CUDA_INCLUDE_DIR})
target_include_directories(spillway_cuda_links PUBLIC ${includes})
target_link_libraries(spillway_cuda_links PUBLIC spillway_transport)

add_library(spillway_cuda_host OBJECT aten_sampler.cpp attention_batches.cpp batched_kernels.cpp
                                      cuda_device.cpp fused_kernels.cpp graphed_kernels.cpp scores.cpp)
target_link_libraries(spillway_cuda_host PUBLIC spillway_aten_kernels spillway_cuda_links)

# One file does not need CMake's CUDA language, whose detection takes longer than compiling it.
# The driver compiles the PTX for GPUs that are not listed.
add_custom_command(
  OUTPUT fused.o
  COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O2
          -Xcompiler=-fPIC $<$<BOOL:${SPILLWAY_WERROR}>:--Werror=all-warnings>
          -gencode=arch=compute_75,code=compute_75 -gencode=arch=compute_80,code=sm_80
          -gencode=arch=compute_90,code=sm_90 -I$<JOIN:${includes},$<SEMICOLON>-I>
          -MD -MF fused.d -MT fused.o -c ${CMAKE_CURRENT_SOURCE_DIR}/fused.cu -o fused.o
  DEPENDS fused.cu
  DEPFILE fused.d
  COMMAND_EXPAND_LISTS VERBATIM)

add_module(spillway_cuda torch_device.cpp fused.o)
target_link_libraries(spillway_cuda PRIVATE spillway_cuda_host spillway_cuda_links spillway_aten_kernels
                                            ${CUDART_LIBRARY} ${NCCL_LIBRARY})
link_torch(spillway_cuda torch_cuda c10_cuda)
# Or it would need Open MPI 4's C++ library, which Open MPI 5 lacks.
target_link_options(spillway_cuda PRIVATE LINKER:--as-needed LINKER:--no-undefined)
