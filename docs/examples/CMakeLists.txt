add_executable(kvsift_quickstart quickstart.c)
add_executable(kvsift_demo demo.c)
add_executable(kvsift_serve serve.c)
foreach(example kvsift_quickstart kvsift_demo kvsift_serve)
  target_link_libraries(${example} PRIVATE kvsift::kvsift m)
  set_target_properties(${example} PROPERTIES C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
endforeach()

add_test(NAME Examples.Quickstart COMMAND kvsift_quickstart)
set_tests_properties(Examples.Quickstart PROPERTIES
                     PASS_REGULAR_EXPRESSION "^2 sequences share [0-9]+ KiB\n$")

add_test(NAME Examples.Serve COMMAND kvsift_serve)

# A short context keeps the test quick under sanitizers.
set(trace ${CMAKE_CURRENT_SOURCE_DIR}/data/smollm2_trace.bin)
add_test(NAME Examples.Demo COMMAND kvsift_demo ${trace} 8192)
set_tests_properties(Examples.Demo PROPERTIES FAIL_REGULAR_EXPRESSION "[ -](nan|inf)%")
add_test(NAME Examples.DemoRefusesOtherFiles COMMAND kvsift_demo ${CMAKE_CURRENT_LIST_FILE})
set_tests_properties(Examples.DemoRefusesOtherFiles PROPERTIES PASS_REGULAR_EXPRESSION "not a trace")
