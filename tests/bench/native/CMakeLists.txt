# The benchmark's C helpers, tuned for this processor. native_build.py builds one target at a time.
cmake_minimum_required(VERSION 3.22)
project(kvsift_bench_native C CXX)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

add_library(limits MODULE limits.c)
target_compile_options(limits PRIVATE -march=native -ffp-contract=fast)
target_link_libraries(limits PRIVATE Threads::Threads)

add_library(tiny_call MODULE tiny_call.c)
target_include_directories(tiny_call PRIVATE ../../../include)

if(GGML_SOURCE_DIR)
  set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
  set(GGML_NATIVE ON CACHE BOOL "")
  set(GGML_OPENMP OFF CACHE BOOL "")  # PyTorch brings its own copy of OpenMP.
  add_subdirectory(${GGML_SOURCE_DIR} ggml EXCLUDE_FROM_ALL)
  add_library(ggml_attention MODULE ggml_attention.c)
  target_link_libraries(ggml_attention PRIVATE ggml-cpu ggml-base)
endif()
