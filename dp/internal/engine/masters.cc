#include "tutti/dp/internal/engine/masters.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>

#include "tutti/dp/internal/lockstep/device_share.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/running_statistics.h"
#include "tutti/internal/base/text.h"

namespace tutti::dp::internal {
namespace {

std::string describe(const ReplicaSet& replicas, const Options& options) {
  std::string text = c10::str(
      "Options::shards = ", options.shards, "\nbucket_bytes ", options.bucket_bytes, "\n",
      options.batch_norm == BatchNorm::kPerShard ? "per-shard" : "whole-batch", " BatchNorm\n",
      options.same_batch_on_all_ranks ? "the same batch as all" : "a batch of its own", "\n",
      !options.shard_gradients       ? "whole gradients\n"
      : options.micro_batch_rows > 0 ? "sharded gradients with micro-batches\n"
                                     : "sharded gradients\n");
  for (const auto* list : {&replicas.inventory(0).parameters, &replicas.inventory(0).buffers}) {
    for (size_t i = 0; i < list->names.size(); ++i) {
      const auto& tensor = list->tensors[i];
      text += c10::str("'", list->names[i], "' ", tensor.scalar_type(), " ", tensor.sizes(),
                       tensor.requires_grad() ? " trainable" : "",
                       is_dense(tensor) ? "" : " sparse", "\n");
    }
  }
  return text + "nothing more";
}

// Runs `exchange` on each bucket of `tensors`, flat, and writes the outcome back.
template <class Exchange>
void exchange_in_buckets(const std::vector<at::Tensor>& tensors, int64_t bucket_bytes,
                         const Exchange& exchange) {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  for (const auto& bucket : make_buckets(tensors, bucket_bytes)) {
    const auto flat = pack(bucket, tensors, tensors, bucket.device);
    exchange(flat)();
    std::vector<at::Tensor> outcomes(tensors.size());
    unpack(bucket, flat, tensors, outcomes);
    overwrite(tensors, outcomes);
  }
}

}  // namespace

device::Placement local_share(const device::Placement& placement, const ProcessGroup& group) {
  if (group.size() == 1) return placement;
  // Every rank takes part, whatever its own placement.
  const auto devices = divide_devices(*control_of(group), placement.devices);
  auto share = placement;
  if (placement.whole_machine) share.devices = devices;
  return share;
}

void check_ranks_match(const ReplicaSet& replicas, const Options& options) {
  if (options.group.size() == 1) return;
  const auto models =
      control_of(options.group)
          ->all_gather("the construction of a DataParallel", describe(replicas, options));
  for (size_t rank = 1; rank < models.size(); ++rank) {
    if (models[rank] == models[0]) continue;
    const auto first = base_internal::split(models[0], '\n');
    const auto other = base_internal::split(models[rank], '\n');
    const auto [a, b] = std::ranges::mismatch(first, other);
    throw std::invalid_argument(
        c10::str("every rank needs the same model and options, but rank 0 has ", *a, " where rank ",
                 rank, " has ", *b));
  }
  if (models[0].find(" sparse\n") != std::string::npos) {
    throw std::invalid_argument(
        "sparse parameters and buffers cannot be shared between processes; register dense ones");
  }
}

std::string call_signature(const Ranks& ranks, const ReplicaSet& replicas, const char* call,
                           const Owners& owners) {
  if (ranks.is_alone()) return call;
  std::string shapes;
  for (const auto& owner : owners) shapes += owner ? std::to_string(owner->rank) + "," : "all,";
  int64_t trainable = 0;
  for (const auto& parameter : replicas.parameters(0)) {
    shapes += parameter.requires_grad()
                  ? std::to_string(parameter.numel()) + c10::toString(parameter.scalar_type())
                  : "-";
    trainable += parameter.requires_grad() ? 1 : 0;
  }
  for (const auto& buffer : replicas.inventory(0).buffers.tensors) {
    shapes += std::to_string(buffer.numel()) + c10::toString(buffer.scalar_type());
  }
  return c10::str(call, " with ", trainable, " trainable parameters",
                  owners.empty()
                      ? ""
                      : c10::str(", ",
                                 std::ranges::count_if(
                                     owners, [](const auto& owner) { return owner.has_value(); }),
                                 " of them sharded and without a hook"),
                  " (layout ", std::hash<std::string>()(shapes) % 1000000, ")");
}

void broadcast_from(int root, Ranks& ranks, const std::vector<at::Tensor>& tensors,
                    int64_t bucket_bytes) {
  if (ranks.is_alone()) return;
  exchange_in_buckets(tensors, bucket_bytes,
                      [&](const at::Tensor& flat) { return ranks.bulk().broadcast(flat, root); });
}

void share_buffers(const ReplicaSet& replicas, Ranks& ranks, BatchNorm rule,
                   const std::vector<int64_t>& rows) {
  if (ranks.is_alone()) return;
  const auto first = std::ranges::find_if(rows, [](int64_t count) { return count > 0; });
  const auto& buffers = replicas.inventory(0).buffers;
  auto copied = buffers.tensors;
  std::vector<at::Tensor> averaged;
  for (size_t i = 0; i < copied.size() && rule == BatchNorm::kPerShard && first != rows.end();
       ++i) {
    if (base_internal::is_running_statistic(buffers.names[i])) {
      averaged.push_back(std::exchange(copied[i], {}));
    }
  }
  broadcast_from(first == rows.end() ? 0 : static_cast<int>(first - rows.begin()), ranks, copied,
                 replicas.bucket_bytes());
  exchange_in_buckets(averaged, replicas.bucket_bytes(), [&](const at::Tensor& flat) {
    const double total = std::accumulate(rows.begin(), rows.end(), 0.0);
    return ranks.bulk().reduce(flat.mul_(static_cast<double>(rows[ranks.rank()]) / total));
  });
}

}  // namespace tutti::dp::internal
