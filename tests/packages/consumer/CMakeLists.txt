# A user's project, which takes kvsift in one of three ways.
cmake_minimum_required(VERSION 3.25)
project(consumer C)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(kvsift GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(kvsift)
elseif(SOURCE)
  add_subdirectory(${SOURCE} _deps/kvsift-build)  # FetchContent's folder, to reuse its objects.
else()
  find_package(kvsift 0.1 REQUIRED)
endif()

set(LIBRARY kvsift::kvsift CACHE STRING "Or kvsift::static")
add_executable(quickstart quickstart.c)
target_link_libraries(quickstart PRIVATE ${LIBRARY})
