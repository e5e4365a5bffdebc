find_package(CLI11 REQUIRED)

spillway_layer(cli EXCLUDE "^main.cpp")
target_link_libraries(spillway_cli PUBLIC spillway_runtime spillway_server PRIVATE CLI11::CLI11)
set_source_files_properties(options.cpp PROPERTIES COMPILE_DEFINITIONS
                                                   SPILLWAY_VERSION="${PROJECT_VERSION}")

add_executable(spillway main.cpp)
target_link_libraries(spillway PRIVATE spillway_cli)
spillway_install(spillway)
