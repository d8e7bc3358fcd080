#!/usr/bin/env bash
# Installs the Debian 12 packages of the named groups. It runs neither apt nor sudo when they are all there.
set -euo pipefail

declare -A groups=(
    [build]="g++ cmake ninja-build ccache mold pkg-config libzmq3-dev cppzmq-dev libboost-dev
             libyaml-cpp-dev prometheus-cpp-dev libcli11-dev libspdlog-dev libfmt-dev nlohmann-json3-dev
             liblz4-dev libzstd-dev libcbor-dev libsystemd-dev libicu-dev llvm-dev
             libpcap-dev libisal-dev zlib1g-dev libusb-1.0-0-dev libpci-dev"
    [test]="libfuse3-dev python3-cbor2 python3-lz4 python3-zstandard python3-zmq kcat curl
            python3-jsonschema man-db zsh fish chromium chromium-driver python3-selenium tmux
            libgtest-dev libgmock-dev iceoryx libiceoryx-posh-dev libiceoryx-binding-c-dev
            libcpp-httplib-dev prometheus prometheus-alertmanager
            spin python3-pytest python3-yaml iproute2 nftables strace qemu-system-x86 busybox-static cpio kmod
            xz-utils"
    [bench]="fio dpdk-dev"
    [dpdk]="libdpdk-dev dpdk"
    [hdf5]="libhdf5-dev"
    [kafka]="librdkafka-dev"
    [python]="python3-numpy python3-crc32c python3-zmq python3-lz4 python3-zstandard python3-h5py
              python3-matplotlib python3-pandas"
    [package]="dpkg-dev binutils xz-utils"
    [deploy]="lintian debootstrap systemd udev"
    [fuzz]="clang libclang-rt-dev llvm"
    [lint]="git clang-format clang-tidy flake8 shellcheck mypy"
)

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "there is no sudo here; as root, run: $0 ${wanted[*]}" >&2
        exit 1
    fi
}

# Debian starts Prometheus and Alertmanager as services on every interface. The tests start their own, on loopback.
retire_service() {
    if [[ -d /run/systemd/system ]]; then
        as_root systemctl disable --now "$1.service"
    elif [[ -x /etc/init.d/$1 ]]; then
        as_root invoke-rc.d "$1" stop
        as_root update-rc.d "$1" disable
    fi
}

wanted=("$@")
missing=()
for group in "${wanted[@]:-none}"; do
    if [[ -z ${groups[$group]:-} ]]; then
        echo "usage: $0 GROUP...   (the groups are: ${!groups[*]})" >&2
        exit 2
    fi
    for package in ${groups[$group]}; do
        if [[ $(dpkg-query --show --showformat='${db:Status-Abbrev}' "$package" 2>/dev/null) != *[ih]i* ]]; then
            missing+=("$package")
        fi
    done
done
if ((${#missing[@]} == 0)); then
    exit 0
fi
if ! command -v apt-get >/dev/null; then
    echo "this needs Debian's apt-get. Elsewhere, install the like of these and use cmake: ${missing[*]}" >&2
    exit 1
fi

echo "Installing ${missing[*]}" >&2
as_root apt-get update -qq
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${missing[@]}"
for service in prometheus prometheus-alertmanager; do
    if [[ " ${missing[*]} " == *" $service "* ]]; then
        retire_service "$service" || echo "could not turn off the $service service; the tests do not need it" >&2
    fi
done
