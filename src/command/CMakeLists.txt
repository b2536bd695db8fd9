# The command calls the C ABI. Of the internals, it links only the safetensors reader.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(kvsift_command ${sources})
target_link_libraries(kvsift_command PRIVATE kvsift::kvsift kvsift_internals ${CMAKE_DL_LIBS})
target_include_directories(kvsift_command PRIVATE ..)
target_link_options(kvsift_command PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--as-needed>)
# The library does the work, and the JSON header is slow to compile.
target_compile_options(kvsift_command PRIVATE -O1)
set_target_properties(kvsift_command PROPERTIES
  OUTPUT_NAME kvsift RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 DISABLE_PRECOMPILE_HEADERS ON)
