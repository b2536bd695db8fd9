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
if(WIN32)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN)
  add_library(kvsift_test_system STATIC support/system/windows.cc)
elseif(APPLE)
  add_library(kvsift_test_system STATIC support/system/posix.cc support/system/macos.cc)
else()
  add_library(kvsift_test_system STATIC support/system/posix.cc support/system/proc.cc)
endif()
# Of lib/, the tests take only declarations: UTF-8 paths, and the interface of a GPU's driver.
target_include_directories(kvsift_test_system PUBLIC . ${PROJECT_SOURCE_DIR}/lib)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(kvsift_test_support STATIC ${support_sources})
# Checking the tests' own arithmetic would only slow the sanitized run.
target_compile_options(kvsift_test_support PRIVATE -O1 PUBLIC -fno-sanitize=undefined)
target_compile_features(kvsift_test_support PUBLIC cxx_std_20)
target_compile_definitions(kvsift_test_support
  INTERFACE KVSIFT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(kvsift_test_support
  PUBLIC kvsift::kvsift kvsift_test_system GTest::gtest_main Threads::Threads)

file(GLOB_RECURSE api_test_sources CONFIGURE_DEPENDS ${suite_patterns})
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(STATUS "kvsift: leaving out tests/api/*/gpu_*, since only Linux has GPU backends")
  list(FILTER api_test_sources EXCLUDE REGEX "/gpu_[^/]*$")
endif()
add_executable(kvsift_api_tests ${api_test_sources})
target_link_libraries(kvsift_api_tests PRIVATE kvsift_test_support ${CMAKE_DL_LIBS})
target_include_directories(kvsift_api_tests SYSTEM PRIVATE  # For xxhash.h
  $<TARGET_PROPERTY:kvsift_dependencies,INTERFACE_INCLUDE_DIRECTORIES>)
# A copy, so that a cross build sees no other header of the machine that builds it.
find_file(KVSIFT_DLPACK_HEADER dlpack/dlpack.h PATHS /usr/include NO_CMAKE_FIND_ROOT_PATH)
if(KVSIFT_DLPACK_HEADER)
  configure_file(${KVSIFT_DLPACK_HEADER} include/dlpack/dlpack.h COPYONLY)
  target_include_directories(kvsift_api_tests SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
endif()
target_compile_definitions(kvsift_api_tests PRIVATE KVSIFT_LIBRARY_SUFFIX="${CMAKE_SHARED_LIBRARY_SUFFIX}")
if(MINGW)  # std::async shares variables with GCC's library, which keeps them in this way.
  target_compile_options(kvsift_api_tests PRIVATE -femulated-tls)
endif()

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

add_test(NAME Portability.ExtensionsAndSystemHeadersStayAtHome
         COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/api/check_portability.cmake)

get_target_property(library_type kvsift TYPE)
if(library_type STREQUAL "SHARED_LIBRARY" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_test(NAME Abi.ExportsMatchTheHeaders
           COMMAND ${CMAKE_COMMAND} -DHEADER_DIR=${header_dir} -DLIBRARY=$<TARGET_FILE:kvsift>
                   -DNM=${CMAKE_NM} -DREADELF=${CMAKE_READELF}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/api/check_exports.cmake)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_subdirectory(gpu_emulator)
  add_subdirectory(faults)
  add_subdirectory(fuzz)
  add_subdirectory(gpu)
  add_subdirectory(large_pages)
  add_subdirectory(macos)
elseif(MINGW)
  add_subdirectory(faults)
  add_subdirectory(windows)
endif()
add_subdirectory(internal)
