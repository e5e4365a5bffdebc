set(SPILLWAY_SANITIZE "" CACHE STRING "Build with sanitizers: address (with UBSan), or thread")
if(NOT SPILLWAY_SANITIZE)
  return()
elseif(SPILLWAY_SANITIZE STREQUAL address)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
elseif(SPILLWAY_SANITIZE STREQUAL thread)
  set(sanitizers -fsanitize=thread)
else()
  message(FATAL_ERROR "SPILLWAY_SANITIZE is '${SPILLWAY_SANITIZE}', not address or thread")
endif()

# Optimising doubles the time to compile, which only the planner's search and the kernels repay.
set(hot spillway_planner spillway_worker spillway_avx2 spillway_avx512 spillway_avx512_bf16)
string(REPLACE ";" "$<SEMICOLON>" hot "${hot}")
set(CMAKE_CXX_FLAGS_RELEASE "")
add_compile_options(${sanitizers} -g1 -fno-omit-frame-pointer
                    $<IF:$<IN_LIST:$<TARGET_PROPERTY:NAME>,${hot}>,-Og,-O0>)
add_link_options(${sanitizers})

# As shared libraries, GCC's UBSan ignores log_path, so that a finding in a rank could pass unseen,
# and dlopen loses the program's search path. Back-end modules take the sanitizers from the program.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_link_options(-static-libasan -static-libubsan -static-libtsan -rdynamic)
endif()

if(SPILLWAY_SANITIZE STREQUAL address)
  cmake_language(DEFER CALL target_sources spillway_transport INTERFACE
                 ${PROJECT_SOURCE_DIR}/tests/sanitizers/keep_libraries.c)
endif()
