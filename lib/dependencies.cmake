# Abseil and Highway: the system's if it has them, or else pinned releases built into the library.
include(FetchContent)

function(kvsift_fetch name repository tag)
  message(STATUS "kvsift: ${name} is not installed (on Debian, run `make setup`); fetching ${tag}")
  set(BUILD_SHARED_LIBS OFF)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON)
  FetchContent_GetProperties(${name})
  if(NOT ${name}_POPULATED)
    FetchContent_Populate(${name})
    add_subdirectory(${${name}_SOURCE_DIR} ${${name}_BINARY_DIR} EXCLUDE_FROM_ALL SYSTEM)
  endif()
endfunction()

if(POLICY CMP0169)
  # Before CMake 3.28, only FetchContent_Populate keeps a dependency out of the installation.
  cmake_policy(SET CMP0169 OLD)
endif()

find_package(Threads REQUIRED)

find_package(absl CONFIG QUIET)
if(NOT TARGET absl::status)
  set(ABSL_PROPAGATE_CXX_STD ON)
  kvsift_fetch(absl https://github.com/abseil/abseil-cpp.git 20240722.0)
endif()

find_package(hwy 1.0.3 CONFIG QUIET)
if(NOT TARGET hwy::hwy)
  set(HWY_ENABLE_CONTRIB OFF)
  set(HWY_ENABLE_EXAMPLES OFF)
  set(HWY_ENABLE_INSTALL OFF)
  set(HWY_ENABLE_TESTS OFF)
  kvsift_fetch(hwy https://github.com/google/highway.git 1.4.0)
  if(NOT TARGET hwy::hwy)
    add_library(hwy::hwy ALIAS hwy)
  endif()
endif()
