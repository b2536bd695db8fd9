# Tests of what the C ABI cannot reach.
add_executable(kvsift_internal_tests fenced_backend.cc device_memory_test.cc
  even_work_test.cc shared_block_test.cc specialised_kernel_test.cc step_upload_test.cc)
target_link_libraries(kvsift_internal_tests PRIVATE kvsift_internals kvsift_test_system GTest::gtest_main)
gtest_discover_tests(kvsift_internal_tests DISCOVERY_MODE PRE_TEST)
