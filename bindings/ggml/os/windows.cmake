# A DLL must name the DLL of each function that it imports, and llama.cpp's releases have no import
# libraries. So the plug-in links to empty stand-ins, which have those DLLs' names and export every
# name that its sources mention. Nothing loads them.
function(link_stand_in dll names)
  cmake_path(GET dll STEM LAST_ONLY stem)
  list(TRANSFORM names REPLACE ".+" "extern \"C\" __declspec(dllexport) void \\0() {}\n")
  list(JOIN names "" definitions)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/stand-ins)
  file(CONFIGURE OUTPUT ${folder}/${stem}.cc CONTENT "${definitions}")
  add_library(${stem}-stand-in SHARED ${folder}/${stem}.cc)
  set_target_properties(${stem}-stand-in PROPERTIES PREFIX "" OUTPUT_NAME ${stem}
    RUNTIME_OUTPUT_DIRECTORY ${folder} ARCHIVE_OUTPUT_DIRECTORY ${folder})
  target_link_libraries(ggml-kvsift PRIVATE ${stem}-stand-in)
endfunction()

function(find_names prefix result)
  file(GLOB files *.cc *.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  foreach(file IN LISTS files)
    file(READ ${file} text)
    string(REGEX MATCHALL "${prefix}_[a-z0-9_]+" found "${text}")
    list(APPEND names ${found})
  endforeach()
  list(REMOVE_DUPLICATES names)
  set(${result} ${names} PARENT_SCOPE)
endfunction()

find_names(kvs kvsift_names)
find_names(ggml base_names)
set(registry_names ggml_backend_dev_by_type)
list(REMOVE_ITEM base_names ${registry_names} ggml_backend_init)
link_stand_in(${KVSIFT_LIBRARY} "${kvsift_names}")
link_stand_in(ggml-base.dll "${base_names}")
link_stand_in(ggml.dll "${registry_names}")

target_sources(ggml-kvsift PRIVATE os/windows.cc)
target_compile_definitions(ggml-kvsift PRIVATE NOMINMAX WIN32_LEAN_AND_MEAN)
set_source_files_properties(os/windows.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(ggml-kvsift PROPERTIES PREFIX "")
if(MSVC)
  target_compile_options(ggml-kvsift PRIVATE /EHc-)  # ggml's C functions may throw.
else()
  target_link_options(ggml-kvsift PRIVATE -static)  # A host may not have MinGW's runtime.
endif()
