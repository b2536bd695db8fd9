# Checks what `cmake --install` put in PREFIX for macOS. OBJDUMP names LLVM's tool.

# Fails unless `file`'s load commands of one kind have exactly these values in a field.
function(expect file command field)
  execute_process(COMMAND ${OBJDUMP} --macho --private-headers ${PREFIX}/${file}
                  OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "cmd ${command}\n( [^\n]*\n)*" found "${headers}")
  list(TRANSFORM found REPLACE ".*\n *${field} ([^ \n]+).*" "\\1")
  list(SORT found)
  if(NOT found STREQUAL "${ARGN}")
    message(FATAL_ERROR "${command} in ${file} is '${found}', not '${ARGN}'")
  endif()
endfunction()

set(HEADER_DIR ${PREFIX}/include/kvsift)
set(LIBRARY ${PREFIX}/lib/libkvsift.dylib)
include(${CMAKE_CURRENT_LIST_DIR}/../api/check_exports.cmake)

set(install_name @rpath/libkvsift.${major}.dylib)
expect(lib/libkvsift.dylib LC_ID_DYLIB name ${install_name})
expect(lib/libkvsift.dylib LC_LOAD_DYLIB name /usr/lib/libSystem.B.dylib)
expect(lib/libkvsift.dylib LC_RPATH path)
expect(bin/kvsift LC_LOAD_DYLIB name /usr/lib/libSystem.B.dylib ${install_name})
expect(bin/kvsift LC_RPATH path @loader_path/../lib)
foreach(file lib/libkvsift.dylib bin/kvsift)
  expect(${file} LC_BUILD_VERSION minos 12.0)
endforeach()

# The plug-in exports only its entry points, and leaves only ggml's symbols to its host.
set(plugin lib/libggml-kvsift.so)
expect(${plugin} LC_LOAD_DYLIB name /usr/lib/libSystem.B.dylib ${install_name})
execute_process(COMMAND ${NM} -g -m ${PREFIX}/${plugin} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "[^\n]*(\\(from lib[A-Za-z]+\\)| _ggml_[a-z0-9_]+ \\(dynamically looked up\\))\n"
       "" symbols "${symbols}")
string(REGEX MATCHALL " _[A-Za-z0-9_]+" symbols "${symbols}")
string(CONCAT symbols ${symbols})
set(device _kvsift_ggml_device)
if(NOT symbols STREQUAL " _ggml_backend_init ${device}_create ${device}_destroy ${device}_get_usage")
  message(FATAL_ERROR "${plugin} exports, or looks for,${symbols}")
endif()
