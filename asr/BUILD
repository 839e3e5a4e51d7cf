load("//bazel:defs.bzl", "tutti_binary", "tutti_library", "tutti_script_test", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "conformer",
    srcs = [
        "conformer.cc",
        "internal/attention.cc",
        "internal/blocks.cc",
        "internal/subsampling.cc",
    ],
    hdrs = [
        "conformer.h",
        "internal/attention.h",
        "internal/blocks.h",
        "internal/padding.h",
        "internal/subsampling.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["//dp"],
)

tutti_library(
    name = "text",
    srcs = [
        "internal/text.cc",
        "internal/tokens.cc",
    ],
    hdrs = [
        "internal/text.h",
        "internal/tokens.h",
    ],
    torch = False,
    deps = ["@abseil//:strings"],
)

tutti_library(
    name = "manifest",
    srcs = ["internal/manifest.cc"],
    hdrs = ["internal/manifest.h"],
    torch = False,
    deps = [
        "//train:files",
        "//train:json",
        "@abseil//:strings",
    ],
)

tutti_library(
    name = "corpus",
    srcs = [
        "internal/batches.cc",
        "internal/corpus.cc",
        "internal/synthetic.cc",
    ],
    hdrs = [
        "internal/batches.h",
        "internal/concurrently.h",
        "internal/corpus.h",
        "internal/synthetic.h",
    ],
    deps = [
        ":manifest",
        "//audio",
        "//device",
        "//train:files",
        "//train:json",
        "//train:program",
        "//train:progress",
        "@abseil//:strings",
    ],
)

tutti_library(
    name = "ctc",
    srcs = ["internal/ctc.cc"],
    hdrs = ["internal/ctc.h"],
)

tutti_library(
    name = "recognizer",
    srcs = [
        "internal/model.cc",
        "internal/model_files.cc",
        "internal/recognizer.cc",
    ],
    hdrs = [
        "internal/model.h",
        "internal/model_files.h",
        "internal/recognizer.h",
    ],
    deps = [
        ":conformer",
        ":corpus",
        ":ctc",
        ":text",
        "//audio",
        "//device",
        "//dp",
        "//train:json",
        "//train:model_folder",
        "//train:precision",
        "@abseil//:strings",
    ],
)

tutti_library(
    name = "trainer",
    srcs = [
        "internal/recipe.cc",
        "internal/train_job.cc",
        "internal/trainer.cc",
    ],
    hdrs = [
        "internal/recipe.h",
        "internal/train_job.h",
        "internal/trainer.h",
    ],
    deps = [
        ":conformer",
        ":corpus",
        ":ctc",
        ":manifest",
        ":recognizer",
        ":text",
        "//device",
        "//dp",
        "//train:logging",
        "//train:metrics",
        "//train:model_folder",
        "//train:precision",
        "//train:progress",
        "//train:ranks",
        "//train:schedule",
        "@abseil//:strings",
    ],
)

tutti_binary(
    name = "train",
    srcs = ["train_main.cc"],
    data = ["@flite"],
    visibility = ["//visibility:public"],
    deps = [
        ":trainer",
        "//device:sim",
        "//dp",
        "//train:precision",
        "//train:program",
        "@abseil//:flags",
        "@abseil//:strings",
        "@bazel_tools//tools/cpp/runfiles",
    ],
)

tutti_binary(
    name = "transcribe",
    srcs = ["transcribe_main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":corpus",
        ":recognizer",
        "//device",
        "//device:sim",
        "//train:model_folder",
        "//train:precision",
        "//train:program",
        "@abseil//:flags",
        "@abseil//:strings",
    ],
)

tutti_test(
    name = "conformer_test",
    gpu = True,
    multi_gpu = True,
    deps = [
        ":conformer",
        "//dp",
        "//tests/support:devices",
    ],
)

tutti_test(
    name = "data_test",
    srcs = [
        "internal/corpus_test.cc",
        "internal/ctc_test.cc",
        "internal/text_test.cc",
    ],
    deps = [
        ":corpus",
        ":ctc",
        ":manifest",
        ":text",
        "//train:files",
        "@abseil//:strings",
    ],
)

tutti_test(
    name = "trainer_test",
    srcs = ["internal/trainer_test.cc"],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":corpus",
        ":recognizer",
        ":trainer",
        "//device",
        "//device:sim",
        "//dp",
        "//tests/support:devices",
        "//train:files",
        "//train:json",
        "//train:model_folder",
    ],
)

PROGRAMS = [
    "testing/common.sh",
    ":train",
    ":transcribe",
    "//dp:launch",
]

tutti_script_test(
    name = "programs_test",
    src = "testing/programs_test.sh",
    data = PROGRAMS + ["@flite"],
)

tutti_script_test(
    name = "demo_test",
    src = "testing/demo_test.sh",
    data = PROGRAMS,
    tags = ["cpu:2"],
)

# Arguments: the highest WER to accept, then flags for the trainer.
tutti_script_test(
    name = "fsdd_short_test",
    src = "testing/fsdd_test.sh",
    args = [
        "15",
        "--epochs=4",
    ],
    data = PROGRAMS,
    tags = [
        "cpu:2",
        "data",
    ],
)

tutti_script_test(
    name = "fsdd_test",
    timeout = "long",
    src = "testing/fsdd_test.sh",
    args = ["3"],
    data = PROGRAMS,
    tags = [
        "cpu:2",
        "data",
        "manual",
        "slow",
    ],
)
