spillway_layer(runtime)
target_link_libraries(spillway_runtime PUBLIC spillway_coordinator spillway_worker
                                       PRIVATE ${CMAKE_DL_LIBS})
