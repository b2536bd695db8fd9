file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(kvsift SHARED ${sources})
add_library(kvsift::kvsift ALIAS kvsift)
target_include_directories(kvsift PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(kvsift PRIVATE kvsift_internals)
target_compile_definitions(kvsift PRIVATE KVS_VERSION_TEXT="${PROJECT_VERSION}")
if(APPLE)
  target_link_options(kvsift PRIVATE LINKER:-exported_symbol,_kvs_* LINKER:-dead_strip)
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
