# The sources of the CMake targets. //cmake:sources_test fails if Bazel's differ.

set(tutti_device_sources
  device/internal/link.cc
  device/internal/policy/cores.cc
  device/internal/policy/machine.cc
  device/internal/policy/resolve.cc
  device/internal/policy/spec.cc
  device/internal/visitor.cc
  device/policy.cc
)

set(tutti_sim_sources
  device/internal/sim/autocast.cc
  device/internal/sim/backend.cc
  device/internal/sim/call.cc
  device/internal/sim/copy.cc
  device/internal/sim/fallback.cc
  device/internal/sim/generator.cc
  device/internal/sim/host_scope.cc
  device/internal/sim/memory.cc
  device/internal/sim/operators.cc
  device/internal/sim/scheduler.cc
  device/internal/sim/tensors.cc
  device/sim.cc
)

set(tutti_dp_sources
  dp/apply/internal/random.cc
  dp/apply/internal/thread_budget.cc
  dp/apply/replica_error.cc
  dp/apply/workers.cc
  dp/clip.cc
  dp/collective/collectives.cc
  dp/collective/internal/c10d_backend.cc
  dp/collective/internal/fabric.cc
  dp/collective/internal/fan_out.cc
  dp/collective/internal/gloo_group.cc
  dp/collective/internal/launch_environment.cc
  dp/collective/internal/peers.cc
  dp/collective/internal/rendezvous.cc
  dp/collective/internal/store.cc
  dp/collective/process_group.cc
  dp/internal/accumulation.cc
  dp/internal/batch_norm.cc
  dp/internal/engine.cc
  dp/internal/mean_gradients.cc
  dp/internal/moments.cc
  dp/internal/ranks.cc
  dp/internal/reducer.cc
  dp/internal/replica_backward.cc
  dp/sampler.cc
  dp/sharded_optimizer.cc
  dp/sync_batch_norm.cc
  dp/torchscript.cc
  dp/transfer/internal/any_module.cc
  dp/transfer/internal/buckets.cc
  dp/transfer/internal/gatherer.cc
  dp/transfer/internal/links.cc
  dp/transfer/internal/replica_set.cc
  dp/transfer/internal/scatterer.cc
  dp/transfer/loss.cc
  dp/transfer/split.cc
  dp/verify.cc
)

set(tutti_no_nccl_sources
  dp/collective/internal/no_nccl.cc
)

set(tutti_nccl_sources
  dp/collective/internal/nccl_devices.cc
  dp/collective/internal/nccl_group.cc
)

set(tutti_gloo_stand_in dp/collective/internal/gloo_stand_in)
