# For Linux. These sources take the place of lib/core/os/linux, which the linker then leaves out.
set(os ${PROJECT_SOURCE_DIR}/lib/core/os)
add_executable(kvsift_macos_tests os_test.cc
  ${os}/macos/processors.cc ${os}/macos/virtual_memory.cc ${os}/posix/virtual_memory.cc)
target_include_directories(kvsift_macos_tests PRIVATE mock)
target_compile_options(kvsift_macos_tests PRIVATE -O0)
target_link_libraries(kvsift_macos_tests PRIVATE kvsift_internals GTest::gtest_main)
gtest_discover_tests(kvsift_macos_tests DISCOVERY_MODE PRE_TEST)
