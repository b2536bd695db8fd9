# With libFuzzer these search for faults. Without it they replay the committed corpus, as tests.
option(KVSIFT_LIBFUZZER "Link the fuzz targets with libFuzzer, which needs clang" OFF)

function(kvsift_add_fuzzer name)
  set(target kvsift_${name}_fuzzer)
  add_executable(${target} ${ARGN})
  target_include_directories(${target} PRIVATE ..)
  target_link_libraries(${target} PRIVATE kvsift::kvsift)
  if(KVSIFT_LIBFUZZER)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(${target} PRIVATE replay.cc)
    target_compile_options(${target} PRIVATE -O0)
    add_test(NAME Fuzz.${name} COMMAND ${target} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  endif()
endfunction()

kvsift_add_fuzzer(file file_fuzzer.cc)
target_link_libraries(kvsift_file_fuzzer PRIVATE kvsift_internals)

file(GLOB argument_sources CONFIGURE_DEPENDS arguments/*.cc)
kvsift_add_fuzzer(arguments ${argument_sources})
target_include_directories(kvsift_arguments_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/lib)
