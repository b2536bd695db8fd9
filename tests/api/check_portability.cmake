# Fails if the library in ROOT has a compiler's extension outside lib/core/portable.h, or a system's
# header outside lib/core/os. Code that only a GPU's compiler sees is exempt.

set(extensions "__attribute|__builtin|__int128|__restrict|__typeof|__extension|__declspec|__thread"
               "|__atomic_|__sync_|__PRETTY|_Float16|_Pragma|\\[\\[(gnu|clang)::|# *pragma +[^o ]"
               "|[^a-z_](__)?(asm|typeof)(__)?( volatile)? *\\(| \\?: |[=,] \\(\\{")
string(JOIN "" extensions ${extensions} "")
set(system_headers "#include <(sys/|(windows|unistd|dlfcn|fcntl|pthread|sched|link|io)\\.h)")

file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/lib/*.cc ${ROOT}/lib/*.h ${ROOT}/src/*.cc ${ROOT}/src/*.h)
list(FILTER sources EXCLUDE REGEX "^lib/gpu/target/(cuda|hip)/")

function(refuse pattern home advice)
  set(found_at_home OFF)
  foreach(source IN LISTS sources)
    file(STRINGS ${ROOT}/${source} found REGEX "${pattern}")
    if(found AND source MATCHES "^(${home})")
      set(found_at_home ON)
    elseif(found)
      message(SEND_ERROR "${source}: ${advice}:\n${found}")
    endif()
  endforeach()
  if(NOT found_at_home)
    message(SEND_ERROR "Nothing matches ${pattern}")
  endif()
endfunction()

refuse("${extensions}" "lib/core/portable.h" "put this behind lib/core/portable.h")
refuse("${system_headers}" "lib/core/os/(posix|linux|macos|windows)/|lib/gpu/target/"
       "put this behind lib/core/os")
