#!/usr/bin/env bash
# Usage: install_compilers.sh FOLDER
# Unpacks Intel's and AMD's GPU compilers into FOLDER. It needs Debian 12's package sources on x86-64, but no GPU and
# not root, and changes nothing outside FOLDER: an installed driver would be loaded by every user of OpenCL.
set -euo pipefail
rm -rf "$1"
mkdir -p "$1/downloads/lists/partial"
folder=$(realpath "$1")
work=$folder/downloads

intel=(intel-opencl-icd libigdgmm12 libigc1 libigdfcl1 libopencl-clang14 libclang-cpp14 libllvmspirvlib14 libllvm14)
amd=(rocm-device-libs clang-15 libclang-cpp15 libclang-common-15-dev libllvm15)
for_llvm=(libz3-4 libedit2 libxml2 libicu72)

apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o Dir::State::Status=/dev/null
    -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none)
"${apt[@]}" update
(cd "$work" && "${apt[@]}" download "${intel[@]}" "${amd[@]}" "${for_llvm[@]}")
for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$folder"; done
rm -r "$work"
touch "$folder/installed"
