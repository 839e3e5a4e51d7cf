"""Tutti's dependencies. Bazel fetches only those that a build reaches."""

load(":libtorch.bzl", "libtorch_repository")
load(":nvcc.bzl", "nvcc_repository")
load(":prefix.bzl", "library", "prefix_repository")
load(":sentencepiece.bzl", "sentencepiece_repository")

# Of Boost's 15,000 headers, those that Boost.Context reaches.
_BOOST_CONTEXT = [
    "boost/" + name
    for name in ["assert.hpp", "config", "config.hpp", "context", "core", "cstdint.hpp", "detail", "intrusive_ptr.hpp", "smart_ptr"]
]

def _abseil(package, libs):
    return library(package, ["absl"], ["absl_" + lib for lib in libs])

def declare_repositories(declare, libtorch):
    """Declares one repository for each library. MODULE.bazel lists their names too.

    The prefix keeps them from standing in for a consumer's own, which a WORKSPACE may declare later.

    Args:
      declare: Called with each repository rule and its attributes.
      libtorch: The user's LibTorch, or "".
    """
    declare(libtorch_repository, name = "libtorch", path = libtorch)
    declare(libtorch_repository, name = "libtorch_cuda", path = libtorch, cuda = True)
    declare(prefix_repository, name = "tutti_abseil", libraries = [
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
    declare(prefix_repository, name = "tutti_boost", libraries = [library("context", _BOOST_CONTEXT, ["boost_context"])])
    declare(prefix_repository, name = "tutti_glog", libraries = [
        library("glog", ["glog"], ["glog"], defines = ["GLOG_USE_GLOG_EXPORT"]),
    ])
    declare(prefix_repository, name = "tutti_googletest", libraries = [
        library("gtest", ["gtest", "gmock"], ["gmock", "gtest"]),
        library("gtest_main", ["gtest", "gmock"], ["gmock_main", "gmock", "gtest"]),
    ])
    declare(prefix_repository, name = "tutti_google_benchmark", libraries = [
        library("benchmark", ["benchmark"], ["benchmark"]),
        library("benchmark_main", ["benchmark"], ["benchmark_main", "benchmark"]),
    ])
    declare(prefix_repository, name = "tutti_ffmpeg", environment = "ffmpeg", programs = ["ffmpeg"])
    declare(prefix_repository, name = "tutti_flite", programs = ["flite"])
    declare(prefix_repository, name = "tutti_highway", libraries = [library("hwy", ["hwy"], ["hwy"])])
    declare(prefix_repository, name = "tutti_icu", libraries = [library("common", ["unicode"], ["icuuc"])])
    declare(prefix_repository, name = "tutti_indicators", libraries = [library("indicators", ["indicators"], [])])
    declare(prefix_repository, name = "tutti_libjpeg", libraries = [library("libjpeg", ["turbojpeg.h"], ["turbojpeg"])])
    declare(prefix_repository, name = "tutti_libpng", libraries = [library("libpng", ["png.h", "pngconf.h", "pnglibconf.h"], ["png16"])])
    declare(prefix_repository, name = "tutti_libwebp", libraries = [library("libwebp", ["webp"], ["webpdemux", "webp"])])
    declare(prefix_repository, name = "tutti_llvm", programs = ["clang-tidy"])
    declare(prefix_repository, name = "tutti_mimalloc", libraries = [library("mimalloc", ["mimalloc.h"], ["mimalloc"])])
    declare(prefix_repository, name = "tutti_mpg123", libraries = [library("mpg123", ["mpg123.h", "fmt123.h"], ["mpg123"])])
    declare(prefix_repository, name = "tutti_mpich", environment = "mpich", programs = ["mpiexec", "hydra_pmi_proxy"], libraries = [
        library("mpi", ["mpi.h", "mpi_proto.h", "mpio.h"], ["mpi"], defines = ["MPICH_SKIP_MPICXX"]),
    ])
    declare(prefix_repository, name = "tutti_nlohmann_json", libraries = [library("json", ["nlohmann"], [])])
    declare(nvcc_repository, name = "tutti_nvcc")
    declare(prefix_repository, name = "tutti_ogg", libraries = [library("ogg", ["ogg"], ["ogg"])])
    declare(sentencepiece_repository, name = "tutti_sentencepiece", path = libtorch)
    declare(prefix_repository, name = "tutti_sndfile", libraries = [library("sndfile", ["sndfile.h"], ["sndfile"])])
    declare(prefix_repository, name = "tutti_soxr", libraries = [library("soxr", ["soxr.h"], ["soxr"])])
    declare(prefix_repository, name = "tutti_zlib", libraries = [library("zlib", ["zlib.h", "zconf.h"], ["z"])])
