include(dependencies.cmake)

add_library(kvsift_settings INTERFACE)
target_include_directories(kvsift_settings INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
# Encoding gives the same bytes everywhere only if the compiler fuses no multiply with an add.
target_compile_options(kvsift_settings INTERFACE -ffp-contract=off -fno-math-errno -Wall -Wextra)
target_link_libraries(kvsift_settings INTERFACE
  absl::function_ref absl::inlined_vector absl::status absl::statusor absl::str_format absl::strings
  hwy::hwy Threads::Threads)

add_library(kvsift_internals STATIC
  core/os.cc core/tensor.cc
  codec/codec.cc codec/distributions.cc codec/fibquant_lloyd.cc codec/fibquant_start.cc
  codec/format.cc codec/named_codebooks.cc codec/page_layout.cc codec/rotation.cc
  cpu/attention.cc cpu/cache_tiles.cc cpu/checks.cc cpu/cpu_backend.cc cpu/cpu_codec.cc cpu/draw.cc
  cpu/executor.cc cpu/instruction_sets.cc cpu/listed_tiles.cc cpu/pages.cc cpu/query_rows.cc
  cpu/sampled_head.cc cpu/scan.cc cpu/scan_queries.cc cpu/schedule.cc cpu/scratch.cc cpu/sparse.cc
  cpu/thread_pool.cc cpu/top_k.cc cpu/vectors.cc
  cache/append.cc cache/cache.cc cache/layer.cc cache/page_chain.cc cache/page_pool.cc
  cache/page_table.cc cache/reservation.cc cache/sequence.cc
  index/index.cc index/key_set.cc
  ops/attend.cc ops/batch.cc ops/budget.cc ops/cache_ops.cc ops/codec_ops.cc ops/index_ops.cc)
target_link_libraries(kvsift_internals PUBLIC kvsift_settings)

# Parsing these would take most of the build's time.
set(KVSIFT_COMMON_HEADERS
  <algorithm> <cmath> <memory> <mutex> <span> <vector>
  <absl/container/inlined_vector.h> <absl/status/statusor.h> <absl/strings/str_format.h>)
target_precompile_headers(kvsift_settings INTERFACE ${KVSIFT_COMMON_HEADERS})

# Compiles cpu/simd for one Highway target. Highway turns the instructions on function by function,
# so no -m flag can leak them into shared inline code.
function(kvsift_add_kernels name highway_target)
  add_library(kvsift_${name} OBJECT
    cpu/simd/attend.cc cpu/simd/columns.cc cpu/simd/convert.cc cpu/simd/encode.cc
    cpu/simd/products.cc cpu/simd/quantise.cc cpu/simd/sampling.cc cpu/simd/scorer.cc
    cpu/simd/select.cc cpu/simd/staging.cc cpu/simd/table.cc cpu/simd/table_scan.cc)
  target_link_libraries(kvsift_${name} PRIVATE kvsift_settings)
  target_precompile_headers(kvsift_${name} PRIVATE <hwy/highway.h>)
  target_compile_definitions(kvsift_${name} PRIVATE KVS_ISA=${name} HWY_COMPILE_ONLY_STATIC)
  # GCC 12 takes its own AVX-512 intrinsics for reads of uninitialised values.
  target_compile_options(kvsift_${name} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
  if(highway_target)
    target_compile_definitions(kvsift_${name} PRIVATE HWY_BASELINE_TARGETS=${highway_target})
  endif()
  target_sources(kvsift_internals PRIVATE $<TARGET_OBJECTS:kvsift_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  kvsift_add_kernels(avx512vnni HWY_AVX3_DL)
  kvsift_add_kernels(avx512 HWY_AVX3)
  kvsift_add_kernels(avx2 HWY_AVX2)
  kvsift_add_kernels(ssse3 HWY_SSSE3)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  kvsift_add_kernels(neon "")
  # The kernels need vectors of a fixed size, and no cryptography, which some boards lack.
  target_compile_options(kvsift_neon PRIVATE -march=armv8-a)
else()
  message(FATAL_ERROR "kvsift has kernels for x86-64 and 64-bit Arm, not ${CMAKE_SYSTEM_PROCESSOR}")
endif()
