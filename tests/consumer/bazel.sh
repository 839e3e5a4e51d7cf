#!/usr/bin/env bash
# The consumers that build with Bazel, for `run`.

: "${root:?the checkout}" "${work:?a scratch folder}" "${base:?the pinned tools}" "${with_train:?true or false}"

bazel_prefix=$base

# A Bazel of conda-forge's, without bazelw and every setting of Tutti's.
bazel() {
  local install_base
  install_base=$(dirname "$bazel_prefix"/share/bazel/install/*/A-server.jar)
  (cd "$work/project" && "$bazel_prefix/bin/bazel-real" --output_user_root="$work/bazel-${bazel_prefix##*/}" \
    --install_base="$install_base" --server_javabase="$bazel_prefix/lib/jvm" --max_idle_secs=120 --nohome_rc --nosystem_rc "$@")
}

modules=(rules_{cc,java,license,proto,python,shell} bazel_skylib apple_support buildozer protobuf zlib)

# So that nothing is downloaded: the modules that Bazel itself loads, and libraries of the consumer's
# that Tutti has too. rules_cc has only cc/defs.bzl, as its oldest versions do.
write_stand_ins() {
  local name folder=$work/stand_ins
  rm -rf "$folder"
  for name in "${modules[@]}" abseil glog googletest; do
    mkdir -p "$folder/$name"
    if [[ -d $root/bazel/stand_ins/$name ]]; then cp -R "$root/bazel/stand_ins/$name" "$folder"; fi
    touch "$folder/$name"/{BUILD,WORKSPACE}
    echo "module(name = \"$name\")" >"$folder/$name/MODULE.bazel"
  done
  rm -r "$folder/rules_cc/cc/common"
  if [[ $1 == bazel9 ]]; then
    cp "$root/tests/consumer/cc_rules.bzl" "$folder/rules_cc/cc/defs.bzl"
    echo 'load(":defs.bzl", rule = "cc_library")'$'\n''cc_library = rule' >"$folder/rules_cc/cc/cc_library.bzl"
    mkdir "$folder/rules_shell/shell"
    touch "$folder/rules_shell/shell/BUILD"
    echo 'sh_binary = native.filegroup' >"$folder/rules_shell/shell/sh_binary.bzl"
  fi
  for name in abseil glog googletest; do
    printf '%s\n' 'load("@rules_cc//cc:defs.bzl", "cc_library")' \
      'cc_library(name = "own", visibility = ["//visibility:public"])' >"$folder/$name/BUILD"
    echo 'bazel_dep(name = "rules_cc")' >>"$folder/$name/MODULE.bazel"
  done
  cp -R "$bazel_prefix"/share/bazel/install/*/platforms "$folder"
  chmod -R u+w "$folder"
  cat >"$folder/platforms/MODULE.bazel" <<END
module(name = "platforms", compatibility_level = 1)
use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")
END
}

write_workspace() {
  local name
  echo "common --noenable_bzlmod" >.bazelrc
  for name in rules_{cc,license,python} bazel_skylib; do
    echo "common --override_repository=$name=$1/stand_ins/$name" >>.bazelrc
  done
  for name in abseil glog googletest; do
    echo "local_repository(name = \"$name\", path = \"$1/stand_ins/$name\")"
  done
  if [[ $2 == archive ]]; then
    echo 'load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")'
    echo "http_archive(name = \"tutti\", $archive, sha256 = \"$(sha256sum <"$1/tutti.tar.gz" | cut -c1-64)\")"
  else
    echo 'load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")'
    echo "git_repository(name = \"tutti\", $git)"
  fi
  echo 'load("@tutti//bazel:deps.bzl", "tutti_dependencies")'
  echo "tutti_dependencies(${3:+libtorch = \"$3\"})"
}

write_module() {
  local name
  echo "common --noenable_workspace --lockfile_mode=off" >.bazelrc
  for name in "${modules[@]}" platforms abseil glog googletest; do
    # Bazel 9 refuses to override a module that nothing asks for.
    echo "bazel_dep(name = \"$name\")"
    echo "common --override_module=$name=$1/stand_ins/$name" >>.bazelrc
  done
  echo 'bazel_dep(name = "tutti")'
  if [[ $2 == archive ]]; then
    echo "archive_override(module_name = \"tutti\", $archive)"
  else
    echo "git_override(module_name = \"tutti\", $git)"
  fi
  if [[ -n $3 ]]; then
    echo 'tutti = use_extension("@tutti//bazel:extensions.bzl", "tutti")'
    echo "tutti.libtorch(path = \"$3\")"
  fi
}

# write_project WORK archive|git workspace|bzlmod|bazel9 LIBTORCH
write_project() (
  archive="urls = [\"file://$1/tutti.tar.gz\"], strip_prefix = \"tutti\""
  git="remote = \"file://$1/tutti\", commit = \"$(git -C "$1/tutti" rev-parse HEAD)\""
  cd "$1/project" || exit
  rm -f WORKSPACE MODULE.bazel
  cp "$root"/tests/consumer/{train,resume,faster}.cc "$root/examples/transcribe.cc" .
  cp "$root/tests/consumer/consumer.BUILD" BUILD
  if [[ $3 == workspace ]]; then
    write_workspace "$1" "$2" "$4" >WORKSPACE
  else
    write_module "$1" "$2" "$4" >MODULE.bazel
  fi
)

# analyses LIBTORCH
analyses() {
  write_project "$work" "$source" "$system" "$1"
  bazel build --nobuild "${options[@]}" //:train >"$work/log" 2>&1
}

# The first time that a way of declaring Tutti is used.
check_bazel_messages() {
  local target targets
  fails_with "holds LibTorch 2.1\..*Set LIBTORCH_ROOT" analyses "$(fake_libtorch 2 1)"
  fails_with "project/missing holds no LibTorch.*Set LIBTORCH_ROOT" analyses missing
  warns_once analyses "$(fake_libtorch 9 0)"

  mapfile -t targets < <(sed 's/^/@tutti/' "$root"/tests/released/*/targets.txt | sort -u)
  bazel query --noshow_progress --consistent_labels "visible(//:train, set(${targets[*]}))" >"$work/log"
  for target in "${targets[@]}"; do
    grep -q "${target#@tutti}$" "$work/log" || die "the released $target is no longer public"
  done
}

