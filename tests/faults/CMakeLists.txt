# A program of its own, because it replaces operator new and some of the C library's calls.
add_executable(kvsift_fault_tests injection.cc faults_test.cc plans_test.cc shift_test.cc)
target_compile_options(kvsift_fault_tests PRIVATE -O0)
target_link_libraries(kvsift_fault_tests PRIVATE kvsift_test_support ${CMAKE_DL_LIBS})
if(WIN32)
  # A DLL keeps its own operator new, so the library's objects are linked in.
  target_sources(kvsift_fault_tests PRIVATE windows_calls.cc windows_job_test.cc
                 windows_share_test.cc $<TARGET_OBJECTS:kvsift>)
  target_link_libraries(kvsift_fault_tests PRIVATE $<LINK_ONLY:kvsift_internals>)
  foreach(call VirtualAlloc ReadFile WriteFile FlushFileBuffers SetFileInformationByHandle
               GetDriveTypeW QueryInformationJobObject)
    target_link_options(kvsift_fault_tests PRIVATE LINKER:--wrap=${call})
  endforeach()
else()
  target_sources(kvsift_fault_tests PRIVATE linux_calls.cc)
endif()
gtest_discover_tests(kvsift_fault_tests DISCOVERY_MODE PRE_TEST)
