find_package(Boost 1.74 REQUIRED CONFIG)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)

spillway_layer(base)
target_link_libraries(spillway_base PUBLIC Boost::headers fmt::fmt nlohmann_json::nlohmann_json
                                           Threads::Threads
                                    PRIVATE spdlog::spdlog)
