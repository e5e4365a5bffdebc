find_package(CURL REQUIRED)
find_package(ICU REQUIRED uc)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(Prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)

spillway_layer(server)
target_link_libraries(spillway_server PUBLIC spillway_jobs
                      PRIVATE CURL::libcurl ICU::uc OpenSSL::Crypto PkgConfig::Prometheus)

foreach(asset page.html page.js openapi.json)
  string(MAKE_C_IDENTIFIER ${asset} variable)
  file(READ assets/${asset} ${variable})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS assets/${asset})
endforeach()
configure_file(assets.cpp.in assets.cpp @ONLY)
target_sources(spillway_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp)
