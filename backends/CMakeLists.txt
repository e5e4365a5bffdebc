spillway_layer(backends EXCLUDE "^(cpu/tuned|aten|cuda)/")
target_link_libraries(spillway_backends PUBLIC spillway_program PRIVATE ${CMAKE_DL_LIBS})
set_source_files_properties(cpu/row_math.cpp PROPERTIES COMPILE_OPTIONS
                            "-fopenmp-simd;-fno-trapping-math")

# The tuned kernels, once for each instruction set.
function(add_instruction_set name lanes bf16_products)
  file(GLOB sources CONFIGURE_DEPENDS cpu/tuned/*.cpp)
  add_library(spillway_${name} OBJECT ${sources})
  target_compile_definitions(spillway_${name} PRIVATE SPILLWAY_SET=${name} SPILLWAY_LANES=${lanes}
                                                      SPILLWAY_BF16_PRODUCTS=${bf16_products})
  # GCC 12 warns about the deliberately undefined vectors inside its own intrinsics.
  target_compile_options(spillway_${name} PRIVATE -fno-math-errno -Wno-psabi -Wno-uninitialized
                                                  -Wno-unknown-pragmas)
  target_include_directories(spillway_${name} PRIVATE
                             $<TARGET_PROPERTY:spillway_backends,INCLUDE_DIRECTORIES>)
  target_sources(spillway_backends PRIVATE $<TARGET_OBJECTS:spillway_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_instruction_set(avx512_bf16 16 1)
  add_instruction_set(avx512 16 0)
  add_instruction_set(avx2 8 0)
endif()

# Back ends on libtorch are modules beside the program, loaded only by the ranks that use them.
# Torch's own CMake package is passed over because it demands a CUDA toolkit.
find_path(TORCH_INCLUDE_DIR ATen/ATen.h HINTS ${SPILLWAY_TORCH_DIR}/include REQUIRED)
function(link_torch target)
  foreach(library ${ARGN})
    find_library(TORCH_${library} ${library} HINTS ${SPILLWAY_TORCH_DIR}/lib REQUIRED)
    target_link_libraries(${target} PUBLIC ${TORCH_${library}})
  endforeach()
endfunction()

function(add_module name)
  add_library(${name} MODULE ${ARGN})
  spillway_install(${name})
  add_dependencies(spillway_backends ${name})
endfunction()

add_library(spillway_aten_kernels OBJECT aten/aten_kernels.cpp)
target_include_directories(spillway_aten_kernels SYSTEM PUBLIC ${TORCH_INCLUDE_DIR})
target_include_directories(spillway_aten_kernels PUBLIC
                           $<TARGET_PROPERTY:spillway_backends,INCLUDE_DIRECTORIES>)
link_torch(spillway_aten_kernels torch_cpu c10)

add_module(spillway_aten aten/entry.cpp)
target_link_libraries(spillway_aten PRIVATE spillway_aten_kernels)

add_subdirectory(cuda)
set_source_files_properties(backends.cpp PROPERTIES COMPILE_DEFINITIONS
                            SPILLWAY_CUDA_VERSION="${SPILLWAY_CUDA_VERSION}")

file(GLOB_RECURSE version_headers ${TORCH_INCLUDE_DIR}/torch/*/version.h)
foreach(header ${version_headers})
  file(READ ${header} text)
  if(text MATCHES "TORCH_VERSION[ \\\n]+(\"[^\"]+\")")
    set_source_files_properties(device_check.cpp PROPERTIES COMPILE_DEFINITIONS
                                SPILLWAY_TORCH_VERSION=${CMAKE_MATCH_1})
  endif()
endforeach()
