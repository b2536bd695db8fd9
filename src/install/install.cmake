# What `cmake --install` and the wheel hold. No installed file names the prefix, so it can be moved.
include(CMakePackageConfigHelpers)

# Abseil and Highway may be shared libraries that lie outside the loader's path.
set_target_properties(kvsift PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

if(SKBUILD)
  install(TARGETS kvsift LIBRARY DESTINATION kvsift)
  return()
endif()

install(TARGETS kvsift EXPORT kvsift)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/kvsift TYPE INCLUDE)

set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kvsift)
install(EXPORT kvsift NAMESPACE kvsift:: FILE kvsiftConfig.cmake DESTINATION ${cmake_dir})
write_basic_package_version_file(kvsiftConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/kvsiftConfigVersion.cmake DESTINATION ${cmake_dir})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
           OUTPUT_VARIABLE pc_prefix)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
           OUTPUT_VARIABLE pc_libdir)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
           OUTPUT_VARIABLE pc_includedir)
configure_file(${CMAKE_CURRENT_LIST_DIR}/kvsift.pc.in kvsift.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kvsift.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
