# The replicas' threads, and what belongs to a replica during a call.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//dp:__subpackages__"])

tutti_library(
    name = "workers",
    srcs = [
        "context.cc",
        "indices.cc",
        "intercept.cc",
        "meetings.cc",
        "packed_mask.cc",
        "plain_script.cc",
        "random.cc",
        "recurrent.cc",
        "rehearsal.cc",
        "rendezvous.cc",
        "tape.cc",
        "worker_pool.cc",
    ],
    hdrs = [
        "context.h",
        "indices.h",
        "intercept.h",
        "meetings.h",
        "packed_mask.h",
        "plain_script.h",
        "random.h",
        "recurrent.h",
        "refusal.h",
        "rehearsal.h",
        "rendezvous.h",
        "tape.h",
        "waiter.h",
        "worker_pool.h",
    ],
    deps = [
        "//dp/apply:replica_error",
        "//dp/internal/lockstep",
        "//dp/internal/tensors",
        "//internal/base:errors",
        "//internal/base:key_claim",
        "//internal/base:libtorch",
        "//internal/base:numbers",
        "//internal/base:thread_budget",
        "//internal/transport",
    ],
)
