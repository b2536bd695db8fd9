# The real drivers on mock runtimes, with the emulator's kernels: a backend library for the cases,
# and the probes. They need only the vendors' headers. The target kvsift_mocks is all of them.
find_program(KVSIFT_MOCK_NVCC nvcc PATHS /usr/local/cuda/bin)
file(REAL_PATH "${KVSIFT_MOCK_NVCC}" nvcc)
cmake_path(GET nvcc PARENT_PATH nvcc_folder)
find_path(KVSIFT_MOCK_INCLUDES_cuda cudaTypedefs.h HINTS ${nvcc_folder}/../include)
find_path(KVSIFT_MOCK_INCLUDES_hip hip/hip_runtime_api.h HINTS ENV ROCM_PATH /opt/rocm
          PATH_SUFFIXES include)

add_custom_target(kvsift_mocks)
set(target_folder ${PROJECT_SOURCE_DIR}/lib/gpu/target)
set(layouts mma mfma)
set(vendors cuda hip)
foreach(layout vendor IN ZIP_LISTS layouts vendors)
  if(NOT KVSIFT_MOCK_INCLUDES_${vendor})
    continue()
  endif()
  set(mock kvsift_mock_${vendor})
  set(folder ${PROJECT_BINARY_DIR}/emulator/mock-${vendor})
  add_library(${mock} OBJECT ${target_folder}/driver.cc runtime.cc ${vendor}.cc)
  target_link_libraries(${mock} PUBLIC kvsift_emulator_runtime)
  target_sources(${mock} INTERFACE $<TARGET_OBJECTS:kvsift_emulator_runtime>)
  target_include_directories(${mock} SYSTEM PUBLIC ${KVSIFT_MOCK_INCLUDES_${vendor}})
  target_compile_definitions(${mock} PUBLIC __HIP_PLATFORM_AMD__ KVS_ARCHITECTURES="gfx942"
    KVS_RUNTIME_HEADER="gpu/target/${vendor}/runtime.h")
  target_compile_options(${mock} PUBLIC -O0)

  add_library(${mock}_backend MODULE $<TARGET_OBJECTS:kvsift_emulator_${layout}>)
  target_link_libraries(${mock}_backend PRIVATE ${mock})
  target_link_options(${mock}_backend PRIVATE LINKER:--no-undefined LINKER:-z,nodelete
    LINKER:--version-script=${target_folder}/exports.map)
  set_target_properties(${mock}_backend PROPERTIES OUTPUT_NAME kvsift_${vendor}
    LIBRARY_OUTPUT_DIRECTORY ${folder})

  add_executable(${mock}_probes driver_test.cc $<TARGET_OBJECTS:kvsift_probes_${layout}>)
  target_link_libraries(${mock}_probes PRIVATE ${mock} kvsift_probe_tests)
  set_target_properties(${mock}_probes PROPERTIES OUTPUT_NAME kvsift_probes_${vendor}
    RUNTIME_OUTPUT_DIRECTORY ${folder})
  set_target_properties(${mock} PROPERTIES UNITY_BUILD OFF)
  add_dependencies(kvsift_mocks ${mock}_backend ${mock}_probes)
endforeach()
