# Builds the plug-in for one llama.cpp: libggml-kvsift.so, on macOS too, or ggml-kvsift.dll. It needs
# only headers from that: ggml's symbols are left for the host process to supply.
cmake_minimum_required(VERSION 3.25)
project(kvsift_ggml LANGUAGES CXX)

set(LLAMA_CPP_DIR "" CACHE PATH "llama.cpp's sources, or the prefix where it is installed")
set(GGML_BACKEND_HEADER_DIR "" CACHE PATH "The folder of ggml-backend-impl.h, if it is elsewhere")
set(KVSIFT_LIBRARY "" CACHE FILEPATH "libkvsift.so, libkvsift.dylib or kvsift.dll")
set(KVSIFT_INCLUDE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/../../include CACHE PATH "kvsift's headers")

find_path(ggml_headers ggml-backend.h NO_CACHE NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
  PATHS ${LLAMA_CPP_DIR} PATH_SUFFIXES ggml/include include)
if(NOT ggml_headers)
  message(FATAL_ERROR "LLAMA_CPP_DIR is '${LLAMA_CPP_DIR}', which has no ggml-backend.h. "
    "Set it to llama.cpp's sources, or to the prefix where it is installed.")
endif()
find_path(backend_header ggml-backend-impl.h NO_CACHE NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
  PATHS ${GGML_BACKEND_HEADER_DIR} ${LLAMA_CPP_DIR} PATH_SUFFIXES ggml/src include)
if(NOT backend_header)
  message(FATAL_ERROR "'${LLAMA_CPP_DIR}' has no ggml-backend-impl.h, which llama.cpp does not "
    "install. Set GGML_BACKEND_HEADER_DIR to ggml/src in the sources of the same version.")
endif()
if(NOT EXISTS "${KVSIFT_LIBRARY}")
  message(FATAL_ERROR "KVSIFT_LIBRARY is '${KVSIFT_LIBRARY}'; it must be the path of "
    "libkvsift.so, libkvsift.dylib or kvsift.dll.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(ggml-kvsift MODULE ${sources})
# The generator expression keeps Visual Studio from adding a folder for the build type.
set_target_properties(ggml-kvsift PROPERTIES CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON
  CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  LIBRARY_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}>)
if(NOT MSVC)
  target_compile_options(ggml-kvsift PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
endif()
target_include_directories(ggml-kvsift SYSTEM PRIVATE ${ggml_headers} ${backend_header})
target_include_directories(ggml-kvsift PRIVATE ${KVSIFT_INCLUDE_DIR})

if(WIN32)
  include(os/windows.cmake)
elseif(APPLE)
  target_sources(ggml-kvsift PRIVATE os/posix.cc os/macos.cc)
  target_link_libraries(ggml-kvsift PRIVATE ${KVSIFT_LIBRARY})
  target_link_options(ggml-kvsift PRIVATE LINKER:-undefined,dynamic_lookup
    LINKER:-exported_symbols_list,${CMAKE_CURRENT_SOURCE_DIR}/os/macos.txt)
  cmake_path(GET KVSIFT_LIBRARY PARENT_PATH library_folder)
  set_target_properties(ggml-kvsift PROPERTIES BUILD_RPATH "@loader_path;${library_folder}")
else()
  target_sources(ggml-kvsift PRIVATE os/posix.cc os/linux.cc)
  target_link_libraries(ggml-kvsift PRIVATE ${KVSIFT_LIBRARY})
  target_link_options(ggml-kvsift PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/os/linux.map)
  set_target_properties(ggml-kvsift PROPERTIES BUILD_RPATH $ORIGIN)
endif()
