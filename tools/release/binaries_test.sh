#!/usr/bin/env bash
# The packed programs run from another folder, with an empty environment and their own libraries.
set -euo pipefail

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

version=$(sed -n 's/^    version = "\(.*\)",$/\1/p' MODULE.bazel)
BUILD_WORKING_DIRECTORY=$TEST_TMPDIR tools/release/binaries
cd "$TEST_TMPDIR"
mkdir "some folder"
tar -C "some folder" -xzf tutti-binaries.tar.gz
root="$PWD/some folder/tutti"
run() { env -i LD_DEBUG=libs LD_DEBUG_OUTPUT="$PWD/loaded" "$root/bin/$1" "${@:2}"; }

for program in "$root"/bin/*_*; do
  run "${program##*/}" --version | grep -F "Tutti $version" || fail "$program --version"
done
grep -q LGPL "$root"/licenses/libsndfile-*/SPDX || fail "libsndfile's licence is not named"
run asr_train --epochs=1 --devices=cpu --out=asr
run asr_transcribe --model=asr "$(find asr -name '*.wav' -print -quit)"
run nas_search --epochs=1 --cells=3 --nodes=1 --train_size=64 --devices=cpu --out=search
run nas_train --genotype=search/genotype.json --epochs=1 --train_size=64 --devices=cpu --out=nas

sed -n 's/.*calling init: //p' loaded.* | sort -u >libraries
grep -qF "$root/bin/../lib/libtorch_cpu.so" libraries || fail "LibTorch was not loaded from the archive"
if grep -vF "$root/" libraries | grep -Ev '/(ld-linux[^/]*|lib(c|m|dl|rt|pthread|util|resolv)\.so[.0-9]*)$|/gconv/'; then
  fail "those libraries came from outside the archive"
fi
