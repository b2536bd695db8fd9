# Run while installing: copies the shared Abseil and Highway that `library` needs into `folder`.
file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${library} RESOLVED_DEPENDENCIES_VAR needed
     PRE_INCLUDE_REGEXES "^lib(absl_|hwy)" PRE_EXCLUDE_REGEXES .)
cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}/")
foreach(link IN LISTS needed)
  # A wheel cannot hold symbolic links, so each copy takes the name that the loader asks for.
  cmake_path(GET link FILENAME name)
  file(REAL_PATH ${link} target)
  file(INSTALL DESTINATION ${folder} TYPE FILE RENAME ${name} FILES ${target})
endforeach()
