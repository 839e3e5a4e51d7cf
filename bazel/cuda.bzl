"""Libraries of CUDA kernels."""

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

# Not CcInfo: consumers load this file, and their rules_cc may be too old to export it.
_HeadersInfo = provider(doc = "The headers of a library and of its dependencies.", fields = ["files"])

def _headers_of(deps):
    return [dep[_HeadersInfo].files for dep in deps]

def _headers_impl(_, ctx):
    return [_HeadersInfo(files = depset(ctx.rule.files.hdrs, transitive = _headers_of(ctx.rule.attr.deps)))]

_headers = aspect(_headers_impl, attr_aspects = ["deps"])

def _cuda_object_impl(ctx):
    links = []
    for header in depset(transitive = _headers_of(ctx.attr.deps)).to_list():
        links.append(ctx.actions.declare_file("%s/tutti/%s/%s" % (ctx.label.name, header.owner.package, header.basename)))
        ctx.actions.symlink(output = links[-1], target_file = header)
    source = ctx.actions.declare_file(ctx.label.name + "/kernels.cu")
    ctx.actions.write(source, "".join(['#include "tutti/%s/%s"\n' % (ctx.label.package, header) for header in ctx.attr.headers]))
    output = ctx.actions.declare_file(ctx.label.name + (".ptx" if ctx.attr.ptx else ".pic.o"))
    options = ["--std=c++20", "--gpu-architecture=compute_80", "--ptx"] if ctx.attr.ptx else _OPTIONS + ["-c"]
    ctx.actions.run(
        executable = ctx.file._nvcc,
        arguments = options + ["-I" + source.dirname, source.path, "-o", output.path],
        inputs = [source] + links,
        outputs = [output],
        mnemonic = "Nvcc",
        progress_message = "Compiling %{label} for CUDA",
    )
    return [DefaultInfo(files = depset([output]))]

_cuda_object = rule(
    _cuda_object_impl,
    attrs = {
        "deps": attr.label_list(aspects = [_headers]),
        "headers": attr.string_list(),
        "ptx": attr.bool(),
        "_nvcc": attr.label(default = "@tutti_nvcc//:nvcc", allow_single_file = True),
    },
)

def tutti_cuda_kernels(name, hdrs, deps = [], **kwargs):
    """Headers with kernels in the form of internal/ops/cuda/device/kernel.h.

    Under --config=gpu the library also holds their code for GPUs. That fails to compile if a
    kernel spills registers or keeps an array in local memory. CI finds it by its tag.
    <name>_ptx is their PTX, for tests to read.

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
    _cuda_object(name = name + "_ptx", headers = hdrs, deps = headers, ptx = True, tags = ["manual"], visibility = [Label("//internal/ops/cuda:__pkg__")])
    objects = select({Label("//bazel/settings:cuda"): [name + "_object"], "//conditions:default": []})
    tutti_library(name = name, srcs = objects, deps = headers, torch = False, tags = ["cuda_kernels"], **kwargs)
