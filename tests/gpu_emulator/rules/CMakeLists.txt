# Tests of the emulator's own rules, on small kernels that keep or break them.
file(GLOB rule_sources CONFIGURE_DEPENDS *.cc)
add_executable(kvsift_emulator_tests ${rule_sources})
target_link_libraries(kvsift_emulator_tests PRIVATE kvsift_emulator_core_mma GTest::gtest_main)
gtest_discover_tests(kvsift_emulator_tests DISCOVERY_MODE PRE_TEST)
