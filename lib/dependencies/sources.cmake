# Gets the sources of a dependency: from FETCHCONTENT_SOURCE_DIR_<NAME> if that is set, or else
# through apt, or else from its repository.

set(KVSIFT_SOURCES_DIR ${PROJECT_BINARY_DIR}/sources CACHE PATH
    "Where the dependencies' sources are kept. Several builds may share it")

# The source package, its least version, the repository, and the tag.
set(kvsift_origin_absl abseil 20220623 abseil/abseil-cpp 20240722.0)
set(kvsift_origin_hwy highway 1.0.3 google/highway 1.3.0)
set(kvsift_origin_json nlohmann-json3 3.11 nlohmann/json v3.11.3)
set(kvsift_origin_xxhash xxhash 0.8.1 Cyan4973/xxHash v0.8.2)
set(kvsift_origin_googletest googletest 1.12 google/googletest v1.15.2)

# Leaves the sources in the one subfolder of `work`, or sets `failure` to the reasons.
function(kvsift_download work package least repository tag)
  set(failure "" PARENT_SCOPE)
  find_program(KVSIFT_APT_GET apt-get NO_CMAKE_FIND_ROOT_PATH)
  if(KVSIFT_APT_GET)
    execute_process(COMMAND sh ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/apt_source.sh
                            ${package} ${least} ${KVSIFT_SOURCES_DIR}/apt
      WORKING_DIRECTORY ${work} RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE said)
    file(GLOB archive ${work}/*.orig.tar.*z*)
    list(FILTER archive EXCLUDE REGEX "\\.asc$")
    if(archive AND NOT failed)
      file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${work}/unpacked TOUCH)
      return()
    endif()
    set(reasons "apt-get source ${package}: ${said}\n")
  endif()
  execute_process(COMMAND git clone --quiet --depth 1 --branch ${tag}
                          https://github.com/${repository}.git unpacked/${package}
    WORKING_DIRECTORY ${work} RESULT_VARIABLE failed ERROR_VARIABLE said)
  if(failed)
    set(failure "${reasons}git clone ${repository}: ${said} (${failed})" PARENT_SCOPE)
  endif()
endfunction()

# Sets <name>_sources to the folder. With OPTIONAL, that is empty if they cannot be had.
function(kvsift_get_sources name)
  string(TOUPPER FETCHCONTENT_SOURCE_DIR_${name} given)
  if(${given})
    if(NOT IS_DIRECTORY "${${given}}")
      message(FATAL_ERROR "${given} is '${${given}}', which is not a folder.")
    endif()
    set(${name}_sources ${${given}} PARENT_SCOPE)
    return()
  endif()

  set(folder ${KVSIFT_SOURCES_DIR}/${name})
  set(${name}_sources ${folder} PARENT_SCOPE)
  file(LOCK ${KVSIFT_SOURCES_DIR} DIRECTORY GUARD FUNCTION)
  if(EXISTS ${folder})
    return()
  endif()
  message(STATUS "kvsift: downloading the sources of ${name}")
  set(work ${folder}.partial)
  file(REMOVE_RECURSE ${work})
  file(MAKE_DIRECTORY ${work})
  kvsift_download(${work} ${kvsift_origin_${name}})
  if(NOT failure)
    file(GLOB unpacked ${work}/unpacked/*)
    file(RENAME ${unpacked} ${folder})
  elseif("OPTIONAL" IN_LIST ARGN)
    message(WARNING "The sources of ${name} cannot be had, so kvsift will need the installed "
                    "library beside it.\n${failure}")
    set(${name}_sources "" PARENT_SCOPE)
  else()
    message(FATAL_ERROR "The sources of ${name} cannot be had. Set ${given} to a copy.\n${failure}")
  endif()
  file(REMOVE_RECURSE ${work})
endfunction()
