# shellcheck shell=bash
# Shared by the emulation scripts. Progress goes to stderr so that stdout holds
# only what the emulated program prints.

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck disable=SC2034  # Read by the scripts that source this file.
readonly build=$repo/build

# Exits with 125, as timeout(1) does, to tell our failures from the program's.
die() {
  echo "${0##*/}: $*" >&2
  exit 125
}

install_missing() {
  local package missing=() sudo=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get -qq update >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install \
    --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}" >&2
}

# Runs apt for architecture $2 with its state in directory $1, which needs no
# root and leaves the host's package lists and dpkg architectures alone.
private_apt() {
  local state=$1 arch=$2 tool=$3
  shift 3
  mkdir -p "$state/lists/partial" "$state/archives/partial"
  touch "$state/status"
  "$tool" -o Dir::State="$state" -o Dir::State::status="$state/status" \
    -o Dir::Cache="$state" -o APT::Architecture="$arch" \
    -o APT::Architectures="$arch" -o APT::Sandbox::User="$(id -un)" "$@"
}
