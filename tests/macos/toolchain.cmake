# Cross-compiles for macOS on Apple silicon, with what sdk.sh assembles.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_VERSION 21)  # macOS 12
set(CMAKE_SYSTEM_PROCESSOR arm64)
# CMake 3.25 writes search paths only where it can ask macOS for its version. It clears this
# flag after it reads this file, so it is made to read the file again.
set(CMAKE_USER_MAKE_RULES_OVERRIDE ${CMAKE_CURRENT_LIST_FILE})
set(CMAKE_SHARED_LIBRARY_RUNTIME_C_FLAG "-Wl,-rpath,")

get_filename_component(macos_sdk "${CMAKE_CURRENT_LIST_DIR}/../../build/macos-sdk" ABSOLUTE)
set(CMAKE_OSX_SYSROOT "${macos_sdk}" CACHE PATH "")
set(CMAKE_C_COMPILER "${macos_sdk}/bin/clang")
set(CMAKE_CXX_COMPILER "${macos_sdk}/bin/clang++")
foreach(tool ar ranlib nm objdump strip install-name-tool)
  string(MAKE_C_IDENTIFIER CMAKE_${tool} variable)
  string(TOUPPER ${variable} variable)
  find_program(${variable} llvm-${tool}-19 REQUIRED)
endforeach()

set(CMAKE_FIND_ROOT_PATH "${macos_sdk}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
