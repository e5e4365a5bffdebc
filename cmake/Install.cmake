# spillway_install(TARGET): the program and its modules lie together at the top of the build folder,
# and are installed to bin/ and lib/spillway/. One run path serves both places. Were there two, CMake
# would pad the first with empty entries, which make the loader search the working folder.
function(spillway_install target)
  set_target_properties(${target} PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                        BUILD_WITH_INSTALL_RPATH ON
                        INSTALL_RPATH "$ORIGIN;$ORIGIN/../lib/spillway"
                        INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${target} RUNTIME DESTINATION bin LIBRARY DESTINATION lib/spillway)
endfunction()

install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE DESTINATION share/spillway)
install(DIRECTORY deploy docs DESTINATION share/spillway USE_SOURCE_PERMISSIONS)
