# kvsift_dependencies: Abseil and Highway. Where they are built from source, kvsift_bundled holds
# their objects, under names that a host's own copies cannot clash with.
add_library(kvsift_dependencies INTERFACE)
find_package(Threads REQUIRED)
target_link_libraries(kvsift_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

set(abseil_parts absl::cleanup absl::function_ref absl::inlined_vector absl::status absl::statusor
                 absl::str_format absl::strings)

# Adds to kvsift_bundled the sources of these targets and of all that they link.
function(kvsift_bundle_targets)
  set(pending ${ARGN})
  while(pending)
    list(POP_FRONT pending target)
    if(target IN_LIST seen OR NOT target MATCHES "^(absl::|hwy$)")
      continue()
    endif()
    list(APPEND seen ${target})
    get_property(linked TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
    list(APPEND pending ${linked})
    get_property(folder TARGET ${target} PROPERTY SOURCE_DIR)
    get_property(sources TARGET ${target} PROPERTY SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cc$")
    list(FILTER sources EXCLUDE REGEX "${unused}")
    list(TRANSFORM sources PREPEND ${folder}/)
    target_sources(kvsift_bundled PRIVATE ${sources})
  endwhile()
endfunction()

function(kvsift_bundle_absl)
  set(ABSL_PROPAGATE_CXX_STD ON)
  set(BUILD_TESTING OFF)
  add_subdirectory(${absl_sources} absl EXCLUDE_FROM_ALL)
  set(unused "^$")
  if(APPLE)  # Time zones would bring in CoreFoundation, and only dead code calls them.
    set(unused "/time_zone_")
    target_link_options(kvsift_dependencies INTERFACE LINKER:-dead_strip)
  elseif(WIN32)
    target_compile_definitions(kvsift_bundled PRIVATE NOMINMAX WIN32_LEAN_AND_MEAN)
  endif()
  kvsift_bundle_targets(${abseil_parts})

  # This takes the place of Abseil's own options.h.
  file(READ ${absl_sources}/absl/base/options.h options)
  string(REGEX REPLACE "(\n#define ABSL_OPTION_USE_INLINE_NAMESPACE) [01]" "\\1 1" options "${options}")
  string(REGEX REPLACE "(\n#define ABSL_OPTION_INLINE_NAMESPACE_NAME) [a-z0-9_]+" "\\1 in_kvsift"
         options "${options}")
  file(CONFIGURE OUTPUT options/absl/base/options.h CONTENT "@options@" @ONLY)
  target_include_directories(kvsift_dependencies SYSTEM INTERFACE
    ${CMAKE_CURRENT_BINARY_DIR}/options ${absl_sources})
endfunction()

# Of Highway's library, kvsift calls only what detects the processor.
function(kvsift_bundle_hwy)
  file(GLOB sources ${hwy_sources}/hwy/targets.cc ${hwy_sources}/hwy/abort.cc)
  target_sources(kvsift_bundled PRIVATE ${sources})
  target_include_directories(kvsift_dependencies SYSTEM INTERFACE ${hwy_sources})
  target_compile_definitions(kvsift_dependencies INTERFACE HWY_STATIC_DEFINE hwy=kvsift_hwy)
endfunction()

# Builds a library in, or else links the targets that follow: the parent project's or the system's.
function(kvsift_depend_on name least)
  if(KVSIFT_BUNDLE STREQUAL "auto" AND NOT TARGET ${ARGV2})
    kvsift_get_sources(${name} OPTIONAL)
  endif()
  if(NOT ${name}_sources AND NOT TARGET ${ARGV2} AND (NOT KVSIFT_BUNDLE OR KVSIFT_BUNDLE STREQUAL "auto"))
    find_package(${name} ${least} CONFIG QUIET GLOBAL)
  endif()
  if(TARGET ${ARGV2})
    target_link_libraries(kvsift_dependencies INTERFACE ${ARGN})
    return()
  endif()
  kvsift_get_sources(${name})
  if(NOT TARGET kvsift_bundled)
    add_library(kvsift_bundled OBJECT)
    target_link_libraries(kvsift_bundled PRIVATE kvsift_dependencies)
    target_compile_options(kvsift_bundled PRIVATE -O1 -w -ffunction-sections -fdata-sections)
    target_precompile_headers(kvsift_bundled PRIVATE
      <algorithm> <atomic> <chrono> <functional> <memory> <ostream> <string> <vector>)
    set_target_properties(kvsift_bundled PROPERTIES
      UNITY_BUILD OFF DISABLE_PRECOMPILE_HEADERS OFF EXPORT_COMPILE_COMMANDS OFF)
  endif()
  cmake_language(CALL kvsift_bundle_${name})
endfunction()

# For a dependency that is only headers: the installed ones, or else those in `folder` of its sources.
function(kvsift_use_headers name header folder)
  find_path(KVSIFT_${name}_INCLUDE_DIR ${header})
  set(found ${KVSIFT_${name}_INCLUDE_DIR})
  if(NOT found)
    kvsift_get_sources(${name})
    set(found ${${name}_sources}/${folder})
  endif()
  target_include_directories(kvsift_dependencies SYSTEM INTERFACE ${found})
endfunction()

kvsift_depend_on(absl "" ${abseil_parts})
kvsift_depend_on(hwy 1.0.3 hwy::hwy)
kvsift_use_headers(json nlohmann/json.hpp include)
kvsift_use_headers(xxhash xxhash.h .)
