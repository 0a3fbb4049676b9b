#!/usr/bin/env bash
# Usage: install.sh FOLDER PYTHON
# Unpacks qemu, llvm-mca and an AArch64 Python with the wheels under test into FOLDER. It needs Debian 12's package
# sources, but not root, and changes nothing outside FOLDER.
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1")
python=$2
constraints=$(dirname "${BASH_SOURCE[0]}")/../../constraints.txt

# unpack ARCHITECTURE DESTINATION PACKAGE...
unpack() {
    local work=$folder/downloads/$1
    local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State::Lists=$work/lists"
        -o "Dir::Cache=$work" -o Dir::State::Status=/dev/null -o "APT::Sandbox::User=$(id -un)"
        -o Acquire::Languages=none)
    mkdir -p "$work/lists/partial"
    "${apt[@]}" update
    (cd "$work" && "${apt[@]}" download "${@:3}")
    for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$2"; done
}

rm -rf "$folder"/{installed,downloads,host,guest,wheels}
unpack "$(dpkg --print-architecture)" "$folder/host" qemu-user-static llvm-19 libllvm19 libz3-4 libedit2 libxml2 libicu72
unpack arm64 "$folder/guest" python3.11-minimal libpython3.11-minimal libpython3.11-stdlib libc6 libgcc-s1 libstdc++6 \
    zlib1g libexpat1 libffi8 libssl3 libbz2-1.0 liblzma5 libzstd1 libuuid1
"$python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts --constraint "$constraints" \
    --target "$folder/wheels" --no-compile --only-binary :all: --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    numpy llvmlite ml_dtypes onnx filelock platformdirs pytest

# Bytecode is portable, and takes many times as long to make under the emulator.
"$python" -m compileall -qq -x '/(tests?|f2py)/' "$folder/wheels" "$folder/guest/usr/lib/python3.11"
find "$folder/host/usr/bin" -name 'qemu-*' ! -name qemu-aarch64-static -delete
rm -r "$folder/downloads"
touch "$folder/installed"
