# The sources of the CMake targets. //cmake:sources_test fails if Bazel's differ.

set(tutti_device_sources
  device/internal/policy/machine.cc
  device/internal/policy/resolve.cc
  device/internal/policy/spec.cc
  device/policy.cc
  internal/base/cores.cc
  internal/base/thread_budget.cc
  internal/transport/link.cc
  internal/values/visitor.cc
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
  dp/apply/replica_error.cc
  dp/apply/workers.cc
  dp/clip.cc
  dp/collective/collectives.cc
  dp/collective/process_group.cc
  dp/internal/batch/gatherer.cc
  dp/internal/batch/scatterer.cc
  dp/internal/batch_norm/batch_norm.cc
  dp/internal/batch_norm/intercept.cc
  dp/internal/batch_norm/moments.cc
  dp/internal/communicators/c10d_communicator.cc
  dp/internal/communicators/device_group.cc
  dp/internal/communicators/gloo_group.cc
  dp/internal/communicators/launch_environment.cc
  dp/internal/communicators/peers.cc
  dp/internal/communicators/store.cc
  dp/internal/engine/engine.cc
  dp/internal/engine/plan.cc
  dp/internal/engine/ranks.cc
  dp/internal/engine/step.cc
  dp/internal/gradients/bucket_reducer.cc
  dp/internal/gradients/bucket_round.cc
  dp/internal/gradients/deliver.cc
  dp/internal/gradients/in_place_reducer.cc
  dp/internal/gradients/reducer.cc
  dp/internal/gradients/replica_backward.cc
  dp/internal/gradients/round_summary.cc
  dp/internal/gradients/scale.cc
  dp/internal/gradients/sums.cc
  dp/internal/replicas/any_module.cc
  dp/internal/replicas/links.cc
  dp/internal/replicas/replica_set.cc
  dp/internal/tensors/buckets.cc
  dp/internal/tensors/fan_out.cc
  dp/internal/workers/context.cc
  dp/internal/workers/random.cc
  dp/internal/workers/rendezvous.cc
  dp/internal/workers/worker_pool.cc
  dp/sampler.cc
  dp/sharded_optimizer.cc
  dp/sync_batch_norm.cc
  dp/torchscript.cc
  dp/transfer/loss.cc
  dp/transfer/split.cc
  dp/verify.cc
)

set(tutti_no_nccl_sources
  dp/internal/communicators/no_nccl.cc
)

set(tutti_nccl_sources
  dp/internal/communicators/nccl_devices.cc
  dp/internal/communicators/nccl_group.cc
)

set(tutti_gloo_stand_in dp/collective/internal/gloo_stand_in
dp/internal/communicators/gloo_stand_in)
