#!/usr/bin/env bash
# Builds the Debian packages into build/, from the release build there.
set -euo pipefail
umask 022

usage() {
    cat <<TEXT
usage: $0 [--from BUILD] [--output FOLDER]
  --from BUILD     pack this finished build as it is, and install and compile nothing
  --output FOLDER  where the packages go; by default, the build's folder
DEBFULLNAME and DEBEMAIL name the maintainer.
TEXT
}

fail() {
    echo "$0: $*" >&2
    exit 2
}

build='' output=''
while (($# > 0)); do
    case $1 in
    --from) build=$(realpath -m -- "${2:?--from needs a folder}") ;;
    --output) output=$(realpath -m -- "${2:?--output needs a folder}") ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && fail "unknown argument '$1'" ;;
    esac
    shift 2
done
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source=$PWD
modules=(dpdk hdf5 kafka)

if [[ -z $build ]]; then
    build=$source/build
    deploy/install-packages.sh build "${modules[@]}" package
    if [[ -f $build/CMakeCache.txt ]]; then
        cmake -B "$build" --log-level=WARNING
    else
        cmake --preset release -DWEIR_TESTS=OFF --log-level=WARNING
    fi
    cmake --build "$build" --target weir weir-help "${modules[@]/#/weir-}"
fi
output=${output:-$build}
for file in bin/weir share/weir.1; do
    [[ -f $build/$file ]] || fail "$build has no $file. Run this without --from to build it"
done
for module in "${modules[@]}"; do
    [[ -f $build/lib/weir/$module.so ]] || fail "$build has no $module module. Run this without --from to build it"
done

# The commit's time orders the builds of one release, so that apt takes a later one for an upgrade.
version=$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$build/CMakeCache.txt")
if [[ -e .git ]] && committed=$(git log -1 --format=%ct); then
    version+=+git$(date -u -d "@$committed" +%Y%m%d.%H%M%S)
fi
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-${committed:-$(date +%s)}}
maintainer=$(sed -n 's/^Maintainer: //p' deploy/debian/control)
if [[ -n ${DEBEMAIL:-} ]]; then
    maintainer="${DEBFULLNAME:-weir maintainers} <$DEBEMAIL>"
fi

# dpkg's tools expect debian/control, debian/changelog and a tree debian/PACKAGE for each package.
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cd "$stage"
mkdir -p debian "$output"
cp "$source/deploy/debian/control" debian/
cat >debian/changelog <<TEXT
weir ($version) unstable; urgency=medium

  * Built from the source tree, whose history lists the changes.

 -- $maintainer  $(date -u -R -d "@$SOURCE_DATE_EPOCH")
TEXT

# lay_out PACKAGE COMPONENT...
lay_out() {
    local component
    for component in "${@:2}"; do
        DESTDIR=$stage/debian/$1 cmake --install "$build" --prefix /usr --strip --component "$component" >/dev/null
    done
}

# pack PACKAGE [OPTION-OF-DPKG-GENCONTROL...]
pack() {
    local package=$1 tree=debian/$1 script binaries
    install -D -m 644 "$source/deploy/debian/copyright" "$tree/usr/share/doc/$package/copyright"
    gzip -9n <debian/changelog >"$tree/usr/share/doc/$package/changelog.gz"
    find "$tree" -exec chmod u+w,go-w,a+rX,g-s {} +
    mkdir "$tree/DEBIAN"
    for script in "$source/deploy/debian/$package".{postinst,prerm,postrm}; do
        [[ ! -f $script ]] || install -m 755 "$script" "$tree/DEBIAN/${script##*.}"
    done
    mapfile -t binaries < <(find "$tree" -type f \( -name '*.so' -o -path '*/bin/*' \))
    if ((${#binaries[@]} > 0)); then
        # No warnings of unresolved symbols: a module finds those in the program.
        dpkg-shlibdeps --warnings=0 -T"$tree.substvars" "${binaries[@]}"
    fi
    (cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
    dpkg-gencontrol -p"$package" -P"$tree" -T"$tree.substvars" -f"$tree.files" -DMaintainer="$maintainer" "${@:2}"
    dpkg-deb --root-owner-group -Zxz -z1 --build "$tree" . >/dev/null
}

lay_out weir program jit help service manual
mkdir -p debian/weir/etc/weir
gzip -9n debian/weir/usr/share/man/man1/weir.1
# Debian keeps site-functions for what is not packaged.
mv debian/weir/usr/share/zsh/{site-functions,vendor-completions}
pack weir

lay_out weir-dpdk dpdk
# DPDK loads these at run time, so the linker does not know of them.
abi=$(objdump -p "$build/lib/weir/dpdk.so" | sed -n 's/.*NEEDED *librte_eal\.so\.//p')
pack weir-dpdk \
    -Vdpdk:Depends="librte-mempool-ring$abi, librte-mempool-stack$abi, librte-bus-pci$abi, librte-bus-vdev$abi"

for module in hdf5 kafka; do
    lay_out "weir-$module" "$module"
    pack "weir-$module"
done

lay_out weir-dev development
pack weir-dev

install -D -m 644 -t debian/python3-weir/usr/lib/python3/dist-packages/weir "$source"/python/weir/{*.py,py.typed}
pack python3-weir

# With the earlier ones gone, `apt install ./build/*.deb` finds one version.
for file in *.deb; do
    rm -f "$output/${file%%_*}"_*.deb
    mv "$file" "$output/"
    echo "$output/$file"
done
