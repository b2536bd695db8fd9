# A program of its own, because it replaces operator new and some of the C library's calls.
add_executable(kvsift_fault_tests injection.cc faults_test.cc plans_test.cc shift_test.cc)
target_compile_options(kvsift_fault_tests PRIVATE -O0)
target_link_libraries(kvsift_fault_tests PRIVATE kvsift_test_support ${CMAKE_DL_LIBS})
gtest_discover_tests(kvsift_fault_tests DISCOVERY_MODE PRE_TEST)
