# The target xgrammar. Its wheels have no headers and distributions do not package it, so pip
# fetches its source package once into the user's cache, and checks it against a pinned checksum.
set(SPILLWAY_XGRAMMAR_DIR "" CACHE PATH "xgrammar's unpacked source package, if not to be fetched")

function(fetch_xgrammar result)
  set(requirements ${PROJECT_SOURCE_DIR}/tools/requirements-xgrammar.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${requirements})
  file(STRINGS ${requirements} pin REGEX "^xgrammar==")
  string(REGEX REPLACE "^xgrammar==([^ ]+) .*" "xgrammar-\\1" name "${pin}")

  # As in tools/setup.sh.
  if(NOT "$ENV{SPILLWAY_CACHE}" STREQUAL "")
    set(cache $ENV{SPILLWAY_CACHE})
  elseif(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
    set(cache $ENV{XDG_CACHE_HOME}/spillway)
  else()
    set(cache $ENV{HOME}/.cache/spillway)
  endif()
  set(${result} ${cache}/${name} PARENT_SCOPE)

  file(MAKE_DIRECTORY ${cache})
  file(LOCK ${cache}/xgrammar.lock GUARD FUNCTION)
  if(EXISTS ${cache}/${name})
    return()
  endif()
  find_program(python python3 HINTS ${cache}/venv/bin NO_CACHE REQUIRED)
  set(scratch ${cache}/xgrammar.part)
  execute_process(COMMAND ${python} -m pip download --quiet --no-deps --requirement ${requirements}
                          --dest ${scratch} COMMAND_ERROR_IS_FATAL ANY)
  file(ARCHIVE_EXTRACT INPUT ${scratch}/${name}.tar.gz DESTINATION ${scratch})
  file(RENAME ${scratch}/${name} ${cache}/${name})
  file(REMOVE_RECURSE ${scratch})
endfunction()

set(xgrammar_dir ${SPILLWAY_XGRAMMAR_DIR})
if(NOT xgrammar_dir)
  fetch_xgrammar(xgrammar_dir)
endif()

file(GLOB_RECURSE xgrammar_sources ${xgrammar_dir}/cpp/*.cc)
list(FILTER xgrammar_sources EXCLUDE REGEX "/tvm_ffi/")
add_library(xgrammar STATIC EXCLUDE_FROM_ALL ${xgrammar_sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(xgrammar PRIVATE -w)
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0
                                            XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
target_include_directories(xgrammar SYSTEM PUBLIC ${xgrammar_dir}/include
                                                  ${xgrammar_dir}/3rdparty/dlpack/include
                                           PRIVATE ${xgrammar_dir}/3rdparty/picojson
                                           INTERFACE ${xgrammar_dir}/cpp
                                                     ${xgrammar_dir}/3rdparty/picojson)

install(FILES ${xgrammar_dir}/LICENSE ${xgrammar_dir}/NOTICE
        DESTINATION share/spillway/licenses/xgrammar)
