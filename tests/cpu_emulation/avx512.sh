#!/usr/bin/env bash
# Runs an x86-64 Linux program on an emulated Ice Lake, prints its stdout and
# stderr (merged) and exits with its status; 124 means that it timed out.
# Uses Bochs, a whole-machine emulator, because QEMU has no AVX-512.
#
# Usage: avx512.sh PROGRAM [ARGS...]
#
# EMULATE_TIMEOUT  Limit in seconds, boot included (default 900).
# EMULATE_CPU      A model from `bochs --help cpu` (default corei7_icelake_u).
#                  corei7_skylake_x has AVX-512 without VNNI and VBMI.
# EMULATE_FILES    More files or directories for the guest, colon-separated.
#
# The guest sees the KVSIFT_* and GTEST_* variables. Files it writes are lost.
#
# Bochs 2.7 inverts every bit of gf2p8affineqb's result, so it cannot check code
# that uses that instruction.
set -euo pipefail
# shellcheck source=tests/cpu_emulation/common.sh
source "$(dirname "$0")/common.sh"

readonly cache=$build/avx512
readonly limit=${EMULATE_TIMEOUT:-900}
readonly ips=50000000 # Instructions in one second of guest time.

# Unpacked, not installed: the host needs neither a kernel nor another busybox.
fetch_guest() (
  mkdir "$work/debs" "$work/guest"
  cd "$work/debs"
  private_apt "$work/apt" amd64 apt-get -qq update
  kernel=$(private_apt "$work/apt" amd64 apt-cache depends linux-image-cloud-amd64 |
    awk '/Depends: linux-image/ { print $2 }')
  private_apt "$work/apt" amd64 apt-get -qq download "$kernel" busybox-static
  for deb in *.deb; do dpkg -x "$deb" .; done
  mv boot/vmlinuz-* "$work/guest/linux"
  find . -path '*/bin/busybox' -exec mv {} "$work/guest" \;
  # A concurrent run may have got there first.
  mv -T "$work/guest" "$cache/guest" || [[ -d $cache/guest ]]
)

# Quotes for busybox's shell, which lacks some of what printf %q emits.
quote() {
  local word
  for word; do printf "'%s' " "${word//\'/\'\\\'\'}"; done
}

