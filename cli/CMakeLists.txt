spillway_layer(cli EXCLUDE "^main.cpp")
target_link_libraries(spillway_cli PUBLIC spillway_coordinator spillway_worker)

add_executable(spillway main.cpp)
target_link_libraries(spillway PRIVATE spillway_cli)
set_target_properties(spillway PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
