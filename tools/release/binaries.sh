#!/usr/bin/env bash
# Packs the reference programs with their libraries, to run from any folder without Bazel.
set -euo pipefail
shopt -s nullglob

if [[ $# -gt 1 || ${1:-} == -* ]]; then
  echo "usage: ./bazelw run //tools/release:binaries -- [ARCHIVE.tar.gz]" >&2
  exit 1
fi
archive=$(cd "${BUILD_WORKING_DIRECTORY:?run this with ./bazelw run}" && realpath -m "${1:-tutti-binaries.tar.gz}")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/tutti
mkdir -p "$root"/{bin,lib,licenses}
cp -L LICENSE README.md "$root"

programs=(asr/{train,transcribe,evaluate} audio/features device/list dp/launcher/launch nas/{search,train,classify})
for program in "${programs[@]}"; do
  install -m 755 "$program" "$root/bin/${program%%/*}_${program##*/}"
done
# Like the others, it looks for its libraries in ../lib.
install -m 755 ../tutti_flite/flite "$root/bin/flite"

# Copies the terms of the conda package that a file came from.
credit() {
  local file prefix record package
  file=$(realpath "$1")
  prefix=$(dirname "$(dirname "$file")")
  record=$(grep -lsF "\"${file#"$prefix"/}\"" "$prefix"/conda-meta/*.json /dev/null | head -n 1) || true
  if [[ -z $record ]]; then
    echo "Add the licence of $file yourself: it is from no conda package." >&2
    return
  fi
  field() { sed -n "s/^ *\"$1\": \"\(.*\)\",\?\$/\1/p" "$record" | head -n 1; }
  package=$root/licenses/$(basename "$record" .json)
  mkdir -p "$package"
  field license >"$package/SPDX"
  for file in "$(field extracted_package_dir)"/info/licenses/*; do cp -RL "$file" "$package"; done
}
credit ../tutti_flite/flite

# glibc and the GPU driver are the host's.
libraries() {
  ldd "$@" | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|util|resolv|cuda)\.so/ { print $1, $3 }'
}
while read -r name path; do
  [[ ! -e $root/lib/$name ]] || continue
  cp -L "$path" "$root/lib/$name"
  credit "$path"
  # These are opened at run time, according to the processor or the operator.
  case $name in
    libmkl_core.*) cp -L "${path%/*}"/libmkl_{,vml_}{def,mc3,avx2,avx512}.so.* "${path%/*}"/libmkl_vml_cmpt.so.* "$root/lib" ;;
    libcudnn.*) cp -L "${path%/*}"/libcudnn_*"${name#libcudnn}" "$root/lib" ;;
    libtorch_cuda.*) cp -L "${path%/*}"/lib{torch_cuda_linalg,caffe2_nvrtc}*.so "$root/lib" ;;
  esac
done < <(libraries "${programs[@]}" "$(realpath ../tutti_flite/flite)")

tar -C "$stage" -c tutti | gzip -1 >"$archive"
echo "Wrote $archive ($(($(stat -c %s "$archive") / 1000000)) MB). Unpack it anywhere; the programs are in tutti/bin."
