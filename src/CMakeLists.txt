file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(kvsift SHARED ${sources})
add_library(kvsift::kvsift ALIAS kvsift)
target_include_directories(kvsift PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(kvsift PRIVATE kvsift_internals)
target_compile_definitions(kvsift PRIVATE KVS_VERSION_TEXT="${PROJECT_VERSION}")
if(APPLE)
  target_link_options(kvsift PRIVATE LINKER:-exported_symbol,_kvs_* LINKER:-dead_strip)
elseif(WIN32)
  # With a list of exports, the same objects and headers serve the DLL and the static library.
  file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/kvsift/*.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(exports "EXPORTS")
  foreach(header IN LISTS headers)
    file(STRINGS ${header} declarations REGEX "^KVS_API ")
    string(REGEX MATCHALL "kvs_[a-z0-9_]+\\(" names "${declarations}")
    list(APPEND exports ${names})
  endforeach()
  string(REGEX REPLACE "[(;]+" "\n" exports "${exports}")
  file(CONFIGURE OUTPUT exports.def CONTENT "${exports}")
  target_sources(kvsift PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/exports.def)
  set_target_properties(kvsift PROPERTIES PREFIX ""
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
else()
  target_link_options(kvsift PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
    LINKER:--as-needed LINKER:--gc-sections)
endif()
set_target_properties(kvsift PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

if(NOT SKBUILD)  # A wheel cannot hold the symbolic links of a versioned library.
  set_target_properties(kvsift PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
