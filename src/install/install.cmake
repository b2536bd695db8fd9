# What `cmake --install` and the wheel hold. No installed file names the prefix, so it can be moved.
include(CMakePackageConfigHelpers)
set(templates ${CMAKE_CURRENT_LIST_DIR})

set(library_folder ${CMAKE_INSTALL_LIBDIR})
set(command_folder ${CMAKE_INSTALL_BINDIR})
set(notice_folder ${CMAKE_INSTALL_DOCDIR})
set(plugin libggml-kvsift.so)
file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
if(SKBUILD)
  set(library_folder kvsift)
  set(command_folder kvsift)
  set(notice_folder kvsift)
  set(to_library .)
elseif(WIN32)
  set(library_folder ${command_folder})
  set(plugin ggml-kvsift.dll)
endif()

install(FILES ${templates}/THIRD_PARTY.txt DESTINATION ${notice_folder})
# An installed Abseil and Highway may be shared libraries that lie outside the loader's path.
set_target_properties(kvsift PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

# libkvsift looks for these beside itself. `--component gpu` installs them alone.
foreach(backend kvsift_cuda kvsift_hip)
  if(TARGET ${backend})
    install(TARGETS ${backend} LIBRARY DESTINATION ${library_folder} COMPONENT gpu)
  endif()
endforeach()

if(KVSIFT_BUILD_COMMAND)
  set(origin $ORIGIN)
  if(APPLE)
    set(origin @loader_path)
  endif()
  set_target_properties(kvsift_command PROPERTIES
    INSTALL_RPATH ${origin}/${to_library} INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS kvsift_command DESTINATION ${command_folder})
endif()

if(SKBUILD)
  install(TARGETS kvsift LIBRARY DESTINATION ${library_folder} RUNTIME DESTINATION ${library_folder})
  # kvsift.llama_cpp builds the ggml plug-in from these, for the llama.cpp that it finds.
  set(sources kvsift/llama_cpp/sources)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/bindings/ggml DESTINATION ${sources}/bindings)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ${sources})
  return()
endif()

# Builds what is installed, but for the GPU backends.
add_custom_target(kvsift_installed)
foreach(part kvsift kvsift_static kvsift_command)
  if(TARGET ${part})
    add_dependencies(kvsift_installed ${part})
  endif()
endforeach()

install(TARGETS kvsift EXPORT kvsift)
# `make llama` leaves the ggml plug-in beside the library, which is where `kvsift run` looks.
install(PROGRAMS ${PROJECT_BINARY_DIR}/${plugin} DESTINATION ${library_folder} OPTIONAL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/kvsift TYPE INCLUDE)

set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kvsift)
install(EXPORT kvsift NAMESPACE kvsift:: FILE kvsiftConfig.cmake DESTINATION ${cmake_dir})
write_basic_package_version_file(kvsiftConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/kvsiftConfigVersion.cmake DESTINATION ${cmake_dir})

function(kvsift_install_pkg_config name libs)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX
             BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE prefix)
  file(RELATIVE_PATH libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${templates}/kvsift.pc.in pkgconfig/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/pkgconfig/${name}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
kvsift_install_pkg_config(kvsift "-L\${libdir} -lkvsift")

# The Go module, with a link.go that names the static library in place of pkg-config.
function(kvsift_install_go_module)
  set(folder ${CMAKE_INSTALL_DATADIR}/kvsift/go)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/bindings/go/ DESTINATION ${folder}
          REGEX "(_test\\.go|/link\\.go|/examples|/internal)$" EXCLUDE)
  set(sys ${CMAKE_INSTALL_FULL_DATADIR}/kvsift/go/sys)
  file(RELATIVE_PATH to_includedir ${sys} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  file(RELATIVE_PATH to_libdir ${sys} ${CMAKE_INSTALL_FULL_LIBDIR})
  install(CODE "
    set(to_includedir [[${to_includedir}]])
    set(to_libdir [[${to_libdir}]])
    set(runtime_flags [[${runtime_flags}]])
    file(SHA256 [[$<TARGET_FILE:kvsift_static>]] archive_hash)
    configure_file([[${templates}/link.go.in]] [[${PROJECT_BINARY_DIR}/link.go]] @ONLY)")
  install(FILES ${PROJECT_BINARY_DIR}/link.go DESTINATION ${folder}/sys)
endfunction()

if(TARGET kvsift_static)
  install(TARGETS kvsift_static EXPORT kvsift)
  kvsift_install_pkg_config(kvsift-static "\${libdir}/libkvsift.a ${runtime_flags}")
  kvsift_install_go_module()
endif()

if(PROJECT_IS_TOP_LEVEL AND TARGET kvsift_static)
  set(CPACK_GENERATOR TGZ)
  string(TOLOWER kvsift-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}
         CPACK_PACKAGE_FILE_NAME)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
