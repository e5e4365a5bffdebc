find_package(GTest REQUIRED)

# One test program for each layer that has a folder here. Tests are built without optimisation,
# which halves their compile time; the code under test keeps its own flags.
foreach(layer base model tokenizer transport program backends planner worker coordinator runtime jobs server)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(sources)
    add_executable(${layer}_test ${sources})
    target_link_libraries(${layer}_test PRIVATE spillway_${layer} GTest::gmock GTest::gtest_main)
    target_compile_options(${layer}_test PRIVATE -O0)
    add_test(NAME ${layer} COMMAND ${layer}_test --gtest_brief=1)
  endif()
endforeach()

# The suite that ran between threads, again between processes over each of MPI's links.
function(test_transport_over link components)
  add_test(NAME transport_over_${link}
           COMMAND mpirun --allow-run-as-root --oversubscribe -np 3 --mca btl ${components}
                   --mca btl_tcp_if_include lo $<TARGET_FILE:transport_test>
                   --gtest_filter=Link.* --gtest_brief=1)
endfunction()
test_transport_over(shared_memory ^tcp,ofi,uct)  # Open MPI 4 and 5 have different names for it
test_transport_over(tcp tcp,self)

add_executable(tokenize tools/tokenize.cpp)
target_link_libraries(tokenize PRIVATE spillway_tokenizer)

add_subdirectory(fuzz)
add_subdirectory(gpu)
