# Fails unless LIBRARY exports exactly the functions that the headers in HEADER_DIR declare, under a
# SONAME that ends in their major version. NM and READELF name those tools.

file(GLOB headers ${HEADER_DIR}/*.h)
set(declared "")
foreach(header IN LISTS headers)
  file(READ ${header} text)
  string(REGEX MATCHALL "\nKVS_API [^(;]*\\(" declarations "${text}")
  list(TRANSFORM declarations REPLACE ".*[ *\n]([A-Za-z0-9_]+)\\($" "\\1")
  list(APPEND declared ${declarations})
endforeach()

set(visible --dynamic)
if(LIBRARY MATCHES "dylib$")
  set(visible --extern-only)
endif()
execute_process(COMMAND ${NM} ${visible} --defined-only ${LIBRARY} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
# Type A is a version node, which is not a symbol that a program can use.
string(REGEX MATCHALL " [B-Za-z] [^@\n]+" exported "${symbols}")
list(TRANSFORM exported REPLACE ".* " "")
list(TRANSFORM exported REPLACE "^_kvs_" "kvs_")  # As Mach-O spells a C name.

set(missing ${declared})
list(REMOVE_ITEM missing ${exported})
set(extra ${exported})
list(REMOVE_ITEM extra ${declared})
set(unprefixed ${exported})
list(FILTER unprefixed EXCLUDE REGEX "^kvs_")
if(NOT declared OR missing OR extra OR unprefixed)
  message(FATAL_ERROR "Declared but not exported: ${missing}\nExported but not declared: ${extra}\n"
                      "Without the prefix kvs_: ${unprefixed}")
endif()

file(STRINGS ${HEADER_DIR}/base.h major REGEX "define KVS_VERSION_MAJOR")
string(REGEX MATCH "[0-9]+" major "${major}")
if(LIBRARY MATCHES "dylib$")  # tests/macos/check.cmake checks its name.
  return()
endif()
execute_process(COMMAND ${READELF} --dynamic ${LIBRARY} OUTPUT_VARIABLE dynamic_section
                COMMAND_ERROR_IS_FATAL ANY)
if(NOT dynamic_section MATCHES "SONAME[^\n]*\\[libkvsift\\.so\\.${major}\\]")
  message(FATAL_ERROR "The SONAME is not libkvsift.so.${major}:\n${dynamic_section}")
endif()
