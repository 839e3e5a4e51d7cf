# The work behind //asr:train.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = [
    "//asr:__pkg__",
    "//asr/internal/model:__pkg__",
])

tutti_library(
    name = "training",
    srcs = [
        "first_hearing.cc",
        "loader.cc",
        "preparation.cc",
        "recipe.cc",
        "speech_task.cc",
        "train_job.cc",
    ],
    hdrs = [
        "first_hearing.h",
        "loader.h",
        "preparation.h",
        "recipe.h",
        "speech_task.h",
        "train_job.h",
    ],
    deps = [
        "//asr:conformer",
        "//asr/internal/corpus",
        "//asr/internal/data",
        "//asr/internal/encoder",
        "//asr/internal/inference",
        "//asr/internal/inference:evaluation",
        "//asr/internal/model",
        "//asr/internal/text:restyle",
        "//asr/internal/text:scoring",
        "//audio",
        "//device",
        "//dp",
        "//dp/collective",
        "//internal/app:chart",
        "//internal/app:program",
        "//internal/io:digest",
        "//internal/io:files",
        "//internal/io:tensors",
        "//internal/job",
        "//internal/trainer",
        "//internal/trainer:random",
        "//internal/trainer:schedule",
        "//train:loader",
        "@tutti_abseil//:strings",
    ],
)

tutti_test(
    name = "training_test",
    srcs = [
        "loading_test.cc",
        "training_test.cc",
    ],
    data = ["//asr:testdata"],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":training",
        "//asr:tones",
        "//asr/internal/data",
        "//asr/internal/inference",
        "//asr/internal/model",
        "//audio",
        "//device",
        "//device:sim",
        "//dp/apply",
        "//tests/support:checks",
        "//tests/support:devices",
        "//tests/support:kernel_switch",
    ],
)
