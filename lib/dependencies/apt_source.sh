#!/bin/sh
# Usage: apt_source.sh PACKAGE LEAST_VERSION STATE_FOLDER
# Downloads the upstream archive of a source package into the current folder, from the mirror that
# apt already uses. It needs no root, and leaves the system's package lists alone.
set -eu
package=$1 least=$2 state=$3

private_apt() {
  tool=$1
  shift
  "$tool" -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state" \
    -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none "$@"
}

if [ ! -e "$state/ready" ]; then
  . /etc/os-release
  mkdir -p "$state/lists/partial" "$state/archives/partial"
  # shellcheck disable=SC2016  # apt expands these.
  apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' |
    grep -E " ${UBUNTU_CODENAME:-$VERSION_CODENAME} (main|universe)$" | sort -u >"$state/sources.list"
  # The system's hooks would work on its own caches. apt leaves out a repository whose key it does
  # not know, which is no matter if another one has the package.
  echo '#clear APT::Update;' >"$state/no-hooks.conf"
  private_apt apt-get -c "$state/no-hooks.conf" -qq update || true
  private_apt apt-cache showsrc --only-source "$package" | grep -q '^Version:'
  touch "$state/ready"
fi

version=$(private_apt apt-cache showsrc --only-source "$package" | sed -n 's/^Version: //p' | head -n1)
if dpkg --compare-versions "$version" lt "$least"; then
  echo "$package is at $version, and kvsift needs $least" >&2
  exit 1
fi
private_apt apt-get -qq source --only-source --download-only --tar-only "$package=$version" || {
  rm "$state/ready" # The lists may be out of date.
  exit 1
}
