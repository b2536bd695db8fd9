#!/usr/bin/env bash
# Cross-compiles the API tests for aarch64 into build/neon and runs them under
# QEMU.
#
# Usage: neon.sh [GTEST ARGS...]
#        neon.sh --count    Counts each Arm set's instructions in counted_calls.c.
#
# EMULATE_TIMEOUT  Limit in seconds for the tests (default 2700).
# EMULATE_CPU      A model from `qemu-aarch64 -cpu help` (by default, one with
#                  every set). neoverse-n1 lacks i8mm, and cortex-a72 sdot too.
set -euo pipefail
# shellcheck source=tests/cpu_emulation/common.sh
source "$(dirname "$0")/common.sh"

target=kvsift_api_tests
[[ ${1:-} != --count ]] || target=kvsift

install_missing g++-aarch64-linux-gnu qemu-user cmake ninja-build

# Test discovery runs the executable during the build, so it needs the CPU too.
export QEMU_CPU=${EMULATE_CPU:-max,sve=off,sme=off,pauth=off}
[[ -f $build/neon/build.ninja ]] ||
  cmake -S "$repo" -B "$build/neon" -G Ninja -DCMAKE_BUILD_TYPE=Release \
    -DKVSIFT_BUNDLE=ON -DKVSIFT_SOURCES_DIR="$build/sources" \
    --toolchain "$repo/tests/cpu_emulation/aarch64.cmake" >&2
cmake --build "$build/neon" --target "$target" \
  --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2

emulate=(qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$build/neon")

if [[ $target == kvsift ]]; then
  program=$build/neon/counted_calls
  aarch64-linux-gnu-gcc -O2 -I "$repo/include" "$repo/tests/cpu_emulation/counted_calls.c" \
    -L "$build/neon" -lkvsift -o "$program"
  for set in neon neon_dot neon_i8mm; do
    # QEMU lists a block's instructions before it first runs, and names it whenever it does.
    KVSIFT_ISA=$set "${emulate[@]}" -d in_asm,exec,nochain "$program" 2>&1 >"$program.names" |
      awk -v set="$set" -v names="$program.names" '
        /^0x/ { ++listed }
        /^Trace/ {
          if (listed) size[$3] = listed
          listed = 0
          if ($NF == "CountingMark") ++marks
          else count[marks] += size[$3]
        }
        END {
          for (call = 1; (getline < names) > 0; call += 2)
            printf "%-10s %9.0f %s\n", set, count[call] / $1, substr($0, length($1) + 2)
        }'
  done
  exit
fi

program=$(find "$build/neon" -type f -name "$target" -print -quit)
[[ $program ]] || die "the build made no $target"
exec timeout --foreground "${EMULATE_TIMEOUT:-2700}" "${emulate[@]}" "$program" "$@"
