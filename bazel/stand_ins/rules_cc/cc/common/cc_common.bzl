"""Exports the cc_common that Bazel 7 has built in."""

load(":native.bzl", "native_cc_common")

cc_common = native_cc_common