# A model with random weights finds words in any noise.
transcribes() {
  local model=$root/asr/testdata/parakeet_tdt
  # The header of an AU file with 16-bit samples at 16 kHz.
  printf '.snd\0\0\0\030\377\377\377\377\0\0\0\3\0\0\076\200\0\0\0\1' >"$work/noise.au"
  head -c 32000 "$model/model.safetensors" >>"$work/noise.au"
  bazel run "${options[@]}" //:transcribe -- "$model" "$work/noise.au" >"$work/log"
  grep -qE '^[0-9.]+\s[0-9.]+\s[a-z]+$' "$work/log" || die "the example printed no word"
}

declare -A checked_bazel

# with_bazel SOURCE SYSTEM COMPILER LIBTORCH CUDA: prints what the program did.
with_bazel() {
  local source=$1 system=$2 options fetched external
  bazel_prefix=$base
  [[ $system != bazel9 ]] || bazel_prefix=$("$root/bazel/env/install" bazel_9)
  # Bazel calls its unpacked files corrupt unless they are dated nine years ahead.
  find "$bazel_prefix/share/bazel/install" -type f ! -newermt '+110 months' -exec touch -d '+10 years' {} +
  write_stand_ins "$system"

  options=(--noshow_progress --disk_cache="${base%/env/*}/actions" --incompatible_disallow_empty_glob --incompatible_strict_action_env)
  if [[ $3 == gcc ]]; then
    options+=(--repo_env=CC=gcc --copt=-Werror)
  else
    [[ $system != bazel9 ]] || die "the C++ rules that stand in under Bazel 9 know only GCC"
    options+=(--repo_env=CC="$base/bin/tutti-clang" --repo_env=PATH="$base/bin:$PATH")
    # Its libstdc++ is newer than the system's.
    options+=(--linkopt="-Wl,-rpath,$base/lib" --linkopt=-lpthread)
  fi
  if [[ -z ${checked_bazel[$system]:-} ]]; then check_bazel_messages; fi
  checked_bazel[$system]=true
  [[ -z $5 ]] || options+=(--define=tutti_cuda=true)

  write_project "$work" "$source" "$system" "$([[ $4 == pinned ]] || libtorch_root "$4")"
  bazel run "${options[@]}" //:train
  bazel aquery "${options[@]}" 'inputs(".*train.cc", //:train)' >"$work/log" 2>&1
  tr -d ' \\\n'"'" <"$work/log" | grep -qE -- '-isystemexternal/[^/]*libtorch(_cuda)?/include' ||
    die "LibTorch's headers are no system headers"
  fetched=$(find "$(bazel info "${options[@]}" output_base)/external" -maxdepth 1 -type d -printf '%f\n' |
    grep -E 'tutti_[a-z_]+$' || true)
  [[ -z $fetched ]] || die "Bazel fetched $fetched, and not only LibTorch"

  $with_train || return 0
  bazel run "${options[@]}" //:resume -- "$(mktemp -dp "$work")" >&2
  bazel run "${options[@]}" //:faster >&2
  [[ $source,$system,$4 != git,bzlmod,pinned ]] || transcribes
  # So that the next combination sees what //dp alone fetches.
  external=$(bazel info "${options[@]}" output_base)/external
  bazel shutdown
  rm -rf "$external"/*tutti_[a-z]*
}
