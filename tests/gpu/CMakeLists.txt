add_executable(kvsift_gpu_bench
  bench/main.cc bench/device.cc bench/workloads.cc bench/attention.cc bench/entries.cc)
target_include_directories(kvsift_gpu_bench PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(kvsift_gpu_bench PRIVATE -O1 -Wall -Wextra)
target_link_libraries(kvsift_gpu_bench PRIVATE kvsift::kvsift)

# The probes are one program for each backend. Each lies beside that backend's library.
file(GLOB probe_tests CONFIGURE_DEPENDS probes/*_test.cc)
file(GLOB probe_kernels CONFIGURE_DEPENDS probes/*kernels.cc)
add_library(kvsift_probe_tests OBJECT probes/fixture.cc ${probe_tests})
target_include_directories(kvsift_probe_tests PUBLIC
  ${PROJECT_SOURCE_DIR}/lib ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(kvsift_probe_tests PRIVATE -O0 -ffp-contract=off -fno-sanitize=undefined)
target_link_libraries(kvsift_probe_tests PUBLIC GTest::gtest_main)

set(layouts mma mfma wmma)
set(vendors cuda hip hip)
foreach(layout vendor IN ZIP_LISTS layouts vendors)
  set(target kvsift_probes_${layout})
  set(sources ${probe_kernels})
  if(NOT layout STREQUAL mma)
    list(FILTER sources EXCLUDE REGEX "/hopper[^/]*$")
  endif()
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE kvsift_probe_tests kvsift_emulator_core_${layout})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME kvsift_probes_${vendor}
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator/${layout})
  add_test(NAME Probes.${layout} COMMAND ${target})
endforeach()
add_test(NAME Probes.gfx90a COMMAND kvsift_probes_mfma --gtest_filter=Layouts.*)
set_tests_properties(Probes.gfx90a PROPERTIES ENVIRONMENT KVSIFT_EMULATOR_ARCHITECTURE=gfx90a)

add_custom_target(kvsift_probes)
foreach(vendor cuda hip)
  if(TARGET kvsift_${vendor})
    set(target kvsift_probes_${vendor})
    add_executable(${target})
    kvsift_compile_kernels(${target} ${vendor} FLAGS -I${PROJECT_SOURCE_DIR}/tests
                           SOURCES ${probe_kernels})
    target_link_libraries(${target} PRIVATE kvsift_probe_tests)
    set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    add_dependencies(kvsift_probes ${target})
  endif()
endforeach()

add_subdirectory(mocks EXCLUDE_FROM_ALL)
