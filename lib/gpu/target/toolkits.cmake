# Finds the vendors' compilers. CMake's own CUDA and HIP languages are not used: in 3.25 they know
# neither sm_90a nor a clang that comes without ROCm.
#
# For each VENDOR that is found, this sets
#   VENDOR_compiler       the command and flags that compile a kernel source
#   VENDOR_targets        its flags for the chosen architectures
#   VENDOR_architectures  their names
#   VENDOR_description, VENDOR_includes, VENDOR_definitions, VENDOR_libraries
# and otherwise VENDOR_missing, the reason.

# The kernels write their own fused multiply-adds, so that every device encodes the same bytes.
set(common_flags -std=c++20 -O3 -DNDEBUG -I${PROJECT_SOURCE_DIR}/lib)
set(host_flags -fPIC -fvisibility=hidden -fno-strict-aliasing -ffp-contract=off)

# The oldest PTX runs on every card that has no code of its own.
function(kvsift_nvidia_cards result known)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE cards ERROR_QUIET TIMEOUT 20)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" cards "${cards}")
  set(names)
  foreach(card IN LISTS cards)
    string(REPLACE . "" card ${card})
    if(card GREATER_EQUAL 80 AND card IN_LIST known)
      list(APPEND names sm_${card})
    elseif(card GREATER_EQUAL 80)
      list(APPEND names compute_80)
    endif()
  endforeach()
  if(NOT names)
    set(names sm_90a compute_80)
  endif()
  set(${result} ${names} PARENT_SCOPE)
endfunction()

