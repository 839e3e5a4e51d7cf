load("//bazel:defs.bzl", "tutti_script", "tutti_script_test")

# GoogleTest binaries, benchmarks, scripts by the hardware that they need, and Tutti's side of
# benchmarks/compare. The tests of the kind "kernels" also run under compute-sanitizer.
PROGRAMS = {
    "//asr:conformer_test": "kernels",
    "//asr:transcriber_test": "gtest",
    "//asr/internal/heads:heads_test": "gtest",
    "//asr/internal/model:model_test": "gtest",
    "//asr/internal/training:training_test": "gtest",
    "//audio/tests:audio_test": "gtest",
    "//audio/tests:gpu_kernels_test": "kernels",
    "//benchmarks/asr": "benchmark",
    "//benchmarks/asr:heads": "benchmark",
    "//benchmarks/audio": "benchmark",
    "//benchmarks/device:device_benchmark": "benchmark",
    "//benchmarks/dp:checkpoint": "benchmark",
    "//benchmarks/dp:dp_benchmark": "benchmark",
    "//benchmarks/nas": "benchmark",
    "//benchmarks/yardstick:worker": "worker",
    "//device:policy_test": "gtest",
    "//dp:dp_test": "gtest",
    "//dp/apply:apply_test": "gtest",
    "//dp/collective:collective_test": "gtest",
    "//dp/transfer:transfer_test": "gtest",
    "//internal/ops:ops_test": "gtest",
    "//internal/ops/cuda:cuda_test": "kernels",
    "//internal/ops/cuda/images:images_test": "kernels",
    "//internal/trainer:run_test": "gtest",
    "//kernels:kernels_test": "gtest",
    "//nas:nas_test": "gtest",
    "//nas/internal/search:search_test": "gtest",
    "//tests:founding_cases_test": "gtest",
    "//tests/processes:agree_test": "cpu",
    "//tests/processes:gpu_test": "gpu",
    "//tests/processes:multi_gpu_test": "multi_gpu",
    "//tests/python_models:python_model_test": "gtest",
    "//train:train_test": "gtest",
}

tutti_script(
    name = "bundle",
    testonly = True,
    src = "pack.sh",
    args = ["%s:$(rootpath %s)" % (kind, label) for label, kind in PROGRAMS.items()],
    data = PROGRAMS.keys() + [
        "report.sh",
        "run.sh",
        "//benchmarks/yardstick:scripts",
    ],
)

tutti_script_test(
    name = "run_test",
    src = "run_test.sh",
    data = [
        "report.sh",
        "run.sh",
        "//tests/support:programs.sh",
    ],
)
