"""Declares Tutti's dependencies, over the prefixes that bazelw installs."""

load("//bazel/internal:libtorch.bzl", "libtorch_repository")
load("//bazel/internal:prefix.bzl", "library", "prefix_repository")

def _abseil(package, libs):
    return library(package, ["absl"], ["absl_" + lib for lib in libs])

def tutti_dependencies():
    """Declares one repository for each library."""
    libtorch_repository(name = "libtorch")
    prefix_repository(
        name = "cuda",
        variable = "TUTTI_CUDA_PREFIX",
        optional = True,
        subdirectory = "targets/x86_64-linux",
        libraries = [library("headers", ["."], [])],
    )
    prefix_repository(name = "abseil", libraries = [
        _abseil("strings", ["strings", "strings_internal", "str_format_internal", "int128", "base", "throw_delegate", "raw_logging_internal"]),
        _abseil("flags", [
            "flags_commandlineflag",
            "flags_commandlineflag_internal",
            "flags_config",
            "flags_internal",
            "flags_marshalling",
            "flags_parse",
            "flags_program_name",
            "flags_reflection",
            "flags_usage",
            "flags_usage_internal",
            "hash",
            "raw_hash_set",
            "strings",
            "synchronization",
        ]),
    ])
    prefix_repository(name = "glog", libraries = [
        library("glog", ["glog"], ["glog"], defines = ["GLOG_USE_GLOG_EXPORT"]),
    ])
    prefix_repository(name = "googletest", libraries = [
        library("gtest", ["gtest", "gmock"], ["gmock", "gtest"]),
        library("gtest_main", ["gtest", "gmock"], ["gmock_main", "gmock", "gtest"]),
    ])
    prefix_repository(name = "google_benchmark", libraries = [
        library("benchmark", ["benchmark"], ["benchmark"]),
        library("benchmark_main", ["benchmark"], ["benchmark_main", "benchmark"]),
    ])
    prefix_repository(name = "flite", programs = ["flite"])
    prefix_repository(name = "highway", libraries = [library("hwy", ["hwy"], ["hwy"])])
    prefix_repository(name = "icu", libraries = [library("common", ["unicode"], ["icuuc"])])
    prefix_repository(name = "indicators", libraries = [library("indicators", ["indicators"], [])])
    prefix_repository(name = "libpng", libraries = [library("libpng", ["png.h", "pngconf.h", "pnglibconf.h"], ["png16"])])
    prefix_repository(name = "llvm", programs = ["clang-tidy"])
    prefix_repository(name = "mimalloc", libraries = [library("mimalloc", [], ["mimalloc"], always_link = True)])
    prefix_repository(name = "nlohmann_json", libraries = [library("json", ["nlohmann"], [])])
    prefix_repository(name = "sentencepiece", libraries = [
        library("sentencepiece", ["sentencepiece_processor.h", "sentencepiece_trainer.h"], ["sentencepiece_train", "sentencepiece"]),
    ])
    prefix_repository(name = "sndfile", libraries = [library("sndfile", ["sndfile.h"], ["sndfile"])])
    prefix_repository(name = "soxr", libraries = [library("soxr", ["soxr.h"], ["soxr"])])
    prefix_repository(name = "zlib", libraries = [library("zlib", ["zlib.h", "zconf.h"], ["z"])])
