spillway_layer(coordinator)
target_link_libraries(spillway_coordinator PUBLIC spillway_planner spillway_tokenizer
                      PRIVATE xgrammar)
