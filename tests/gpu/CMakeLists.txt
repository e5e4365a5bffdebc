add_executable(gpu_test gpu_test.cpp nccl_ranks.cpp ../transport/link_test.cpp)
target_link_libraries(gpu_test PRIVATE spillway_runtime GTest::gmock GTest::gtest_main)
target_compile_options(gpu_test PRIVATE -O0)

set(three_ranks mpirun --allow-run-as-root --oversubscribe -np 3 $<TARGET_FILE:gpu_test>)
add_test(NAME gpu_assignment COMMAND gpu_test --gtest_filter=GpuAssignment.*)
add_test(NAME gpu COMMAND gpu_test --gtest_filter=GpuKernels.*:GpuDevice.*)
add_test(NAME transport_over_nccl COMMAND ${three_ranks} --gtest_filter=Link.*)
set_tests_properties(gpu transport_over_nccl PROPERTIES SKIP_REGULAR_EXPRESSION "there is no GPU")

if(NOT TARGET spillway_cuda)
  return()
endif()

# A folder that, at the front of LD_LIBRARY_PATH, gives any machine GPUs that its processor runs.
set(folder ${PROJECT_BINARY_DIR}/simulated_gpu)
add_library(simulated_driver SHARED simulated/driver.cpp)
target_include_directories(simulated_driver SYSTEM PRIVATE
                           $<TARGET_PROPERTY:spillway_cuda_links,INTERFACE_INCLUDE_DIRECTORIES>)
set_target_properties(simulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                  LIBRARY_OUTPUT_DIRECTORY ${folder})

add_library(simulated_module MODULE simulated/nccl.cpp simulated/runtime.cpp simulated/threads.cpp
                                    simulated/torch.cpp)
target_include_directories(simulated_module BEFORE PRIVATE simulated)
target_link_libraries(simulated_module PRIVATE spillway_cuda_host spillway_cuda_links
                                               spillway_aten_kernels)
target_link_options(simulated_module PRIVATE LINKER:-Bsymbolic)
set_source_files_properties(simulated/nccl.cpp simulated/runtime.cpp simulated/torch.cpp
                            PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(simulated/threads.cpp PROPERTIES COMPILE_OPTIONS
                            "-Wno-unknown-pragmas;-U_FORTIFY_SOURCE")
set_target_properties(simulated_module PROPERTIES OUTPUT_NAME spillway_cuda
                                                  LIBRARY_OUTPUT_DIRECTORY ${folder})

add_test(NAME simulated_gpu COMMAND gpu_test --gtest_filter=Gpu* --gtest_brief=1)
# The simulation would hold the largest payload four times over.
add_test(NAME transport_over_simulated_nccl
         COMMAND ${three_ranks} --gtest_filter=Link.*-*Gibibytes --gtest_brief=1)
set_tests_properties(simulated_gpu transport_over_simulated_nccl PROPERTIES
                     ENVIRONMENT "LD_LIBRARY_PATH=${folder};SPILLWAY_TEST_GPU=1")