function(kvsift_amd_cards result)
  set(name_90010 gfx90a)
  set(name_90402 gfx942)
  set(name_110000 gfx1100)
  set(names)
  file(GLOB nodes /sys/class/kfd/kfd/topology/nodes/*/properties)
  foreach(node IN LISTS nodes)
    # In a container, the nodes of cards that it was not given cannot be read.
    execute_process(COMMAND cat ${node} OUTPUT_VARIABLE properties ERROR_QUIET)
    string(REGEX MATCH "gfx_target_version ([0-9]+)" matched "${properties}")
    list(APPEND names ${name_${CMAKE_MATCH_1}})
  endforeach()
  if(NOT names)
    set(names gfx942)
  endif()
  list(REMOVE_DUPLICATES names)
  set(${result} ${names} PARENT_SCOPE)
endfunction()

function(kvsift_find_cuda)
  find_program(KVSIFT_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME
               ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin DOC "NVIDIA's compiler")
  if(NOT KVSIFT_NVCC)
    set(cuda_missing "no nvcc on PATH, in CUDA_HOME or in /usr/local/cuda")
    return(PROPAGATE cuda_missing)
  endif()
  execute_process(COMMAND ${KVSIFT_NVCC} --version OUTPUT_VARIABLE about)
  string(REGEX MATCH "release ([0-9.]+)" about "${about}")
  set(version "${CMAKE_MATCH_1}")
  if(version VERSION_LESS 12.5)
    set(cuda_missing "${KVSIFT_NVCC} is release ${version}, and 12.5 is the least")
    return(PROPAGATE cuda_missing)
  endif()

  # nvcc may be a link or a script, so it is asked where it lives.
  execute_process(COMMAND ${KVSIFT_NVCC} --dryrun -E -x cu /dev/null ERROR_VARIABLE steps)
  string(REGEX MATCH "#\\$ TOP=([^\n]*)" steps "${steps}")
  set(top ${CMAKE_MATCH_1} ${CMAKE_MATCH_1}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
  find_path(cuda_includes cudaTypedefs.h HINTS ${top} PATH_SUFFIXES include NO_CACHE)
  find_library(cudart libcudart_static.a HINTS ${top} PATH_SUFFIXES lib64 lib NO_CACHE)
  if(NOT cuda_includes OR NOT cudart)
    set(cuda_missing "${KVSIFT_NVCC} comes without cudaTypedefs.h or libcudart_static.a")
    return(PROPAGATE cuda_missing)
  endif()

  execute_process(COMMAND ${KVSIFT_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  set(cuda_architectures ${KVSIFT_CUDA_ARCHITECTURES})
  if(cuda_architectures STREQUAL "native")
    kvsift_nvidia_cards(cuda_architectures "${known}")
  elseif(cuda_architectures STREQUAL "all")
    set(cuda_architectures sm_80 sm_89 sm_90a sm_100 sm_120 compute_80)
    if(NOT 120 IN_LIST known)
      list(REMOVE_ITEM cuda_architectures sm_100 sm_120)
    endif()
  endif()
  list(TRANSFORM cuda_architectures REPLACE "^sm_90$" sm_90a)
  list(REMOVE_DUPLICATES cuda_architectures)
  set(cuda_targets)
  foreach(name IN LISTS cuda_architectures)
    string(REGEX MATCH "^(sm|compute)_([0-9]+)([af]?)$" matched ${name})
    if(NOT matched OR CMAKE_MATCH_2 LESS 80 OR NOT CMAKE_MATCH_2 IN_LIST known)
      message(FATAL_ERROR "KVSIFT_CUDA_ARCHITECTURES has '${name}'. It takes native, all, or "
        "names from 80 up that nvcc ${version} knows, such as sm_89, or compute_80 for PTX.")
    endif()
    list(APPEND cuda_targets -gencode=arch=compute_${CMAKE_MATCH_2}${CMAKE_MATCH_3},code=${name})
  endforeach()

  list(TRANSFORM host_flags PREPEND -Xcompiler=)
  set(cuda_compiler ${KVSIFT_NVCC} -x cu ${common_flags} ${host_flags} --expt-relaxed-constexpr
      -fmad=false -Xfatbin=-compress-all -Xptxas=-v)
  set(cuda_description "nvcc ${version}")
  set(cuda_libraries ${cudart} Threads::Threads ${CMAKE_DL_LIBS} rt)
  return(PROPAGATE cuda_compiler cuda_targets cuda_architectures cuda_description cuda_includes
         cuda_libraries)
endfunction()

function(kvsift_find_hip)
  set(roots ${ROCM_PATH} $ENV{ROCM_PATH} $ENV{HIP_PATH} /opt/rocm)
  find_program(KVSIFT_HIP_COMPILER NAMES amdclang++ clang++ PATHS ${roots}
               PATH_SUFFIXES llvm/bin bin NO_DEFAULT_PATH)
  find_program(KVSIFT_HIP_COMPILER NAMES clang++-21 clang++-20 clang++-19 clang++-18 clang++
               DOC "ROCm's clang, or any from release 18")
  find_path(KVSIFT_HIP_INCLUDE_DIR hip/hip_runtime_api.h HINTS ${roots} PATH_SUFFIXES include)
  find_library(KVSIFT_HIP_RUNTIME amdhip64 HINTS ${roots} PATH_SUFFIXES lib lib64)
  find_path(KVSIFT_HIP_DEVICE_LIBS oclc_isa_version_942.bc HINTS ENV HIP_DEVICE_LIB_PATH ${roots}
            PATH_SUFFIXES amdgcn/bitcode lib/amdgcn/bitcode)
  set(version 0)
  if(KVSIFT_HIP_COMPILER)
    execute_process(COMMAND ${KVSIFT_HIP_COMPILER} -dumpversion OUTPUT_VARIABLE version
                    OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
  if(NOT KVSIFT_HIP_INCLUDE_DIR OR NOT KVSIFT_HIP_RUNTIME)
    set(hip_missing "no HIP headers and runtime in ROCM_PATH, /opt/rocm or the system's folders")
  elseif(version VERSION_LESS 18)
    set(hip_missing "no clang of release 18 or later; set KVSIFT_HIP_COMPILER")
  elseif(NOT KVSIFT_HIP_DEVICE_LIBS)
    set(hip_missing "no device libraries of ROCm 6 or later; set HIP_DEVICE_LIB_PATH")
  endif()
  if(hip_missing)
    return(PROPAGATE hip_missing)
  endif()

  set(hip_architectures ${KVSIFT_HIP_ARCHITECTURES})
  if(hip_architectures STREQUAL "native")
    kvsift_amd_cards(hip_architectures)
  elseif(hip_architectures STREQUAL "all")
    set(hip_architectures gfx90a gfx942 gfx1100)
  endif()
  foreach(name IN LISTS hip_architectures)
    if(NOT name MATCHES "^gfx(90a|942|1100)$")
      message(FATAL_ERROR "KVSIFT_HIP_ARCHITECTURES has '${name}'. It takes native, all, or some "
        "of gfx90a, gfx942 and gfx1100.")
    endif()
  endforeach()
  list(TRANSFORM hip_architectures PREPEND --offload-arch= OUTPUT_VARIABLE hip_targets)

  cmake_path(GET KVSIFT_HIP_INCLUDE_DIR PARENT_PATH root)
  set(hip_compiler ${KVSIFT_HIP_COMPILER} -x hip ${common_flags} ${host_flags} --rocm-path=${root}
      --rocm-device-lib-path=${KVSIFT_HIP_DEVICE_LIBS})
  set(hip_description "clang ${version}")
  set(hip_includes ${KVSIFT_HIP_INCLUDE_DIR})
  set(hip_definitions __HIP_PLATFORM_AMD__)
  set(hip_libraries ${KVSIFT_HIP_RUNTIME} Threads::Threads)
  return(PROPAGATE hip_compiler hip_targets hip_architectures hip_description hip_includes
         hip_definitions hip_libraries)
endfunction()
