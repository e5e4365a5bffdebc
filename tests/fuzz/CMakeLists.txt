# LAYER/NAME.cpp is a libFuzzer target over spillway_LAYER. `run.sh` builds this folder as a project
# of its own, with Clang and sanitizers. The ordinary tests only compile the targets.
cmake_minimum_required(VERSION 3.22)
project(spillway_fuzz LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  include(../../cmake/Layers.cmake)
  find_package(PkgConfig REQUIRED)
  add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fno-sanitize-recover=all
                      -fsanitize=fuzzer-no-link,address,undefined)
  add_link_options(-fsanitize=fuzzer,address,undefined)
  foreach(layer base model tokenizer)
    add_subdirectory(../../${layer} ${layer})
  endforeach()
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp)
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH layer)
  cmake_path(GET source STEM name)
  if(PROJECT_IS_TOP_LEVEL)
    add_executable(fuzz_${name} ${source})
  else()
    add_library(fuzz_${name} OBJECT ${source})
  endif()
  target_link_libraries(fuzz_${name} PRIVATE spillway_${layer})
endforeach()