# Copies to the same absolute path in the guest, so that RUNPATHs still work.
add_to_guest() {
  local path=$1
  [[ $path == /* ]] || path=$(realpath -s "$path")
  mkdir -p "$work/root$(dirname "$path")"
  cp -RLT "$path" "$work/root$path"
}

make_initramfs() {
  local file extra name
  mkdir -p "$work/root"/{dev,proc,sys,tmp} "$work/root$PWD"
  cp "$cache/guest/busybox" "$work/root"
  IFS=: read -ra extra <<<"${EMULATE_FILES:-}"
  for file in "$1" "${extra[@]}"; do add_to_guest "$file"; done
  # ldd fails on static programs and data files, which need nothing more.
  { ldd "$1" "${extra[@]}" 2>/dev/null || true; } |
    sed -n 's/^\t\(.* => \)\?\(.*\) (0x.*/\2/p' | { grep / || true; } |
    while read -r file; do add_to_guest "$file"; done
  add_to_guest /etc/ld.so.cache

  {
    echo '#!/busybox sh'
    # Lazy binding would trust the wrong compacted XSAVE size and crash.
    echo 'export GLIBC_TUNABLES=glibc.cpu.hwcaps=-XSAVEC'
    for name in "${!KVSIFT_@}" "${!GTEST_@}" "${!LD_LIBRARY_PATH@}"; do
      echo "export $(quote "$name=${!name}")"
    done
    # Output and status have their own serial ports to keep them apart from the
    # kernel's log. The pipe stops the program from seeing a terminal.
    cat <<EOF
/busybox mount -t devtmpfs dev /dev
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sys /sys
/busybox stty -F /dev/ttyS1 115200 raw
cd $(quote "$PWD")
{ $(quote "$@") </dev/null 2>&1; echo \$? >/status; } | /busybox cat >/dev/ttyS1
/busybox tr -d '\n' </status >/dev/ttyS2
/busybox poweroff -f
EOF
  } >"$work/root/init"
  chmod +x "$work/root/init"
  (cd "$work/root" && find . | cpio --quiet -o -H newc) >"$work/iso/initrd"
}

make_boot_disc() {
  # Tracing, BPF and signature setup would take a third of the boot.
  local skipped=ftrace_check_for_weak_functions,trace_eval_init,tracer_init_tracefs
  skipped+=,cubictcp_register,bpf_rstat_kfunc_init,kfunc_init,bpf_key_sig_kfuncs_init
  skipped+=,bpf_prog_test_run_init,bpf_tcp_ca_kfunc_init,load_system_certificate_list
  local options=(
    "console=ttyS0,115200" quiet
    # A panic becomes a triple fault, which stops Bochs.
    panic=-1 reboot=triple
    # Bochs's CPUID misreports the sizes of compacted XSAVE areas and of PKRU, so
    # Linux would switch AVX off. It also has FSRM without ERMS, which hangs the
    # kernel's memmove, and a clock rate unrelated to the emulated one.
    "clearcpuid=xsaves,xsavec,pku,fsrm" "tsc_early_khz=$((ips / 1000))"
    "initcall_blacklist=$skipped" mitigations=off nokaslr cryptomgr.notests
    audit=0 init_on_alloc=0 ipv6.disable=1 lsm=capability
  )
  cp "$cache/guest/linux" /usr/lib/ISOLINUX/isolinux.bin \
    /usr/lib/syslinux/modules/bios/ldlinux.c32 "$work/iso"
  echo "default /linux initrd=/initrd ${options[*]}" >"$work/iso/isolinux.cfg"
  genisoimage -quiet -b isolinux.bin -no-emul-boot -boot-load-size 4 \
    -boot-info-table -o "$work/boot.iso" "$work/iso"
}

exec_bochs() {
  cd "$work"
  cat >bochsrc <<EOF
cpu: model=${EMULATE_CPU:-corei7_icelake_u}, ips=$ips, reset_on_triple_fault=0
memory: guest=2048, host=2048
clock: sync=none
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
display_library: term
sound: driver=dummy
speaker: enabled=0
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=kernel.log
com2: enabled=1, mode=file, dev=output
com3: enabled=1, mode=file, dev=status
panic: action=fatal
error: action=ignore
EOF
  # Debian's Bochs starts in its debugger.
  printf 'continue\nquit\n' >commands
  TERM=vt100 exec timeout --foreground -s KILL "$limit" \
    bochs -f bochsrc -rc commands </dev/null &>bochs.log
}

clean_up() {
  # Bochs catches the usual signals; ALRM makes timeout kill it straight away.
  [[ -z ${emulator:-} ]] || kill -ALRM "$emulator" 2>/dev/null || true
  rm -rf "$work"
}

(($#)) || die "usage: ${0##*/} PROGRAM [ARGS...]"
program=$(type -P -- "$1") || die "cannot execute $1"
install_missing bochs bochs-term bochsbios vgabios isolinux syslinux-common genisoimage cpio
mkdir -p "$cache"
work=$(mktemp -d "$cache/run.XXXXXX")
trap clean_up EXIT
mkdir "$work/iso"
touch "$work"/{output,kernel.log}
[[ -d $cache/guest ]] || fetch_guest >&2
make_initramfs "$(realpath "$program")" "${@:2}"
make_boot_disc

exec_bochs &
emulator=$!
tail -c +1 -f -s 0.1 --pid "$emulator" "$work/output" &
ended=0
wait "$emulator" || ended=$?
emulator=
wait

if [[ -s $work/status ]]; then
  status=$(<"$work/status")
elif ((ended == 128 + 9)); then
  echo "${0##*/}: killed by the timeout of $limit s" >&2
  status=124
else
  tail -n 30 "$work"/{bochs,kernel}.log >&2
  die "the guest stopped before the program finished"
fi
(exit "$status") # A bare exit makes shellcheck think clean_up unreachable.
