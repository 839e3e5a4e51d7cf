load("//bazel:defs.bzl", "tutti_binary", "tutti_fuzzer", "tutti_library", "tutti_script_test", "tutti_test")

package(default_visibility = ["//benchmarks:__subpackages__"])

tutti_library(
    name = "conformer",
    srcs = [
        "conformer.cc",
        "internal/attention.cc",
        "internal/blocks.cc",
        "internal/linear.cc",
        "internal/subsampling.cc",
    ],
    hdrs = [
        "conformer.h",
        "internal/attention.h",
        "internal/blocks.h",
        "internal/linear.h",
        "internal/padding.h",
        "internal/subsampling.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//device",
        "//dp",
        "//kernels:layers",
    ],
)

tutti_library(
    name = "transducer",
    srcs = [
        "internal/joint.cc",
        "internal/transducer_head.cc",
        "internal/transducer_search.cc",
        "transducer.cc",
    ],
    hdrs = [
        "hypothesis.h",
        "internal/head.h",
        "internal/joint.h",
        "internal/search_paths.h",
        "internal/transducer_head.h",
        "internal/transducer_search.h",
        "transducer.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":conformer",
        "//kernels:layers",
        "//kernels:transducer_parts",
    ],
)

tutti_library(
    name = "text",
    srcs = ["internal/text.cc"],
    hdrs = ["internal/text.h"],
    torch = False,
    visibility = ["//asr:__subpackages__"],
    deps = [
        "@tutti_abseil//:strings",
        "@tutti_icu//:common",
    ],
)

tutti_library(
    name = "tokens",
    srcs = [
        "internal/pieces.cc",
        "internal/tokens.cc",
    ],
    hdrs = [
        "internal/pieces.h",
        "internal/tokens.h",
    ],
    torch = False,
    deps = [
        ":text",
        "@tutti_abseil//:strings",
        "@tutti_sentencepiece//:sentencepiece",
    ],
)

