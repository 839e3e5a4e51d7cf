"""Libraries of CUDA kernels."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":defs.bzl", "tutti_library")

_OPTIONS = [
    "--std=c++20",
    "--compiler-options=-fPIC",
    # Machine code for Ampere to Hopper. Later cards compile the newest PTX that they understand.
    "--generate-code=arch=compute_80,code=sm_80",
    "--generate-code=arch=compute_90,code=[sm_90,compute_90]",
    "--generate-code=arch=compute_121,code=compute_121",
    "--Werror=all-warnings",
    "--ptxas-options=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error",
    # Without it the object would not link with a LibTorch for CUDA 12.
    "--legacy-launch-seq",
]

def _cuda_object_impl(ctx):
    context = cc_common.merge_compilation_contexts(compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps])
    source = ctx.actions.declare_file(ctx.label.name + ".cu")
    ctx.actions.write(source, "".join(['#include "tutti/%s/%s"\n' % (ctx.label.package, header) for header in ctx.attr.headers]))
    output = ctx.actions.declare_file(ctx.label.name + ".pic.o")
    ctx.actions.run(
        executable = ctx.file._nvcc,
        arguments = _OPTIONS + ["-I" + folder for folder in context.includes.to_list()] + ["-c", source.path, "-o", output.path],
        inputs = depset([source], transitive = [context.headers]),
        outputs = [output],
        mnemonic = "Nvcc",
        progress_message = "Compiling %{label} for CUDA",
    )
    return [DefaultInfo(files = depset([output]))]

_cuda_object = rule(
    _cuda_object_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "headers": attr.string_list(),
        "_nvcc": attr.label(default = "@tutti_nvcc//:nvcc", allow_single_file = True),
    },
)

def tutti_cuda_kernels(name, hdrs, deps = [], **kwargs):
    """Headers with kernels in the form of internal/ops/cuda/device/kernel.h.

    Under --config=gpu the library also holds their code for GPUs. That fails to compile if a
    kernel spills registers or keeps an array in local memory. CI finds it by its tag.

    Args:
      name: The target's name.
      hdrs: The headers. They must not include LibTorch.
      deps: The libraries of other headers that they include.
      **kwargs: Passed to tutti_library.
    """
    headers = [name + "_headers"]
    private = ["//visibility:private"]
    tutti_library(name = headers[0], hdrs = hdrs, deps = deps + [Label("//internal/ops/cuda/device:kernel")], torch = False, visibility = private)

    # Only a build that needs the object may fetch the compiler.
    _cuda_object(name = name + "_object", headers = hdrs, deps = headers, tags = ["manual"], visibility = private)
    objects = select({Label("//bazel/settings:cuda"): [name + "_object"], "//conditions:default": []})
    tutti_library(name = name, srcs = objects, deps = headers, torch = False, tags = ["cuda_kernels"], **kwargs)
