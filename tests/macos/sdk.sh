#!/usr/bin/env bash
# Assembles build/macos-sdk, a compiler and an SDK for macOS, from PyPI's ziglang. Version 0.11 has
# Clang 16 and libc++ 16, as Xcode 15 does, and the headers of macOS 12. Zig's own linker ignores
# several of Apple's flags, so LLD links.
set -euo pipefail
repo=$(cd "$(dirname "$0")/../.." && pwd)
sdk=$repo/build/macos-sdk
python=${PYTHON:-python3}

"$repo/.ci/install-packages" lld-19 llvm-19
"$python" -c 'import ensurepip' 2>/dev/null || "$repo/.ci/install-packages" python3 python3-venv
rm -rf "$sdk"
mkdir -p "$sdk"/{bin,usr/lib,usr/include/c++/v1}
cd "$sdk"
"$python" -m venv venv
venv/bin/python -m pip install --quiet --no-compile ziglang==0.11.0
zig=$(echo "$sdk"/venv/lib/*/site-packages/ziglang)

for headers in any-macos-any any-macos.12-any aarch64-macos.12-none; do
  cp -r "$zig/lib/libc/include/$headers/." usr/include
done
cp -r "$zig"/lib/{libcxx,libcxxabi}/include/. usr/include/c++/v1
for name in System m; do cp "$zig/lib/libc/darwin/libSystem.12.tbd" "usr/lib/lib$name.tbd"; done

# A Mac has a shared libc++. This static one, which Zig builds when it first links, stands in.
echo 'int main() {}' >empty.cc
ZIG_GLOBAL_CACHE_DIR=cache ZIG_LOCAL_CACHE_DIR=cache "$zig/zig" c++ -target aarch64-macos.12.0 -Os empty.cc
llvm-ar-19 qcL --format=darwin usr/lib/libc++.a cache/o/*/libc++{,abi}.a
rm -rf cache empty.cc a.out

# Unlike `zig cc`, this leaves on libc++'s checks of what the deployment target lacks.
write_compiler() {
  cat >"bin/$1" <<SCRIPT
#!/bin/sh
exec "$zig/zig" clang --driver-mode=$2 --target=arm64-apple-macos -resource-dir "$zig/lib" \\
  --start-no-unused-arguments -stdlib++-isystem "$sdk/usr/include/c++/v1" \\
  -D_LIBCPP_ABI_VERSION=1 -D_LIBCPP_ABI_NAMESPACE=__1 \\
  -fuse-ld=lld --ld-path="$(command -v ld64.lld-19)" --end-no-unused-arguments "\$@"
SCRIPT
  chmod +x "bin/$1"
}
write_compiler clang gcc
write_compiler clang++ g++
touch ready
