"""A repository over a SentencePiece that can share a process with LibTorch.

Both load Protocol Buffers if they come from conda-forge, and two versions of it crash a program as it starts.
"""

load(":libtorch.bzl", "users_libtorch")
load(":prefix.bzl", "base_prefix", "library", "write_targets")

def _protobufs(prefix):
    return [file.basename for file in prefix.get_child("lib").readdir() if file.basename.startswith("libprotobuf.so.")]

def _find_prefix(ctx):
    base = base_prefix(ctx)
    libtorch = users_libtorch(ctx)
    if not libtorch:
        return base

    # conda-forge's torch folder holds links to the libraries of its prefix.
    prefix = libtorch.get_child("lib/libtorch_cpu.so").realpath.dirname.dirname
    if all([name in _protobufs(base) for name in _protobufs(prefix)]):
        return base
    if not prefix.get_child("include/sentencepiece_trainer.h").exists:
        fail("The speech targets need a SentencePiece built with the Protocol Buffers of your LibTorch. " +
             "Run: micromamba install --prefix %s --channel conda-forge libsentencepiece" % prefix)
    return prefix

def _sentencepiece_repository_impl(ctx):
    write_targets(ctx, _find_prefix(ctx), [
        library("sentencepiece", ["sentencepiece_processor.h", "sentencepiece_trainer.h"], ["sentencepiece_train", "sentencepiece"]),
    ])

sentencepiece_repository = repository_rule(
    _sentencepiece_repository_impl,
    attrs = {"path": attr.string(doc = "The user's LibTorch.")},
)
