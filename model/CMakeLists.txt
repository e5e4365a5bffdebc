find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

spillway_layer(model)
target_link_libraries(spillway_model PUBLIC spillway_base
                      PRIVATE CURL::libcurl OpenSSL::Crypto PkgConfig::xxhash)
# At -O2, GCC vectorises no loop of unknown length.
set_source_files_properties(dtype.cpp checkpoint/shard_writer.cpp PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(quantization.cpp PROPERTIES COMPILE_OPTIONS
                            "-O3;-fopenmp-simd;-fno-trapping-math")
