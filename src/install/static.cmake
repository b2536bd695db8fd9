# kvsift::static: the shared library's objects, Abseil's and Highway's among them, as one archive.
get_target_property(objects kvsift_internals SOURCES)
list(FILTER objects INCLUDE REGEX "TARGET_OBJECTS")
add_library(kvsift_static STATIC
  $<TARGET_OBJECTS:kvsift> $<TARGET_OBJECTS:kvsift_internals> ${objects})
add_library(kvsift::static ALIAS kvsift_static)
set_target_properties(kvsift_static PROPERTIES
  OUTPUT_NAME kvsift EXPORT_NAME static LINKER_LANGUAGE C
  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(kvsift_static INTERFACE
  $<TARGET_PROPERTY:kvsift,INTERFACE_INCLUDE_DIRECTORIES>)

# What a C program must name after the archive. Rust and Go take it from here too.
if(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES MATCHES "stdc\\+\\+")
  set(runtimes stdc++)
else()
  set(runtimes c++)
endif()
list(APPEND runtimes m pthread ${CMAKE_DL_LIBS})
if(WIN32)
  list(APPEND runtimes advapi32)
endif()
target_link_libraries(kvsift_static INTERFACE ${runtimes})
list(TRANSFORM runtimes PREPEND -l OUTPUT_VARIABLE runtime_flags)
list(JOIN runtime_flags " " runtime_flags)
