pkg_check_modules(JobLibraries REQUIRED IMPORTED_TARGET sqlite3 libxxhash)

spillway_layer(jobs)
target_link_libraries(spillway_jobs PUBLIC spillway_api PRIVATE PkgConfig::JobLibraries)
