cmake_minimum_required(VERSION 3.22)
project(spillway VERSION 0.1.0 LANGUAGES C CXX)

option(SPILLWAY_TESTS "Build the tests" OFF)
option(SPILLWAY_WERROR "Treat compiler warnings as errors" OFF)
set(SPILLWAY_TORCH_DIR "" CACHE PATH "The folder that holds libtorch's include/ and lib/")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH ${PROJECT_BINARY_DIR})  # where back-end modules are found
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Layers)
include(Sanitizers)
include(Install)
include(Xgrammar)
find_package(PkgConfig REQUIRED)

foreach(layer base model tokenizer transport program backends planner worker coordinator runtime api jobs server
              cli)
  add_subdirectory(${layer})
endforeach()

if(SPILLWAY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
