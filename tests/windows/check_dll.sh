#!/usr/bin/env bash
# Usage: check_dll.sh BUILD_FOLDER
# Checks what kvsift.dll exports and needs. Then compiles its headers and a program as MSVC would,
# in C and in C++, links that program by MSVC's rules, and runs it.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
include=$here/../../include
cd "$1"

names() { llvm-readobj-19 "--coff-$1" "$2" | sed -n 's/^  Name: //p' | sort -u; }
diff <(names exports kvsift.dll) \
  <(grep -hoP '^KVS_API [^(]*\b\Kkvs_\w+(?=\()' "$include"/kvsift/*.h | sort -u)
diff <(names imports kvsift.dll) <(printf '%s\n' ADVAPI32.dll KERNEL32.dll msvcrt.dll | sort)
diff <(names imports kvsift.exe | grep -vE '^(ADVAPI32|KERNEL32|SHELL32|msvcrt)\.dll') - <<<kvsift.dll

# Without Microsoft's C library, which cannot be had here.
cl=(clang-19 --driver-mode=cl --target=x86_64-pc-windows-msvc /W4 /WX /permissive- /GS- /Zl
  -Wpedantic -Wgnu /clang:-ffreestanding '-D__attribute__=#' "/I$include")
for language in '/TC /std:c11' '/TP /std:c++14' '/TP /std:c++20'; do
  read -ra flags <<<"$language"
  "${cl[@]}" "${flags[@]}" /Zs -- "$include"/kvsift/*.h
  "${cl[@]}" "${flags[@]}" /c /Fomsvc_program.obj -- "$here/msvc_program.c"
  lld-link-19 /nodefaultlib /entry:start /subsystem:console msvc_program.obj libkvsift.dll.a \
    /usr/x86_64-w64-mingw32/lib/lib{kernel32,msvcrt}.a
  "$here/wine.sh" msvc_program.exe
done
echo "kvsift.dll exports the headers' functions, needs only the system, and serves an MSVC program."
