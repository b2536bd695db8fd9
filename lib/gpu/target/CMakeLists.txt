# libkvsift_cuda.so and libkvsift_hip.so: the kernels, and a Driver. The target kvsift_gpu is both.
include(toolkits.cmake)

# Gives a target of this directory the vendor's Driver, and the kernels in SOURCES.
function(kvsift_compile_kernels target vendor)
  cmake_parse_arguments(given "" "" "SOURCES;FLAGS" ${ARGN})
  get_target_property(compiler kvsift_${vendor}_driver KVSIFT_COMPILER)
  get_target_property(all_targets kvsift_${vendor}_driver KVSIFT_TARGETS)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target})
  file(MAKE_DIRECTORY ${folder})

  # Hopper's own instructions assemble for nothing else.
  set(hopper_sources ${given_SOURCES})
  set(hopper_targets ${all_targets})
  list(FILTER hopper_sources INCLUDE REGEX "/hopper[^/]*$")
  list(FILTER hopper_targets INCLUDE REGEX "code=sm_90a$")
  set(all_sources ${given_SOURCES})
  list(FILTER all_sources EXCLUDE REGEX "/hopper[^/]*$")

  foreach(group all hopper)
    set(sources ${${group}_sources})
    if(NOT sources OR NOT ${group}_targets)
      continue()
    endif()
    if(KVSIFT_FEW_KERNELS)  # Reading the headers again for each source would take most of the time.
      list(TRANSFORM sources REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE lines)
      list(JOIN lines "" lines)
      set(sources ${folder}/${group}.cc)
      file(CONFIGURE OUTPUT ${sources} CONTENT "${lines}")
    endif()
    foreach(source IN LISTS sources)
      cmake_path(GET source STEM name)
      set(object ${folder}/${name}.o)
      add_custom_command(OUTPUT ${object} BYPRODUCTS ${folder}/${name}.report
        COMMAND sh ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/compile.sh ${folder}/${name}.report
                ${compiler} ${given_FLAGS} ${${group}_targets}
                -MD -MF ${object}.d -c ${source} -o ${object}
        DEPENDS ${source} DEPFILE ${object}.d VERBATIM
        COMMENT "Compiling ${name} for ${vendor}")
      target_sources(${target} PRIVATE ${object})
    endforeach()
  endforeach()
  target_link_libraries(${target} PRIVATE kvsift_${vendor}_driver)
endfunction()

function(kvsift_add_backend vendor)
  set(driver kvsift_${vendor}_driver)
  list(JOIN ${vendor}_architectures " " architectures)
  set(flags "-DKVS_TARGET_HEADER=\"gpu/target/${vendor}/instructions.h\"")
  set(which "")
  if(KVSIFT_FEW_KERNELS)
    list(APPEND flags -DKVS_FEW_KERNELS)
    set(which ", a few kernels of each family")
  endif()
  message(STATUS "kvsift: libkvsift_${vendor}.so: ${${vendor}_description}, "
                 "for ${architectures}${which}")

  add_library(${driver} OBJECT driver.cc)
  target_include_directories(${driver} PUBLIC ${PROJECT_SOURCE_DIR}/lib)
  target_include_directories(${driver} SYSTEM PRIVATE ${${vendor}_includes})
  target_compile_definitions(${driver} PRIVATE ${${vendor}_definitions}
    KVS_RUNTIME_HEADER="gpu/target/${vendor}/runtime.h" KVS_ARCHITECTURES="${architectures}")
  target_compile_options(${driver} PRIVATE -Wall -Wextra)
  target_link_libraries(${driver} PUBLIC ${${vendor}_libraries})
  set_target_properties(${driver} PROPERTIES UNITY_BUILD OFF
    KVSIFT_COMPILER "${${vendor}_compiler};${flags}" KVSIFT_TARGETS "${${vendor}_targets}")

  add_library(kvsift_${vendor} MODULE)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/gpu/*/kernels/*.cc)
  kvsift_compile_kernels(kvsift_${vendor} ${vendor} SOURCES ${sources})
  target_link_options(kvsift_${vendor} PRIVATE LINKER:--no-undefined LINKER:-z,nodelete
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(kvsift_${vendor} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    INSTALL_RPATH_USE_LINK_PATH ON LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  add_dependencies(kvsift_gpu kvsift_${vendor})
endfunction()

find_package(Threads REQUIRED)
add_custom_target(kvsift_gpu)
string(TOLOWER "${KVSIFT_GPU}" wanted)
string(REGEX MATCHALL "[^ ,;]+" wanted "${wanted}")
if(wanted STREQUAL "none" OR NOT wanted)
  return()
elseif(NOT wanted MATCHES "^(auto|cuda|hip|cuda;hip|hip;cuda)$")
  message(FATAL_ERROR "KVSIFT_GPU is '${KVSIFT_GPU}', not auto, none, cuda, hip or cuda,hip.")
endif()
foreach(list KVSIFT_CUDA_ARCHITECTURES KVSIFT_HIP_ARCHITECTURES)
  string(REGEX MATCHALL "[^ ,;]+" ${list} "${${list}}")
  if(NOT ${list})
    set(${list} native)
  endif()
endforeach()

foreach(vendor cuda hip)
  if(NOT vendor IN_LIST wanted AND NOT wanted STREQUAL "auto")
    continue()
  endif()
  cmake_language(CALL kvsift_find_${vendor})
  if(NOT ${vendor}_missing)
    kvsift_add_backend(${vendor})
  elseif(wanted STREQUAL "auto")
    message(STATUS "kvsift: libkvsift_${vendor}.so is not built: ${${vendor}_missing}")
  else()
    message(FATAL_ERROR "libkvsift_${vendor}.so cannot be built: ${${vendor}_missing}")
  endif()
endforeach()
