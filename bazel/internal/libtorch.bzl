"""A repository over the user's LibTorch, or else the pinned one."""

load(":environment.bzl", "pinned_prefix")
load(":prefix.bzl", "BUILD_HEADER", "link_options")

_API = "include/torch/csrc/api/include"

_WHAT_TO_SET = "Set LIBTORCH_ROOT, or the path that you give Tutti in WORKSPACE or MODULE.bazel, to "

# Without the feature, rules_cc 0.2 passes `includes` as -I, and users see the headers' warnings.
_BUILD = """
cc_library(
    name = "libtorch",
    hdrs = glob(["include/**/*.h", "include/**/*.hpp"], allow_empty = True),
    features = ["system_include_paths"],
    includes = ["include", "{api}"],
    linkopts = {cpu},
)
"""

_CUDA_BUILD = """
cc_library(
    name = "cuda",
    hdrs = glob(["cuda/**"], allow_empty = True),
    features = ["system_include_paths"],
    includes = ["cuda"],
    linkopts = {cuda},
    deps = [":libtorch"],
)

cc_library(
    name = "nccl",
    hdrs = ["nccl/nccl.h"],
    features = ["system_include_paths"],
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

def users_libtorch(ctx):
    """Finds the LibTorch that the user named.

    Args:
      ctx: The context of a repository rule with a `path` attribute.

    Returns:
      The folder above its lib and include folders, or None if the user named none.
    """
    value = ctx.getenv("LIBTORCH_ROOT") or ctx.attr.path
    if not value:
        return None
    given = ctx.path(value) if value.startswith("/") else ctx.workspace_root.get_child(value)
    candidates = [given, given.get_child("torch"), given.get_child("libtorch")]
    candidates += [python.get_child("site-packages/torch") for python in _children(given.get_child("lib"))]
    for root in candidates:
        if root.get_child("lib/libtorch_cpu.so").exists and root.get_child(_API).exists:
            return root
    fail("%s holds no LibTorch. %san unpacked LibTorch archive, a conda prefix, a Python environment with PyTorch, or its torch folder" %
         (given, _WHAT_TO_SET))

def _defines(ctx, header):
    lines = [line.split(" ") for line in ctx.read(header).splitlines() if line.startswith("#define ")]
    return {line[1]: line[-1].strip('"') for line in lines}

def _numbers(version):
    return [int(part) for part in version.split(".")]

def _check_version(ctx, root):
    ours = _defines(ctx, Label("//internal/base:libtorch.h"))
    oldest, newest = ours["TUTTI_OLDEST_LIBTORCH"], ours["TUTTI_NEWEST_LIBTORCH"]
    header = _first([root.get_child("include/torch/headeronly/version.h"), root.get_child(_API, "torch/version.h")])
    if not header:
        fail("%s holds a LibTorch without a version header. %s%s or newer" % (root, _WHAT_TO_SET, oldest))
    version = "{TORCH_VERSION_MAJOR}.{TORCH_VERSION_MINOR}".format(**_defines(ctx, header))
    if _numbers(version) < _numbers(oldest):
        fail("%s holds LibTorch %s. %s%s or newer, or to nothing for the pinned one" % (root, version, _WHAT_TO_SET, oldest))
    if _numbers(version) > _numbers(newest):
        # buildifier: disable=print
        print("Warning: LibTorch %s is newer than %s, the newest that Tutti was tested with. Check your model with dp::verify." % (version, newest))

def _find_library(name, folders):
    # Archives add a hash to the names of the libraries that they bundle, and wheels only a version.
    for folder in folders:
        for file in sorted(_children(folder), key = str):
            if file.basename.startswith(name + ".so") or (file.basename.startswith(name + "-") and ".so" in file.basename):
                return [file]
    return []

def _cuda_targets(ctx, root):
    lib = root.get_child("lib")
    if not lib.get_child("libtorch_cuda.so").exists:
        fail("A GPU build needs a LibTorch with CUDA, and %s has none. %sone that has, or to nothing for the pinned one" % (root, _WHAT_TO_SET))

    # LibTorch's headers include CUDA's, which it does not ship. The pinned one has its own.
    home = ctx.getenv("TUTTI_CUDA_PREFIX") or (ctx.getenv("CUDA_HOME") if not root.get_child("targets").exists else None)
    toolkit = ctx.path(home) if home else pinned_prefix(ctx, "torch_cuda", "Set CUDA_HOME to use your own CUDA toolkit.")
    headers = _first([toolkit.get_child(folder, "cuda_runtime.h") for folder in ["targets/x86_64-linux/include", "include"]])
    if not headers:
        fail("%s holds no CUDA headers. Set CUDA_HOME to a CUDA toolkit, or unset it" % toolkit)
    ctx.symlink(headers.dirname, "cuda")

    # Prefer the copies that this LibTorch loads itself.
    wheels = [package.get_child("lib") for package in _children(root.dirname.get_child("nvidia"))]
    folders = [lib] + wheels + [toolkit.get_child("lib"), toolkit.get_child("lib64"), ctx.path("/usr/lib/x86_64-linux-gnu")]

    # c10d's classes embed NCCL's structs, so the header must match the library if it can.
    nccl = _first([folder.dirname.get_child("include/nccl.h") for folder in folders] + [ctx.path("/usr/include/nccl.h")])
    if not nccl:
        fail("Neither %s nor %s holds nccl.h. Install NCCL there, or unset CUDA_HOME" % (root, toolkit))
    ctx.symlink(nccl, "nccl/nccl.h")
    cuda = [lib.get_child("libtorch_cuda.so"), lib.get_child("libc10_cuda.so")] + _find_library("libcudart", folders)
    return _CUDA_BUILD.format(
        # Nothing refers to libtorch_cuda's symbols, and a program that drops it sees no GPU.
        cuda = link_options(cuda, always_link = True),
        nccl = link_options(_find_library("libnccl", folders)),
    )

def _libtorch_repository_impl(ctx):
    root = users_libtorch(ctx) or pinned_prefix(ctx, "torch_cuda" if ctx.attr.cuda else "torch_cpu", _WHAT_TO_SET + "use your own LibTorch.")
    _check_version(ctx, root)

    # A conda prefix holds other libraries' headers too.
    for folder in ["ATen", "c10", "caffe2", "fmt", "torch"]:
        if root.get_child("include", folder).exists:
            ctx.symlink(root.get_child("include", folder), "include/" + folder)

    cpu = link_options([root.get_child("lib/libtorch_cpu.so"), root.get_child("lib/libc10.so")])
    ctx.file("BUILD", BUILD_HEADER + _BUILD.format(api = _API, cpu = cpu) + (_cuda_targets(ctx, root) if ctx.attr.cuda else ""))
    ctx.file("paths.bzl", "INCLUDES = %s\n" % [str(root.get_child("include")), str(root.get_child(_API))])

libtorch_repository = repository_rule(
    _libtorch_repository_impl,
    attrs = {"cuda": attr.bool(), "path": attr.string()},
)
