"""Abseil and Highway: where their sources come from, and that a host never meets our copies."""

import re
import shutil

import pytest

from tests.packages.support import (
    ROOT,
    attempt,
    build_consumer,
    commit,
    found_in,
    library_folder,
    needs,
    run,
)

HOST = """
#include <absl/status/status.h>
#include <hwy/targets.h>
#include <kvsift/kvsift.h>

#include <iostream>

int main() {
  hwy::SetSupportedTargetsForTest(HWY_SCALAR);  // No kernel of kvsift's runs on that.
  kvs_context* context = nullptr;
  kvs_error* error = kvs_context_create(nullptr, &context);
  if (error != nullptr) return 1;
  kvs_context_destroy(context);
  error = kvs_context_create(nullptr, nullptr);
  std::cout << absl::DataLossError(kvs_error_message(error));
}
"""


def without_apt(mirrors):
    """CMake's options, and variables with which git takes repositories from `mirrors`."""
    variables = {
        "GIT_CONFIG_COUNT": 1,
        "GIT_CONFIG_KEY_0": f"url.{mirrors.as_uri()}/.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://github.com/",
    }
    return ["-DKVSIFT_APT_GET=OFF", "-DKVSIFT_GPU=none"], variables


def test_the_static_library_has_its_own_names_for_them(prefix):
    listed = run(library_folder(prefix), "nm", "--extern-only", "--just-symbols", "libkvsift.a")
    theirs = [name for name in listed.split() if re.search("absl|hwy|XXH", name, re.IGNORECASE)]
    assert len(theirs) > 100
    assert [
        name for name in theirs if not re.search(r"in_kvsift|kvsift_hwy|^_ZN3kvs|:$", name)
    ] == []


@pytest.mark.parametrize("package", ["kvsift", "kvsift-static"])
def test_a_host_keeps_its_own_copies(prefix, tmp_path, package):
    (tmp_path / "host.cc").write_text(HOST)
    flags = run(
        tmp_path, "pkg-config", "--cflags", "--libs", package, "absl_status", "libhwy",
        **found_in(prefix),
    )  # fmt: skip
    run(tmp_path, "c++", "host.cc", *flags.split())
    said = run(tmp_path, "./a.out", LD_LIBRARY_PATH=library_folder(prefix))
    assert re.fullmatch(r"DATA_LOSS: .*null.*", said)


@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_a_parent_project_finds_its_own_abseil(repository, tmp_path, order):
    both = ["find_package(absl REQUIRED)", f'add_subdirectory("{repository}" kvsift)'][::order]
    lines = ["cmake_minimum_required(VERSION 3.25)", "project(host CXX)", *both]
    lines += ["add_executable(host host.cc)"]
    lines += ["target_link_libraries(host kvsift::static absl::status)"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    (tmp_path / "host.cc").write_text(HOST)
    sources = f"-DKVSIFT_SOURCES_DIR={ROOT}/build/sources"
    run(tmp_path, "cmake", "-B", "build", "-G", "Ninja", "-DKVSIFT_BUNDLE=ON", sources)
    link = run(tmp_path, "ninja", "-C", "build", "-t", "commands", "-s", "host")
    assert "libkvsift.a" in link
    assert "libabsl_status.so" in link


def test_their_repositories_serve_a_machine_without_apt(repository, tmp_path):
    origins = (ROOT / "lib/dependencies/sources.cmake").read_text()
    for name, path, tag in re.findall(r"origin_(absl|hwy) \S+ \S+ (\S+) (\S+)\)", origins):
        mirror = tmp_path / f"mirrors/{path}.git"
        shutil.copytree(
            ROOT / "build/sources" / name, mirror, ignore=shutil.ignore_patterns(".git")
        )
        commit(mirror)
        run(mirror, "git", "tag", tag)
    options, variables = without_apt(tmp_path / "mirrors")
    options += [f"-DSOURCE={repository}", "-DCMAKE_BUILD_TYPE=Release", "-DKVSIFT_BUNDLE=ON"]
    build_consumer(tmp_path / "a folder", *options, "-DLIBRARY=kvsift::static", **variables)
    assert needs(tmp_path / "a folder/build/quickstart") == set()


@pytest.mark.parametrize(
    ("bundle", "fails", "says"),
    [("auto", False, "need the installed library"), ("ON", True, "FETCHCONTENT_SOURCE_DIR_ABSL")],
)
def test_when_no_sources_can_be_had(repository, tmp_path, bundle, fails, says):
    options, variables = without_apt(tmp_path / "nothing")
    done = attempt(
        tmp_path, "cmake", repository, f"-DKVSIFT_BUNDLE={bundle}", *options, **variables
    )
    assert bool(done.returncode) == fails
    assert says in " ".join(done.stderr.split())
