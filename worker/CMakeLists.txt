pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

spillway_layer(worker)
target_link_libraries(spillway_worker PUBLIC spillway_backends PRIVATE PkgConfig::xxhash)
