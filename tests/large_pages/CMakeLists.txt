# The suites that take and free memory, again with system pages of 16 and 64 KiB.
add_library(kvsift_large_pages MODULE large_pages.cc)
target_link_libraries(kvsift_large_pages PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(kvsift_large_pages PROPERTIES CXX_VISIBILITY_PRESET default)

set(suites "HostMemory.*:Accounting.*:Reservation.*:CacheIndexMemory.*:Window.*")
foreach(bytes 16384 65536)
  add_test(NAME LargePages.${bytes}
           COMMAND ${CMAKE_COMMAND} -E env KVSIFT_TEST_PAGE_BYTES=${bytes}
                   LD_PRELOAD=$<TARGET_FILE:kvsift_large_pages>
                   $<TARGET_FILE:kvsift_api_tests> --gtest_brief=1 --gtest_filter=${suites})
  set_tests_properties(LargePages.${bytes} PROPERTIES FAIL_REGULAR_EXPRESSION "cannot be preloaded")
endforeach()
