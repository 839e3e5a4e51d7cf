# Consumers load this package, so it needs nothing of Tutti's own tool chain.
package(default_visibility = ["//:__subpackages__"])

[
    config_setting(
        name = name,
        define_values = {"tutti_" + name: "true"},
    )
    for name in [
        "cuda",
        "fuzz",
        "pch",
        "sanitizer",
        "separate_sources",
    ]
]

alias(
    name = "libtorch",
    actual = select({
        ":cuda": "@libtorch_cuda//:cuda",
        "//conditions:default": "@libtorch",
    }),
)
