load("//bazel:defs.bzl", "tutti_binary", "tutti_library", "tutti_script_test", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "conformer",
    srcs = ["conformer.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":declarations",
        "//asr/internal/encoder",
        "//device",
        "//dp",
        "//kernels:row_random",
    ],
)

tutti_library(
    name = "transducer",
    srcs = ["transducer.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":conformer",
        ":declarations",
        "//asr/internal/heads",
    ],
)

tutti_library(
    name = "transcriber",
    srcs = ["transcriber.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":transcriber_declarations",
        "//asr/internal/inference",
        "//audio",
    ],
)

tutti_library(
    name = "transcript",
    srcs = ["transcript.cc"],
    hdrs = ["transcript.h"],
    torch = False,
    visibility = ["//asr:__subpackages__"],
    deps = [
        "//asr/internal/text:unicode",
        "//internal/io:escape",
        "//internal/io:json",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "hypothesis",
    hdrs = ["hypothesis.h"],
    torch = False,
    visibility = ["//asr:__subpackages__"],
)

# Lets the internal packages name the public types without a cycle.
tutti_library(
    name = "declarations",
    hdrs = [
        "conformer.h",
        "transducer.h",
    ],
    visibility = ["//asr:__subpackages__"],
    deps = [":hypothesis"],
)

tutti_library(
    name = "transcriber_declarations",
    hdrs = ["transcriber.h"],
    visibility = ["//asr:__subpackages__"],
    deps = [
        ":transcript",
        "//device",
    ],
)

tutti_binary(
    name = "train",
    srcs = ["train_main.cc"],
    data = ["@tutti_flite//:flite"],
    visibility = ["//visibility:public"],
    deps = [
        "//asr/internal/training",
        "//device:sim",
        "//internal/app:program",
        "//internal/trainer:flags",
        "@bazel_tools//tools/cpp/runfiles",
        "@tutti_abseil//:flags",
    ],
)

tutti_binary(
    name = "transcribe",
    srcs = ["transcribe_main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":transcriber",
        "//asr/internal/inference:decoding_flags",
        "//internal/app:program",
        "//internal/io:escape",
        "//internal/io:files",
        "@tutti_abseil//:flags",
    ],
)

tutti_binary(
    name = "evaluate",
    srcs = ["evaluate_main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//asr/internal/corpus",
        "//asr/internal/inference:decoding_flags",
        "//asr/internal/inference:evaluation",
        "//internal/app:program",
        "//internal/io:escape",
        "@tutti_abseil//:flags",
    ],
)

tutti_library(
    name = "tones",
    testonly = True,
    srcs = ["testing/tones.cc"],
    hdrs = ["testing/tones.h"],
    visibility = ["//asr:__subpackages__"],
    deps = [
        "//asr/internal/model",
        "//asr/internal/text:unicode",
        "//asr/internal/training",
        "@tutti_googletest//:gtest",
        "@tutti_sndfile//:sndfile",
    ],
)

filegroup(
    name = "testdata",
    srcs = glob([
        "testdata/parakeet*/*",
        "testdata/*_loss.safetensors",
    ]),
    visibility = ["//asr:__subpackages__"],
)

tutti_test(
    name = "conformer_test",
    srcs = [
        "conformer_test.cc",
        "kernels_test.cc",
        "transducer_test.cc",
    ],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":conformer",
        ":transducer",
        "//device:sim",
        "//dp",
        "//kernels:row_random",
        "//kernels:transducer_loss",
        "//tests/support:checks",
        "//tests/support:devices",
        "//tests/support:kernel_switch",
        "//tests/support:own_terms",
    ],
)

tutti_test(
    name = "transcriber_test",
    data = [":testdata"],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":tones",
        ":transcriber",
        "//asr/internal/inference",
        "//audio",
        "//device:sim",
        "//internal/io:json",
        "//internal/io:tensors",
        "//tests/support:checks",
        "//tests/support:devices",
        "//train:autocast",
    ],
)

PROGRAMS = [
    "testing/common.sh",
    ":evaluate",
    ":train",
    ":transcribe",
    "//dp:launch",
    "//tests/support:programs.sh",
]

tutti_script_test(
    name = "programs_test",
    src = "testing/programs_test.sh",
    data = PROGRAMS + [
        ":testdata",
        "@tutti_flite//:flite",
    ],
)

tutti_script_test(
    name = "adaptation_test",
    src = "testing/adaptation_test.sh",
    data = PROGRAMS + [
        ":testdata",
        "@tutti_flite//:flite",
    ],
)

tutti_script_test(
    name = "resume_test",
    src = "testing/resume_test.sh",
    data = PROGRAMS + ["@tutti_flite//:flite"],
)

tutti_script_test(
    name = "shards_test",
    src = "testing/shards_test.sh",
    data = PROGRAMS + [
        "//tests/support:shards.sh",
        "@tutti_flite//:flite",
    ],
)

tutti_script_test(
    name = "fsdd_shards_test",
    src = "testing/shards_test.sh",
    args = ["fsdd"],
    data = PROGRAMS + ["//tests/support:shards.sh"],
    tags = [
        "cpu:2",
        "data",
    ],
)

tutti_script_test(
    name = "changed_audio_test",
    src = "testing/changed_audio_test.sh",
    data = PROGRAMS + ["@tutti_flite//:flite"],
)

tutti_script_test(
    name = "stopping_test",
    src = "testing/stopping_test.sh",
    data = PROGRAMS + [
        "//tests/support:stopping.sh",
        "@tutti_flite//:flite",
    ],
)

tutti_script_test(
    name = "demo_test",
    src = "testing/demo_test.sh",
    data = PROGRAMS,
    tags = ["cpu:2"],
)

tutti_script_test(
    name = "corpora_test",
    src = "testing/corpora_test.sh",
    data = PROGRAMS,
    tags = ["data"],
)

# The slow ones run only by name.
[tutti_script_test(
    name = name,
    timeout = "eternal" if slow else "moderate",
    src = "testing/accuracy_test.sh",
    args = args.split(" "),
    data = PROGRAMS,
    tags = [
        "cpu:2",
        "data",
    ] + (["manual"] if slow else []),
) for name, slow, args in [
    ("fsdd_short_test", False, "fsdd 15 --epochs=4"),
    ("fsdd_test", True, "fsdd 3"),
    ("fsdd_transducer_test", True, "fsdd 3 --head=transducer"),
    ("an4_test", True, "an4 10 --preset=an4"),
]]

# tests/versions/run gives it a Python.
tutti_script_test(
    name = "torchrun_test",
    timeout = "eternal",
    src = "testing/torchrun_test.sh",
    data = PROGRAMS,
    tags = [
        "cpu:2",
        "data",
        "manual",
    ],
)
