find_package(GTest QUIET)
if(NOT TARGET GTest::gtest_main)
  kvsift_get_sources(googletest)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  add_subdirectory(${googletest_sources} googletest EXCLUDE_FROM_ALL SYSTEM)
  target_compile_options(gtest PRIVATE -O0)
endif()
find_package(Threads REQUIRED)
include(GoogleTest)

# These sources use only the C ABI, GoogleTest and the C and C++ libraries, so that they can be
# cross-compiled and run in an emulator. --gtest_filter=-*Heavy* leaves out the slow tests.
set(KVSIFT_SUITES "*" CACHE STRING "Patterns of the suites in api/ to build, such as index;top_k")
list(TRANSFORM KVSIFT_SUITES REPLACE ".+" "api/\\0_test.cc" OUTPUT_VARIABLE suite_patterns)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(kvsift_test_support STATIC ${support_sources})
# Checking the tests' own arithmetic would only slow the sanitized run.
target_compile_options(kvsift_test_support PRIVATE -O1 PUBLIC -fno-sanitize=undefined)
target_compile_features(kvsift_test_support PUBLIC cxx_std_20)
target_include_directories(kvsift_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(kvsift_test_support
  INTERFACE KVSIFT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(kvsift_test_support PUBLIC kvsift::kvsift GTest::gtest_main Threads::Threads)

file(GLOB_RECURSE api_test_sources CONFIGURE_DEPENDS ${suite_patterns})
add_executable(kvsift_api_tests ${api_test_sources})
target_link_libraries(kvsift_api_tests PRIVATE kvsift_test_support ${CMAKE_DL_LIBS})
# A copy, so that a cross build sees no other header of the machine that builds it.
find_file(KVSIFT_DLPACK_HEADER dlpack/dlpack.h PATHS /usr/include NO_CMAKE_FIND_ROOT_PATH)
if(KVSIFT_DLPACK_HEADER)
  configure_file(${KVSIFT_DLPACK_HEADER} include/dlpack/dlpack.h COPYONLY)
  target_include_directories(kvsift_api_tests SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
endif()
# For gpu/runtime/driver.h, through which a test plays an application that calls a GPU's runtime.
target_include_directories(kvsift_api_tests PRIVATE ${PROJECT_SOURCE_DIR}/lib)

# The loops that matter are in support/. Optimising the suites would only slow the build.
target_compile_options(kvsift_api_tests PRIVATE -O0)
set_target_properties(kvsift_api_tests kvsift_test_support PROPERTIES UNITY_BUILD_BATCH_SIZE 16)

# The instruction sets are those of the machine that runs the tests, so list them there.
gtest_discover_tests(kvsift_api_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                     PROPERTIES TIMEOUT 300)

set(header_dir ${PROJECT_SOURCE_DIR}/include/kvsift)
add_test(NAME Abi.HeadersCompileAlone
         COMMAND ${CMAKE_COMMAND} -DHEADER_DIR=${header_dir} -DC_COMPILER=${CMAKE_C_COMPILER}
                 -DCXX_COMPILER=${CMAKE_CXX_COMPILER}
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/api/check_headers.cmake)

get_target_property(library_type kvsift TYPE)
if(library_type STREQUAL "SHARED_LIBRARY")
  add_test(NAME Abi.ExportsMatchTheHeaders
           COMMAND ${CMAKE_COMMAND} -DHEADER_DIR=${header_dir} -DLIBRARY=$<TARGET_FILE:kvsift>
                   -DNM=${CMAKE_NM} -DREADELF=${CMAKE_READELF}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/api/check_exports.cmake)
endif()

add_subdirectory(gpu_emulator)
add_subdirectory(faults)
add_subdirectory(fuzz)
add_subdirectory(gpu)
add_subdirectory(internal)
