"""The @libtorch repository, over the LibTorch that LIBTORCH_ROOT names."""

load(":prefix.bzl", "BUILD_HEADER", "link_options")

_OLDEST = (2, 10)
_API = "include/torch/csrc/api/include"

_BUILD = """
cc_library(
    name = "libtorch",
    hdrs = glob(["include/**/*.h", "include/**/*.hpp"]),
    includes = ["include", "{api}"],
    linkopts = {cpu},
)

cc_library(
    name = "cuda",
    linkopts = {cuda},
    deps = [":libtorch", "@cuda//:headers"],
)

cc_library(
    name = "nccl",
    hdrs = glob(["nccl/*.h"], allow_empty = True),
    includes = ["nccl"],
    linkopts = {nccl},
    deps = [":cuda"],
)
"""

def _first(paths):
    found = [path for path in paths if path.exists]
    return found[0] if found else None

def _children(folder):
    return folder.readdir() if folder.is_dir else []

def _find_root(ctx):
    value = ctx.getenv("LIBTORCH_ROOT")
    if not value:
        fail("LIBTORCH_ROOT is not set: run ./bazelw, which installs the pinned LibTorch, or set it to your own")
    given = ctx.path(value)
    candidates = [given, given.get_child("torch"), given.get_child("libtorch")]
    candidates += [python.get_child("site-packages/torch") for python in _children(given.get_child("lib"))]
    for root in candidates:
        if root.get_child("lib/libtorch_cpu.so").exists and root.get_child(_API).exists:
            return root
    fail(("LIBTORCH_ROOT=%s holds no LibTorch. Set it to an unpacked LibTorch archive, a conda prefix, " +
          "a Python environment with PyTorch, or its torch folder") % value)

def _check_version(ctx, root):
    header = _first([root.get_child("include/torch/headeronly/version.h"), root.get_child(_API, "torch/version.h")])
    lines = [line.split(" ") for line in ctx.read(header).splitlines() if line.startswith("#define TORCH_VERSION_M")]
    parts = {line[1]: int(line[2]) for line in lines}
    version = (parts["TORCH_VERSION_MAJOR"], parts["TORCH_VERSION_MINOR"])
    if version < _OLDEST:
        fail("%s holds LibTorch %d.%d. Set LIBTORCH_ROOT to %d.%d or newer, or unset it" % ((root,) + version + _OLDEST))

def _find_library(name, folders):
    # Archives add a hash to the names of the libraries that they bundle, and wheels only a version.
    for folder in folders:
        for file in sorted(_children(folder), key = str):
            if file.basename.startswith(name + ".so") or (file.basename.startswith(name + "-") and ".so" in file.basename):
                return [file]
    return []

def _libtorch_repository_impl(ctx):
    root = _find_root(ctx)
    _check_version(ctx, root)

    # A conda prefix holds other libraries' headers too.
    for folder in ["ATen", "c10", "caffe2", "fmt", "torch"]:
        if root.get_child("include", folder).exists:
            ctx.symlink(root.get_child("include", folder), "include/" + folder)

    lib = root.get_child("lib")
    cuda, nccl = [], []
    pinned = ctx.getenv("TUTTI_CUDA_PREFIX")
    if pinned:
        if not lib.get_child("libtorch_cuda.so").exists:
            fail("--config=gpu needs a LibTorch with CUDA, and %s has none. Change or unset LIBTORCH_ROOT" % root)

        # Prefer the copies that this LibTorch loads itself.
        wheels = [package.get_child("lib") for package in _children(root.dirname.get_child("nvidia"))]
        folders = [lib] + wheels + [ctx.path(pinned).get_child("lib")]
        cuda = [lib.get_child("libtorch_cuda.so"), lib.get_child("libc10_cuda.so")] + _find_library("libcudart", folders)
        nccl = _find_library("libnccl", folders)

        # c10d's classes embed NCCL's structs, so the header must match the library if it can.
        ctx.symlink(_first([folder.dirname.get_child("include/nccl.h") for folder in folders]), "nccl/nccl.h")

    ctx.file("BUILD", BUILD_HEADER + _BUILD.format(
        api = _API,
        cpu = link_options([lib.get_child("libtorch_cpu.so"), lib.get_child("libc10.so")]),
        # Nothing refers to libtorch_cuda's symbols, and a program that drops it sees no GPU.
        cuda = link_options(cuda, always_link = True),
        nccl = link_options(nccl),
    ))
    ctx.file("paths.bzl", "INCLUDES = %s\n" % [str(root.get_child("include")), str(root.get_child(_API))])

libtorch_repository = repository_rule(_libtorch_repository_impl)
