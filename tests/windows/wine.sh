#!/usr/bin/env bash
# Usage: wine.sh PROGRAM [ARGUMENT]...
# Runs a program of build/windows under Wine, with kvsift.dll and MinGW's own DLLs on its path.
set -euo pipefail
build=$(cd "$(dirname "$0")/../.." && pwd)/build/windows
openmp=$(x86_64-w64-mingw32-gcc-posix -print-file-name=libgomp-1.dll)

export WINEPREFIX=$build/wine WINEDEBUG=-all LC_ALL=C.UTF-8
export WINEPATH=${WINEPATH-"$build;$(dirname "$openmp");/usr/x86_64-w64-mingw32/lib"}
# No installers, no entries in the desktop's menus, and no debugger to wait for after a crash.
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d'
exec timeout --foreground 1800 /usr/lib/wine/wine64 "$@"
