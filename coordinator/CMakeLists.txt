spillway_layer(coordinator)
target_link_libraries(spillway_coordinator PUBLIC spillway_planner spillway_tokenizer
                                                  spillway_transport)

pkg_check_modules(JobLibraries REQUIRED IMPORTED_TARGET sqlite3 libxxhash)
target_link_libraries(spillway_coordinator PRIVATE PkgConfig::JobLibraries)

find_package(CURL REQUIRED)
find_package(ICU REQUIRED uc)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(Prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
target_link_libraries(spillway_coordinator PRIVATE CURL::libcurl ICU::uc
                                                   OpenSSL::Crypto PkgConfig::Prometheus)

foreach(asset page.html page.js openapi.json)
  string(MAKE_C_IDENTIFIER ${asset} variable)
  file(READ http/assets/${asset} ${variable})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS http/assets/${asset})
endforeach()
configure_file(http/assets.cpp.in assets.cpp @ONLY)
target_sources(spillway_coordinator PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp)
