#!/usr/bin/env bash
# Writes the consumer's project for `run`.

: "${root:?the checkout}"

# write_stand_ins FOLDER INSTALL_BASE
# So that nothing is downloaded: the modules that Bazel itself loads, and libraries of the consumer's
# that Tutti has too. rules_cc has only cc/defs.bzl, as its oldest versions do.
write_stand_ins() {
  local name
  for name in rules_{cc,java,license,proto,python} bazel_skylib buildozer protobuf zlib apple_support abseil glog googletest; do
    mkdir -p "$1/$name"
    if [[ -d $root/bazel/stand_ins/$name ]]; then cp -R "$root/bazel/stand_ins/$name" "$1"; fi
    touch "$1/$name"/{BUILD,WORKSPACE}
    echo "module(name = \"$name\")" >"$1/$name/MODULE.bazel"
  done
  rm -r "$1/rules_cc/cc/common"
  for name in abseil glog googletest; do
    echo 'cc_library(name = "own", visibility = ["//visibility:public"])' >"$1/$name/BUILD"
  done
  cp -R "$2/platforms" "$1"
  chmod -R u+w "$1"
  cat >"$1/platforms/MODULE.bazel" <<END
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
  for name in rules_{cc,java,license,proto,python} buildozer protobuf zlib apple_support platforms abseil glog googletest; do
    echo "common --override_module=$name=$1/stand_ins/$name" >>.bazelrc
  done
  for name in rules_cc abseil glog googletest tutti; do echo "bazel_dep(name = \"$name\")"; done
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

# write_project WORK archive|git workspace|bzlmod LIBTORCH
write_project() (
  archive="urls = [\"file://$1/tutti.tar.gz\"], strip_prefix = \"tutti\""
  git="remote = \"file://$1/tutti\", commit = \"$(git -C "$1/tutti" rev-parse HEAD)\""
  cd "$1/project" || exit
  rm -f WORKSPACE MODULE.bazel
  cp "$root/tests/consumer/train.cc" .
  cp "$root/tests/consumer/consumer.BUILD" BUILD
  if [[ $3 == workspace ]]; then
    write_workspace "$1" "$2" "$4" >WORKSPACE
  else
    write_module "$1" "$2" "$4" >MODULE.bazel
  fi
)
