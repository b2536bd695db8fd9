# The compiler finds the extensions that api/check_portability.cmake cannot see.
target_compile_options(kvsift_settings INTERFACE -Wgnu -Wvla)

# The tests of what only Windows has.
add_library(kvsift_guest MODULE guest.cc)
target_include_directories(kvsift_guest PRIVATE ${PROJECT_SOURCE_DIR}/lib ${PROJECT_SOURCE_DIR}/include)
set_target_properties(kvsift_guest PROPERTIES CXX_VISIBILITY_PRESET default)

add_executable(kvsift_windows_tests files_test.cc modules_test.cc)
add_dependencies(kvsift_windows_tests kvsift_guest kvsift_command)
target_compile_options(kvsift_windows_tests PRIVATE -O0)
target_compile_definitions(kvsift_windows_tests PRIVATE KVSIFT_DLL="$<TARGET_FILE:kvsift>"
  KVSIFT_GUEST="$<TARGET_FILE:kvsift_guest>" KVSIFT_COMMAND="$<TARGET_FILE:kvsift_command>")
target_link_libraries(kvsift_windows_tests PRIVATE kvsift_test_support -l:libgomp.dll.a)
gtest_discover_tests(kvsift_windows_tests DISCOVERY_MODE PRE_TEST)
