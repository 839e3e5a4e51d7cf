load("//bazel:defs.bzl", "tutti_script")

# GoogleTest binaries, benchmarks, and scripts by the hardware that they need.
PROGRAMS = {
    "//asr:conformer_test": "gtest",
    "//asr/internal/heads:heads_test": "gtest",
    "//asr/internal/model:model_test": "gtest",
    "//asr/internal/training:training_test": "gtest",
    "//audio/tests:audio_test": "gtest",
    "//benchmarks/asr": "benchmark",
    "//benchmarks/asr:heads": "benchmark",
    "//benchmarks/audio": "benchmark",
    "//benchmarks/device:device_benchmark": "benchmark",
    "//benchmarks/dp:checkpoint": "benchmark",
    "//benchmarks/dp:dp_benchmark": "benchmark",
    "//benchmarks/nas": "benchmark",
    "//device:policy_test": "gtest",
    "//dp:dp_test": "gtest",
    "//dp/apply:apply_test": "gtest",
    "//dp/collective:collective_test": "gtest",
    "//dp/transfer:transfer_test": "gtest",
    "//internal/ops:ops_test": "gtest",
    "//internal/trainer:run_test": "gtest",
    "//kernels:kernels_test": "gtest",
    "//nas:nas_test": "gtest",
    "//nas/internal/search:search_test": "gtest",
    "//tests:founding_cases_test": "gtest",
    "//tests/processes:agree_test": "cpu",
    "//tests/processes:gpu_test": "gpu",
    "//tests/processes:multi_gpu_test": "multi_gpu",
    "//train:train_test": "gtest",
}

tutti_script(
    name = "bundle",
    testonly = True,
    src = "pack.sh",
    args = ["%s:$(rootpath %s)" % (kind, label) for label, kind in PROGRAMS.items()],
    data = PROGRAMS.keys() + ["run.sh"],
)
