"""Exports the CcInfo that Bazel 7 has built in."""

load(":native.bzl", "NativeCcInfo")

CcInfo = NativeCcInfo
