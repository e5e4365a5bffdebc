pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

spillway_layer(model)
target_link_libraries(spillway_model PUBLIC spillway_base PRIVATE PkgConfig::xxhash)
# At -O2, GCC vectorises no loop of unknown length.
set_source_files_properties(dtype.cpp PROPERTIES COMPILE_OPTIONS -O3)
