load("//bazel:defs.bzl", "tutti_binary", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "audio",
    srcs = [
        "cqt.cc",
        "gammatonegram.cc",
        "inverse_stft.cc",
        "log_mel.cc",
        "mel_spectrogram.cc",
        "mel_stream.cc",
        "mfcc.cc",
        "read.cc",
        "spec_augment.cc",
    ],
    hdrs = [
        "cqt.h",
        "framing.h",
        "gammatonegram.h",
        "inverse_stft.h",
        "log_mel.h",
        "mel_spectrogram.h",
        "mel_stream.h",
        "mfcc.h",
        "read.h",
        "spec_augment.h",
        "stft.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":decoding",
        ":spectra",
        "//kernels:row_random",
    ],
)

tutti_library(
    name = "spectra",
    srcs = [
        "internal/clips.cc",
        "internal/filter_bank.cc",
        "internal/fused.cc",
        "internal/spectrum.cc",
        "stft.cc",
    ],
    hdrs = [
        "framing.h",
        "internal/clips.h",
        "internal/filter_bank.h",
        "internal/fourier.h",
        "internal/fused.h",
        "internal/require.h",
        "internal/spectrum.h",
        "stft.h",
    ],
    deps = [
        ":fused_kernel",
        "//kernels:threads",
    ],
)

tutti_library(
    name = "fused_kernel",
    srcs = [
        "internal/fft_plan.cc",
        "internal/fused_kernel.cc",
    ],
    hdrs = [
        "internal/fft-inl.h",
        "internal/fft_plan.h",
        "internal/fused_kernel.h",
    ],
    torch = False,
    deps = [
        "//kernels:highway_targets",
        "@tutti_highway//:hwy",
    ],
)

tutti_library(
    name = "decoding",
    srcs = [
        "internal/block_reader.cc",
        "internal/container.cc",
        "internal/decoder.cc",
        "internal/ffmpeg.cc",
        "internal/file.cc",
        "internal/resampler.cc",
    ],
    hdrs = [
        "internal/block_reader.h",
        "internal/container.h",
        "internal/decoder.h",
        "internal/ffmpeg.h",
        "internal/file.h",
        "internal/resampler.h",
    ],
    torch = False,
    visibility = ["//asr:__pkg__"],
    deps = [
        "@tutti_sndfile//:sndfile",
        "@tutti_soxr//:soxr",
    ],
)

tutti_binary(
    name = "features",
    srcs = ["tool/main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":tool",
        "//device",
        "//device:sim",
        "//train:logging",
        "//train:program",
        "@tutti_abseil//:flags",
    ],
)

tutti_library(
    name = "tool",
    srcs = [
        "tool/convert.cc",
        "tool/extractor.cc",
        "tool/jobs.cc",
    ],
    hdrs = [
        "tool/convert.h",
        "tool/extractor.h",
        "tool/jobs.h",
    ],
    deps = [
        ":audio",
        ":decoding",
        ":picture",
        ":spectra",
        "//device",
        "//dp/apply",
        "//train:files",
        "//train:logging",
        "//train:program",
        "//train:progress",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "picture",
    srcs = [
        "tool/canvas.cc",
        "tool/picture.cc",
    ],
    hdrs = [
        "tool/canvas.h",
        "tool/picture.h",
    ],
    torch = False,
    deps = ["@tutti_libpng//:libpng"],
)

tutti_library(
    name = "test_util",
    testonly = True,
    hdrs = [
        "test_files.h",
        "test_util.h",
    ],
    deps = [
        "@tutti_googletest//:gtest",
        "@tutti_sndfile//:sndfile",
    ],
)

tutti_test(
    name = "audio_test",
    srcs = [
        "fused_test.cc",
        "golden_test.cc",
        "modules_test.cc",
        "options_test.cc",
        "replicas_test.cc",
        "transforms_test.cc",
    ],
    data = [
        "testdata/golden.jsonl",
        "testdata/golden.safetensors",
    ],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":audio",
        ":spectra",
        ":test_util",
        "//device:sim",
        "//dp",
        "//tests/support:devices",
        "//train:json",
        "//train:precision",
        "//train:safetensors",
        "@tutti_highway//:hwy",
    ],
)

tutti_test(
    name = "read_test",
    deps = [
        ":audio",
        ":test_util",
        "@tutti_sndfile//:sndfile",
    ],
)

tutti_test(
    name = "formats_test",
    tags = ["data"],
    deps = [
        ":audio",
        ":test_util",
    ],
)

tutti_test(
    name = "features_test",
    srcs = ["tool/features_test.cc"],
    data = [":features"],
    deps = [
        ":audio",
        ":test_util",
        "@tutti_libpng//:libpng",
    ],
)
