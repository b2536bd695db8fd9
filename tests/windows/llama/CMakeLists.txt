# The programs that `kvsift run` starts under Wine. With LLAMA_CPP_DIR, it builds libllama too.
cmake_minimum_required(VERSION 3.25)
project(kvsift_llama_tools LANGUAGES C CXX)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_executable(echo echo.c)
target_link_options(echo PRIVATE -municode)

if(LLAMA_CPP_DIR)
  set(BUILD_SHARED_LIBS ON)
  set(GGML_CCACHE OFF)
  set(GGML_CPU_REPACK OFF)
  set(GGML_LLAMAFILE OFF)
  set(LLAMA_ALL_WARNINGS OFF)
  # MinGW 10's headers lack the power throttling that ggml uses from Windows 8 on.
  add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_WIN32_WINNT=0x0601>)
  add_compile_options(-Wa,-mbig-obj)
  add_subdirectory(${LLAMA_CPP_DIR} llama.cpp EXCLUDE_FROM_ALL)
  add_executable(decode decode.c)
  target_compile_options(decode PRIVATE -Wno-deprecated-declarations)
  target_link_libraries(decode PRIVATE llama)
  foreach(dll libgcc_s_seh-1 libgomp-1 libstdc++-6 libwinpthread-1)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${dll}.dll
                    OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
    file(COPY ${path} DESTINATION ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  endforeach()
endif()
