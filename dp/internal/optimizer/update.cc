#include "tutti/dp/internal/optimizer/update.h"

#include <ATen/core/grad_mode.h>

#include <optional>
#include <stdexcept>

#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {
namespace {

// An optimizer skips a parameter without a gradient, so that one need not travel.
std::vector<ReplicaSet::Use> with_gradients(const std::vector<Share>& shares) {
  std::vector<ReplicaSet::Use> uses;
  for (size_t replica = 0; replica < shares.size(); ++replica) {
    for (const auto& parameter : shares[replica].parameters) {
      if (is_kept_elsewhere(parameter.grad())) {
        throw std::logic_error(
            "the gradients were sharded for another dp::ShardedOptimizer. Under "
            "Options::shard_gradients, give each parameter to only one");
      }
      if (parameter.grad().defined()) uses.push_back({parameter, replica});
    }
  }
  return uses;
}

}  // namespace

void update_shares(const std::vector<Share>& shares, ReplicaSet& replicas, WorkerPool& workers,
                   Check check) {
  auto uses = with_gradients(shares);
  const auto copies = replicas.current_copies(uses, check);
  std::vector<std::optional<TemporaryMove>> moves(shares.size());
  auto failure = base_internal::attempt([&] {
    workers.run_all([&](size_t replica) {
      const Share& share = shares[replica];
      if (!share.optimizer) return;
      std::vector<at::Tensor> parameters;
      std::vector<at::Tensor> at_hand;
      for (size_t i = 0; i < uses.size(); ++i) {
        if (uses[i].replica != replica) continue;
        parameters.push_back(uses[i].parameter);
        at_hand.push_back(copies[i]);
      }
      const at::NoGradGuard no_grad;
      const base_internal::NoAutocast no_autocast;
      moves[replica].emplace(parameters, share.device, replicas.bucket_bytes(), at_hand);
      share.optimizer->step();
    });
  });
  TensorSet in_copies;
  for (size_t i = 0; i < uses.size(); ++i) {
    // An optimizer may give a parameter new memory.
    if (failure || !copies[i].defined() || !uses[i].parameter.is_alias_of(copies[i])) {
      uses[i].replica = 0;
    } else {
      in_copies.insert(key_of(uses[i].parameter));
    }
  }
  // In turn, since all go to one device. A failed share may have updated some of its state.
  const auto unkept = base_internal::attempt([&] {
    for (const auto& move : moves) {
      if (move) move->keep_values(/*except=*/in_copies);
    }
  });
  if (!failure) failure = unkept;
  moves.clear();
  replicas.note_changes(uses);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tutti::dp::internal
