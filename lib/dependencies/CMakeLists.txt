# kvsift_dependencies: Abseil and Highway. Where they are built from source, kvsift_bundled holds
# their objects, under names that a host's own copies cannot clash with.
add_library(kvsift_dependencies INTERFACE)
find_package(Threads REQUIRED)
target_link_libraries(kvsift_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

set(abseil_parts absl::cleanup absl::function_ref absl::inlined_vector absl::status absl::statusor
                 absl::str_format absl::strings)

# Sets `sources` to those of these targets of Abseil, and of all that they link. It reads Abseil's
# CMake files and does not run them, since a parent project may have targets of those names.
function(kvsift_list_sources)
  file(GLOB descriptions ${absl_sources}/absl/*/CMakeLists.txt)
  foreach(description IN LISTS descriptions)
    cmake_path(GET description PARENT_PATH folder)
    file(READ ${description} text)
    string(REGEX REPLACE "#[^\n]*|\"" "" text "${text}")
    string(REGEX MATCHALL "absl_cc_library\\([^)]*" libraries "${text}")
    foreach(library IN LISTS libraries)
      string(REGEX MATCHALL "[^ \t\r\n(]+" words "${library}")
      cmake_parse_arguments(own "" NAME "" ${words})
      list(FILTER words INCLUDE REGEX "^absl::|\\.cc$")
      list(TRANSFORM words PREPEND ${folder}/ REGEX "\\.cc$" OUTPUT_VARIABLE parts_absl::${own_NAME})
    endforeach()
  endforeach()

  set(sources "")
  set(pending ${ARGN})
  while(pending)
    list(POP_FRONT pending part)
    if(part MATCHES "^absl::")
      list(APPEND pending ${parts_${part}})
      unset(parts_${part})
    else()
      list(APPEND sources ${part})
    endif()
  endwhile()
  if(NOT sources)
    message(FATAL_ERROR "${absl_sources} does not hold Abseil's sources.")
  endif()
  return(PROPAGATE sources)
endfunction()

# Puts a changed copy of one of Abseil's files in the folder `changed`, and in its place in `sources`.
function(kvsift_change_abseil file pattern replacement)
  file(READ ${absl_sources}/${file} text)
  string(REGEX REPLACE "${pattern}" "${replacement}" text "${text}")
  file(CONFIGURE OUTPUT ${changed}/${file} CONTENT "@text@" @ONLY)
  list(TRANSFORM sources REPLACE ".*/${file}$" ${changed}/${file})
  return(PROPAGATE sources)
endfunction()

function(kvsift_bundle_absl)
  kvsift_list_sources(${abseil_parts})
  set(changed ${CMAKE_CURRENT_BINARY_DIR}/changed)
  kvsift_change_abseil(absl/base/options.h
    "_NAMESPACE [01](\n#define ABSL_OPTION_INLINE_NAMESPACE_NAME) [a-z0-9_]+" "_NAMESPACE 1\\1 in_kvsift")
  target_include_directories(kvsift_dependencies SYSTEM INTERFACE ${changed} ${absl_sources})
  target_compile_options(kvsift_dependencies INTERFACE -fmacro-prefix-map=${absl_sources}/=)

  # kvsift prints no stack trace. That code has a C name that would clash, and needs dbghelp.dll.
  kvsift_change_abseil(absl/debugging/symbolize.cc "symbolize_[a-z0-9]+\\.inc"
                       symbolize_unimplemented.inc)
  if(APPLE)  # Nor does it ask for the local time zone, which needs CoreFoundation.
    set(zones absl/time/internal/cctz/src)
    kvsift_change_abseil(${zones}/time_zone_lookup.cc "defined\\(__APPLE__\\)" 0)
    target_include_directories(kvsift_bundled PRIVATE ${absl_sources}/${zones})
  elseif(WIN32)
    target_compile_definitions(kvsift_bundled PRIVATE NOMINMAX WIN32_LEAN_AND_MEAN)
  endif()
  target_sources(kvsift_bundled PRIVATE ${sources})

  # A unity build takes a sixth of the time. In these releases, only a few private names clash.
  file(STRINGS ${absl_sources}/absl/base/config.h release REGEX "^#define ABSL_LTS_RELEASE_VERSION")
  if(release MATCHES " (20220623|20240722)$")
    list(FILTER sources EXCLUDE REGEX "/(numbers|time|time_zone_posix|utf8_for_code_point)\\.cc$")
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP abseil)
  endif()
endfunction()

# Of Highway's library, kvsift calls only what detects the processor.
function(kvsift_bundle_hwy)
  file(GLOB sources ${hwy_sources}/hwy/targets.cc ${hwy_sources}/hwy/abort.cc)
  target_sources(kvsift_bundled PRIVATE ${sources})
  target_include_directories(kvsift_dependencies SYSTEM INTERFACE ${hwy_sources})
  target_compile_options(kvsift_dependencies INTERFACE -fmacro-prefix-map=${hwy_sources}/=)
  target_compile_definitions(kvsift_dependencies INTERFACE HWY_STATIC_DEFINE hwy=kvsift_hwy)
endfunction()

# Builds a library in, or else links the targets that follow: the parent project's or the system's.
function(kvsift_depend_on name least)
  set(build_in ${KVSIFT_BUNDLE})
  if(KVSIFT_BUNDLE STREQUAL "auto")
    kvsift_get_sources(${name} OPTIONAL)
    set(build_in ${${name}_sources})
  endif()
  if(NOT build_in)
    find_package(${name} ${least} CONFIG QUIET)
  endif()
  if(NOT build_in AND TARGET ${ARGV2})
    target_link_libraries(kvsift_dependencies INTERFACE ${ARGN})
    set(self_contained OFF PARENT_SCOPE)
    return()
  endif()
  kvsift_get_sources(${name})
  if(NOT TARGET kvsift_bundled)
    add_library(kvsift_bundled OBJECT)
    target_link_libraries(kvsift_bundled PRIVATE kvsift_dependencies)
    target_compile_options(kvsift_bundled PRIVATE -O1 -w -ffunction-sections -fdata-sections)
    set_target_properties(kvsift_bundled PROPERTIES
      UNITY_BUILD ON UNITY_BUILD_MODE GROUP EXPORT_COMPILE_COMMANDS OFF)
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

set(self_contained ON)
kvsift_depend_on(absl "" ${abseil_parts})
kvsift_depend_on(hwy 1.0.3 hwy::hwy)
set_property(TARGET kvsift_dependencies PROPERTY KVSIFT_SELF_CONTAINED ${self_contained})
kvsift_use_headers(json nlohmann/json.hpp include)
kvsift_use_headers(xxhash xxhash.h .)
