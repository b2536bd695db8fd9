#!/usr/bin/env bash
# Cross-compiles the API tests for aarch64 into build/neon and runs them under
# QEMU.
#
# Usage: neon.sh [GTEST ARGS...]
#
# EMULATE_TIMEOUT  Limit in seconds for the tests (default 900).
# EMULATE_CPU      A model from `qemu-aarch64 -cpu help` (default neoverse-n1).
#                  cortex-a72 has no dot product and no half-float arithmetic.
set -euo pipefail
# shellcheck source=tests/cpu_emulation/common.sh
source "$(dirname "$0")/common.sh"

readonly target=kvsift_api_tests
readonly sysroot=$build/arm64-sysroot # Also named in aarch64.cmake.

fetch_sysroot() (
  mkdir -p "$build"
  work=$(mktemp -d "$sysroot.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  cd "$work"
  private_apt "$work/apt" arm64 apt-get -qq update
  # The runtime packages' names change with the Debian release.
  runtimes=$(private_apt "$work/apt" arm64 apt-cache depends libabsl-dev libhwy-dev |
    awk '/Depends: lib(absl|hwy)/ { print $2 }')
  # shellcheck disable=SC2086  # One package a word.
  private_apt "$work/apt" arm64 apt-get -qq download \
    libabsl-dev libhwy-dev libgtest-dev libgmock-dev nlohmann-json3-dev libxxhash-dev $runtimes
  for deb in *.deb; do dpkg -x "$deb" root; done
  mv -T root "$sysroot"
)

install_missing g++-aarch64-linux-gnu qemu-user cmake ninja-build
[[ -d $sysroot ]] || fetch_sysroot >&2

# Test discovery runs the executable during the build, so it needs the CPU too.
export QEMU_CPU=${EMULATE_CPU:-neoverse-n1}
[[ -f $build/neon/build.ninja ]] ||
  cmake -S "$repo" -B "$build/neon" -G Ninja -DCMAKE_BUILD_TYPE=Release \
    --toolchain "$repo/tests/cpu_emulation/aarch64.cmake" >&2
cmake --build "$build/neon" --target "$target" \
  --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2

program=$(find "$build/neon" -type f -name "$target" -print -quit)
[[ $program ]] || die "the build made no $target"
exec timeout --foreground "${EMULATE_TIMEOUT:-900}" qemu-aarch64 -L /usr/aarch64-linux-gnu \
  -E "LD_LIBRARY_PATH=$sysroot/usr/lib/aarch64-linux-gnu" "$program" "$@"
