add_subdirectory(dependencies)

add_library(kvsift_settings INTERFACE)
target_include_directories(kvsift_settings INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
# Encoding gives the same bytes everywhere only if the compiler fuses no multiply with an add.
target_compile_options(kvsift_settings INTERFACE -ffp-contract=off -fno-math-errno -Wall -Wextra)
# Without it, Apple's math.h leaves out lgamma_r.
target_compile_definitions(kvsift_settings INTERFACE $<$<PLATFORM_ID:Darwin>:_REENTRANT>)
target_link_libraries(kvsift_settings INTERFACE kvsift_dependencies)
if(WIN32)
  target_compile_definitions(kvsift_settings INTERFACE NOMINMAX WIN32_LEAN_AND_MEAN)
endif()
# Compiled apart, so that only the command links what they need.
set_source_files_properties(core/os/windows/console.cc core/os/windows/process.cc
                            core/os/posix/process.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(MINGW)  # Its C++ runtime is no part of Windows.
  target_link_options(kvsift_settings INTERFACE -static -pthread)
endif()

# A feature's kernels/ folder is compiled apart: for each instruction set, or for each GPU target.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(FILTER sources EXCLUDE REGEX "/(kernels|simd|target)/")
# core/os has a folder for each system, and posix/ for what Linux and macOS share.
set(other_systems_Linux "macos|windows")
set(other_systems_Darwin "linux|windows")
set(other_systems_Windows "linux|macos|posix")
if(NOT DEFINED other_systems_${CMAKE_SYSTEM_NAME})
  message(FATAL_ERROR "kvsift runs on Linux, macOS and Windows, not ${CMAKE_SYSTEM_NAME}")
endif()
list(FILTER sources EXCLUDE REGEX "^core/os/(${other_systems_${CMAKE_SYSTEM_NAME}})/")
file(GLOB kernel_sources CONFIGURE_DEPENDS cpu/simd/*.cc cpu/*/kernels/*.cc)

add_library(kvsift_internals STATIC ${sources})
target_link_libraries(kvsift_internals PUBLIC kvsift_settings)
if(TARGET kvsift_bundled)
  target_sources(kvsift_internals PRIVATE $<TARGET_OBJECTS:kvsift_bundled>)
endif()

# Parsing these would take most of the build's time.
set(KVSIFT_COMMON_HEADERS
  <algorithm> <cmath> <memory> <mutex> <span> <vector>
  <absl/container/inlined_vector.h> <absl/status/statusor.h> <absl/strings/str_format.h>)
target_precompile_headers(kvsift_settings INTERFACE ${KVSIFT_COMMON_HEADERS})

set(machine ${CMAKE_SYSTEM_PROCESSOR})
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(machine ${CMAKE_OSX_ARCHITECTURES})
endif()
if(machine MATCHES "^(x86_64|AMD64|amd64)$")
  set(processor x86)
elseif(machine MATCHES "^(aarch64|arm64)$")
  set(processor arm)
else()
  message(FATAL_ERROR "kvsift builds for x86-64 or for 64-bit Arm, not ${machine}")
endif()

# Compiles the CPU's kernels for one set. On x86 it needs a Highway target, whose instructions are
# turned on function by function, so that no -m flag can leak them into shared inline code. On Arm
# it needs what cpu/runtime/instruction_sets.cc detects.
# Further arguments are features, which cpu/simd/simd.h describes.
function(kvsift_add_instruction_set name architecture needs)
  set(known_sets "${known_sets}\"${name}\"," PARENT_SCOPE)
  if(NOT architecture STREQUAL processor OR
     (KVSIFT_INSTRUCTION_SETS AND NOT name IN_LIST KVSIFT_INSTRUCTION_SETS))
    return()
  endif()
  set(built_sets "${built_sets}KVS_SET(${name},${needs})" PARENT_SCOPE)
  add_library(kvsift_${name} OBJECT ${kernel_sources})
  target_link_libraries(kvsift_${name} PRIVATE kvsift_settings)
  target_precompile_headers(kvsift_${name} PRIVATE <hwy/highway.h>)
  # Otherwise an unrelated edit moves the hot loops, and decode by 1% or more.
  target_compile_options(kvsift_${name} PRIVATE -falign-functions=64 -falign-loops=32)
  target_compile_definitions(kvsift_${name} PRIVATE KVS_ISA=${name} HWY_COMPILE_ONLY_STATIC)
  foreach(feature BYTE_DOT SIGNED_DOT BYTE_PERMUTE BF16_DOT)
    target_compile_definitions(kvsift_${name} PRIVATE "KVS_HAS_${feature}=$<IN_LIST:${feature},${ARGN}>")
  endforeach()
  # GCC 12 takes its own AVX-512 intrinsics for reads of uninitialised values.
  target_compile_options(kvsift_${name} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
  # In unrolled code these checks take minutes to compile, and AddressSanitizer covers most of them.
  if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
    target_compile_options(kvsift_${name} PRIVATE -fno-sanitize-address-use-after-scope
      -fno-sanitize=null,alignment,object-size,pointer-overflow,vptr)
    # This build then also tests bf16 prefill, whose one instruction few processors have.
    target_compile_definitions(kvsift_${name} PRIVATE KVS_BF16_STAND_IN)
  endif()
  if(architecture STREQUAL "x86")
    target_compile_definitions(kvsift_${name} PRIVATE HWY_BASELINE_TARGETS=${needs})
  else()
    # The kernels need vectors of a fixed size, and no cryptography, which some boards lack.
    # Apple's default, the M1, suits them.
    target_compile_options(kvsift_${name} PRIVATE $<$<NOT:$<PLATFORM_ID:Darwin>>:-march=armv8-a>)
    # Before it allots registers, GCC would hoist a register tile's loads until its sums spill.
    target_compile_options(kvsift_${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  endif()
  target_sources(kvsift_internals PRIVATE $<TARGET_OBJECTS:kvsift_${name}>)
endfunction()

# The one list of instruction sets, fastest first.
kvsift_add_instruction_set(avx512vnni x86 HWY_AVX3_DL BYTE_DOT BYTE_PERMUTE BF16_DOT)
kvsift_add_instruction_set(avx512 x86 HWY_AVX3)
kvsift_add_instruction_set(avx2 x86 HWY_AVX2)
kvsift_add_instruction_set(ssse3 x86 HWY_SSSE3)
kvsift_add_instruction_set(neon_i8mm arm kArmI8mmAndBf16 BYTE_DOT BYTE_PERMUTE BF16_DOT)
kvsift_add_instruction_set(neon_dot arm kArmDot BYTE_DOT SIGNED_DOT BYTE_PERMUTE)
kvsift_add_instruction_set(neon arm kArmBaseline BYTE_PERMUTE)
set_property(SOURCE cpu/runtime/instruction_sets.cc PROPERTY COMPILE_DEFINITIONS
  "KVS_KNOWN_SETS=${known_sets}" "KVS_BUILT_SETS=${built_sets}")
