# What `cmake --install` and the wheel hold. No installed file names the prefix, so it can be moved.
include(CMakePackageConfigHelpers)

if(SKBUILD)
  set(library_folder kvsift)
  set(notice_folder kvsift)
else()
  set(library_folder ${CMAKE_INSTALL_LIBDIR})
  set(notice_folder ${CMAKE_INSTALL_DOCDIR})
endif()
install(FILES ${CMAKE_CURRENT_LIST_DIR}/THIRD_PARTY.txt DESTINATION ${notice_folder})
# An installed Abseil and Highway may be shared libraries that lie outside the loader's path.
set_target_properties(kvsift PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

# libkvsift looks for these beside itself. `--component gpu` installs them alone.
foreach(backend kvsift_cuda kvsift_hip)
  if(TARGET ${backend})
    install(TARGETS ${backend} LIBRARY DESTINATION ${library_folder} COMPONENT gpu)
  endif()
endforeach()

if(KVSIFT_BUILD_COMMAND)
  set(to_library .)
  set(command_folder ${library_folder})
  if(NOT SKBUILD)
    file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set(command_folder ${CMAKE_INSTALL_BINDIR})
  endif()
  set_target_properties(kvsift_command PROPERTIES
    INSTALL_RPATH $ORIGIN/${to_library} INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS kvsift_command DESTINATION ${command_folder})
endif()

if(SKBUILD)
  install(TARGETS kvsift LIBRARY DESTINATION ${library_folder})
  # kvsift.llama_cpp builds the ggml plug-in from these, for the llama.cpp that it finds.
  set(sources kvsift/llama_cpp/sources)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/bindings/ggml DESTINATION ${sources}/bindings)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ${sources})
  return()
endif()

install(TARGETS kvsift EXPORT kvsift)
# `make llama` leaves the ggml plug-in beside the library, which is where `kvsift run` looks.
install(PROGRAMS ${PROJECT_BINARY_DIR}/libggml-kvsift.so DESTINATION ${library_folder} OPTIONAL)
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

if(PROJECT_IS_TOP_LEVEL AND KVSIFT_BUNDLE)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME kvsift-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
