spillway_layer(coordinator)
target_link_libraries(spillway_coordinator PUBLIC spillway_planner spillway_tokenizer
                                                  spillway_transport)

pkg_check_modules(JobLibraries REQUIRED IMPORTED_TARGET sqlite3 libxxhash)
target_link_libraries(spillway_coordinator PRIVATE PkgConfig::JobLibraries)
