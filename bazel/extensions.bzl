"""Declares Tutti's dependencies under Bzlmod."""

load("//bazel/internal:repositories.bzl", "declare_repositories")

def _declare(rule, **attributes):
    rule(**attributes)

def _tutti_impl(ctx):
    # One program can hold only one LibTorch, so the root module alone chooses it.
    paths = [tag.path for module in ctx.modules if module.is_root for tag in module.tags.libtorch]
    if len(paths) > 1:
        fail("tutti.libtorch is given %d times; keep one" % len(paths))
    declare_repositories(_declare, paths[0] if paths else "")

tutti = module_extension(
    _tutti_impl,
    tag_classes = {
        "libtorch": tag_class(attrs = {
            "path": attr.string(mandatory = True, doc = "As `libtorch` in tutti_dependencies."),
        }),
    },
)
