# Fails unless each header in HEADER_DIR compiles alone, and twice over, as strict C99 and C++11,
# and kvsift.h includes all the others. C_COMPILER and CXX_COMPILER name the compilers.

file(GLOB headers RELATIVE ${HEADER_DIR} ${HEADER_DIR}/*.h)
file(READ ${HEADER_DIR}/kvsift.h umbrella)
set(strict -pedantic-errors -Wall -Wextra -Wundef -Wpadded -Werror -fsyntax-only -I${HEADER_DIR}/..)
foreach(header IN LISTS headers)
  set(twice -include kvsift/${header} ${HEADER_DIR}/${header})
  execute_process(COMMAND ${C_COMPILER} -x c -std=c99 -Wstrict-prototypes ${strict} ${twice}
                  COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${CXX_COMPILER} -x c++ -std=c++11 ${strict} ${twice}
                  COMMAND_ERROR_IS_FATAL ANY)
  if(NOT header STREQUAL "kvsift.h" AND NOT umbrella MATCHES "#include \"kvsift/${header}\"")
    message(FATAL_ERROR "kvsift.h does not include ${header}")
  endif()
endforeach()
