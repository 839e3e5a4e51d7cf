#!/usr/bin/env bash
# Writes compile_commands.json at the root of the checkout. Arguments are passed to the build.
set -euo pipefail
cd "${BUILD_WORKSPACE_DIRECTORY:?run this with ./bazelw run //:compile_commands}"

build=$(./bazelw build --config=separate "$@" //... --show_result=100000 --output_groups=compile_commands \
  --aspects=//bazel/internal:aspects.bzl%compile_commands 2>&1) || {
  echo "$build" >&2
  exit 1
}
directory=$(./bazelw info "$@" execution_root)
mapfile -t fragments < <(grep -o 'bazel-[^ ]*\.compile_command$' <<<"$build" | sort -u)
entries=$(cat "${fragments[@]}")
entries=${entries//@DIRECTORY@/"$directory"}
printf '[\n%s\n]\n' "${entries%,}" >compile_commands.json
echo "Wrote ${#fragments[@]} entries to $PWD/compile_commands.json"
