# The GPU kernels, compiled for the host as a backend library of each lane layout. Never installed.
add_library(kvsift_emulator_settings INTERFACE)
target_include_directories(kvsift_emulator_settings INTERFACE
  ${PROJECT_SOURCE_DIR}/lib ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(kvsift_emulator_settings INTERFACE
  -ffp-contract=off -fno-math-errno -fno-strict-aliasing -Wall -Wextra)

file(GLOB runtime_sources CONFIGURE_DEPENDS *.cc)
add_library(kvsift_emulator_runtime OBJECT ${runtime_sources})
target_link_libraries(kvsift_emulator_runtime PUBLIC kvsift_emulator_settings Threads::Threads)
# Shadow stacks and checked jumps do not survive a switch of fibers.
target_compile_options(kvsift_emulator_runtime PRIVATE -O2 -fno-sanitize=undefined
  $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-fcf-protection=none>)
set_target_properties(kvsift_emulator_runtime PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/gpu/*/kernels/*.cc)
set(layouts mma mfma wmma)
set(vendors cuda hip hip)
foreach(layout vendor IN ZIP_LISTS layouts vendors)
  # Linking this makes a target's sources kernels of that layout, and gives it kvs_open_driver.
  set(core kvsift_emulator_core_${layout})
  string(TOUPPER ${layout} upper)
  add_library(${core} OBJECT backend/open_driver.cc)
  target_link_libraries(${core} PUBLIC kvsift_emulator_runtime)
  target_sources(${core} INTERFACE $<TARGET_OBJECTS:kvsift_emulator_runtime>)
  target_compile_definitions(${core} PUBLIC
    KVS_LAYOUT_${upper}=1 KVS_TARGET_HEADER="gpu_emulator/instructions.h")
  # A GPU faults on a misaligned access, so every build checks for one.
  target_compile_options(${core} INTERFACE -O1 -fsanitize=alignment -fno-sanitize-recover=alignment
    -fno-sanitize=null,object-size,pointer-overflow,vptr -fno-sanitize-address-use-after-scope)

  set(target kvsift_emulator_${layout})
  if(NOT layout STREQUAL mma)
    list(FILTER kernel_sources EXCLUDE REGEX "/hopper[^/]*$")
  endif()
  add_library(${target} MODULE ${kernel_sources})
  target_link_libraries(${target} PRIVATE ${core})
  target_compile_options(${target} PRIVATE -fno-exceptions)
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  # One file at a time, since kernels take far longer to compile than their headers.
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF OUTPUT_NAME kvsift_${vendor}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator/${layout})
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <bit> <cmath> <cstdint> <cstring> <limits> <span> <utility>)
  if(CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES DISABLE_PRECOMPILE_HEADERS OFF)
  endif()
endforeach()

add_subdirectory(rules)