tutti_library(
    name = "transcript",
    srcs = [
        "internal/scoring.cc",
        "internal/transcript.cc",
    ],
    hdrs = [
        "internal/scoring.h",
        "internal/transcript.h",
    ],
    torch = False,
    deps = [
        ":text",
        "//train:json",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "model",
    srcs = [
        "internal/ctc.cc",
        "internal/model.cc",
        "internal/recipe.cc",
    ],
    hdrs = [
        "internal/ctc.h",
        "internal/model.h",
        "internal/recipe.h",
    ],
    deps = [
        ":conformer",
        ":tokens",
        ":transducer",
        "//audio",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "model_files",
    srcs = [
        "internal/model_files.cc",
        "internal/parakeet_config.cc",
        "internal/parakeet_weights.cc",
    ],
    hdrs = [
        "internal/model_files.h",
        "internal/model_limits.h",
        "internal/parakeet.h",
    ],
    deps = [
        ":model",
        "//train:files",
        "//train:json",
        "//train:model_folder",
        "//train:safetensors",
    ],
)

tutti_library(
    name = "clips",
    srcs = [
        "internal/batches.cc",
        "internal/clips.cc",
        "internal/synthetic.cc",
        "internal/windows.cc",
    ],
    hdrs = [
        "internal/batches.h",
        "internal/clips.h",
        "internal/synthetic.h",
        "internal/windows.h",
    ],
    deps = [
        "//asr/corpus",
        "//audio",
        "//audio:decoding",
        "//device",
        "//train:concurrently",
        "//train:files",
        "//train:json",
        "//train:progress",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "recognizer",
    srcs = [
        "internal/recognizer.cc",
        "internal/transcriber.cc",
    ],
    hdrs = [
        "internal/recognizer.h",
        "internal/transcriber.h",
    ],
    deps = [
        ":clips",
        ":conformer",
        ":model",
        ":model_files",
        ":transcript",
        ":transducer",
        "//asr/corpus",
        "//device",
        "//dp",
        "//kernels:row_random",
        "//train:precision",
        "//train:progress",
        "//train:signals",
    ],
)

tutti_library(
    name = "trainer",
    srcs = [
        "internal/loader.cc",
        "internal/preparation.cc",
        "internal/speech_task.cc",
        "internal/train_job.cc",
    ],
    hdrs = [
        "internal/loader.h",
        "internal/preparation.h",
        "internal/speech_task.h",
        "internal/train_job.h",
    ],
    deps = [
        ":clips",
        ":model",
        ":model_files",
        ":recognizer",
        ":transcript",
        "//asr/corpus",
        "//device",
        "//dp",
        "//train:chart",
        "//train:digest",
        "//train:files",
        "//train:logging",
        "//train:model_folder",
        "//train:optimizer",
        "//train:program",
        "//train:random",
        "//train:ranks",
        "//train:run",
        "//train:schedule",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "decoding_flags",
    srcs = ["internal/decoding_flags.cc"],
    hdrs = ["internal/decoding_flags.h"],
    deps = [
        ":recognizer",
        "//device",
        "//device:sim",
        "//train:precision",
        "//train:program",
        "@tutti_abseil//:flags",
    ],
)

tutti_binary(
    name = "train",
    srcs = ["train_main.cc"],
    data = ["@tutti_flite//:flite"],
    visibility = ["//visibility:public"],
    deps = [
        ":trainer",
        "//device:sim",
        "//train:flags",
        "//train:program",
        "@bazel_tools//tools/cpp/runfiles",
        "@tutti_abseil//:flags",
    ],
)

tutti_binary(
    name = "transcribe",
    srcs = ["transcribe_main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":decoding_flags",
        ":recognizer",
        "//train:files",
        "//train:logging",
        "//train:program",
        "@tutti_abseil//:flags",
    ],
)

tutti_binary(
    name = "evaluate",
    srcs = ["evaluate_main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":decoding_flags",
        ":recognizer",
        "//asr/corpus",
        "//train:program",
        "@tutti_abseil//:flags",
    ],
)

tutti_library(
    name = "tones",
    testonly = True,
    srcs = ["testing/tones.cc"],
    hdrs = ["testing/tones.h"],
    deps = [
        ":model",
        ":text",
        ":trainer",
        "@tutti_googletest//:gtest",
        "@tutti_sndfile//:sndfile",
    ],
)

tutti_test(
    name = "conformer_test",
    srcs = [
        "conformer_test.cc",
        "internal/heads_test.cc",
        "transducer_test.cc",
    ],
    data = ["testdata/rnnt_loss.safetensors"],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":conformer",
        ":model",
        ":transducer",
        "//dp",
        "//kernels:transducer_loss",
        "//tests/support:checks",
        "//tests/support:devices",
        "//train:safetensors",
    ],
)

tutti_test(
    name = "text_test",
    srcs = ["internal/text_test.cc"],
    torch = False,
    deps = [
        ":text",
        ":tokens",
        ":transcript",
        "@tutti_abseil//:strings",
    ],
)

tutti_test(
    name = "trainer_test",
    srcs = [
        "internal/loading_test.cc",
        "internal/model_test.cc",
        "internal/training_test.cc",
    ],
    data = glob(["testdata/parakeet/*"]),
    gpu = True,
    multi_gpu = True,
    deps = [
        ":clips",
        ":model",
        ":model_files",
        ":recognizer",
        ":tones",
        ":trainer",
        ":transducer",
        "//audio",
        "//device",
        "//device:sim",
        "//dp",
        "//tests/support:checks",
        "//tests/support:devices",
        "//train:files",
        "//train:json",
        "//train:safetensors",
    ],
)

tutti_fuzzer(
    name = "config_fuzzer",
    src = "internal/config_fuzzer.cc",
    seeds = "testdata/seeds",
    deps = [":model_files"],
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
    data = PROGRAMS + glob(["testdata/parakeet/*"]) + ["@tutti_flite//:flite"],
)

tutti_script_test(
    name = "resume_test",
    src = "testing/resume_test.sh",
    data = PROGRAMS + ["@tutti_flite//:flite"],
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
