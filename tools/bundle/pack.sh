#!/usr/bin/env bash
# Packs tests and benchmarks with their libraries, but without LibTorch, for a host with no Bazel.
# Bazel passes KIND:PATH for each program; the user's last argument is the archive to write.
set -euo pipefail

programs=()
while [[ ${1:-} =~ ^(gtest|kernels|worker|benchmark|cpu|gpu|multi_gpu): ]]; do
  programs+=("$1")
  shift
done
if [[ $# -gt 1 ]]; then
  echo "usage: ./bazelw run --config=gpu //tools/bundle -- [ARCHIVE.tar.gz]" >&2
  exit 1
fi
archive=$(cd "${BUILD_WORKING_DIRECTORY:?run this with ./bazelw run}" && realpath -m "${1:-tutti-bundle.tar.gz}")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
bundle=$stage/tutti-bundle

mkdir -p "$bundle/lib"
cp -RL .. "$bundle/runfiles"
chmod -R u+w "$bundle"
rm -rf "$bundle/runfiles/MANIFEST" "$bundle/runfiles/tutti/tools/bundle"
cp -L tools/bundle/run.sh "$bundle/run"
cp -L tools/bundle/report.sh "$bundle/report"
printf '%s\n' "${programs[@]}" >"$bundle/programs"

# LibTorch, CUDA and NCCL lie in other prefixes, and come from the host's PyTorch.
mapfile -t executables < <(find -L .. -type f -perm -u+x)
{ ldd "${executables[@]}" 2>/dev/null || true; } | awk -v prefix="${TUTTI_PREFIX:?}/" 'index($3, prefix) == 1 && !seen[$1]++ { print $3 }' |
  xargs -r cp -Lf --target-directory="$bundle/lib"
find "$bundle/lib" "$bundle/runfiles" -type f -perm -u+x -exec "$TUTTI_PREFIX/bin/strip" --strip-unneeded {} + 2>/dev/null || true

# Names this build in its report.
(cd "$bundle" && find . -type f -print0 | sort -z | xargs -0 cat) | sha256sum | cut -c1-12 >"$stage/build"
mv "$stage/build" "$bundle/build"

tar -C "$stage" -czf "$archive" tutti-bundle
echo "Wrote $archive ($(($(stat -c %s "$archive") / 1000000)) MB). Unpack it and start tutti-bundle/report."
