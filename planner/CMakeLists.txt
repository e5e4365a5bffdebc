spillway_layer(planner)
target_link_libraries(spillway_planner PUBLIC spillway_model PRIVATE ${CMAKE_DL_LIBS})
