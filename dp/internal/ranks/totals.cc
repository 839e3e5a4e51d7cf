#include "tutti/dp/internal/ranks/totals.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

int64_t key_of(const Term& term) {
  return static_cast<int64_t>(std::hash<std::string>()(term.name));
}

// What the ranks that have a term say about it.
struct Layout {
  at::ScalarType type;
  bool on_host;
  bool differentiable;
  std::vector<int64_t> shape;
  size_t first_rank;
};

std::map<int64_t, Layout> exchange_layouts(const Peers& peers, const std::string& what,
                                           const std::vector<Term>& terms) {
  std::vector<int64_t> own;
  for (const auto& term : terms) {
    const auto& tensor = term.tensor;
    if (!tensor.defined()) continue;
    own.insert(own.end(), {key_of(term), static_cast<int64_t>(tensor.scalar_type()),
                           tensor.is_cpu() ? 1 : 0, tensor.requires_grad() ? 1 : 0, tensor.dim()});
    own.insert(own.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  std::map<int64_t, Layout> layouts;
  const auto all = gather_numbers(peers, what, own);
  for (size_t rank = 0; rank < all.size(); ++rank) {
    for (auto next = all[rank].begin(); next != all[rank].end();) {
      const int64_t key = *next++;
      Layout theirs{static_cast<at::ScalarType>(*next++), *next++ != 0, *next++ != 0, {}, rank};
      for (int64_t dims = *next++; dims > 0; --dims) theirs.shape.push_back(*next++);
      Layout& known = layouts.try_emplace(key, theirs).first->second;
      known.on_host = known.on_host && theirs.on_host;
      known.differentiable = known.differentiable || theirs.differentiable;
      if (known.type == theirs.type && known.shape == theirs.shape) continue;
      const auto term = std::ranges::find(terms, key, key_of);
      throw std::invalid_argument(c10::str(
          term == terms.end() ? what : term->name, " is added up over the ranks, but it is ",
          known.type, " ", c10::IntArrayRef(known.shape), " on rank ", known.first_rank, " and ",
          theirs.type, " ", c10::IntArrayRef(theirs.shape), " on rank ", rank));
    }
  }
  return layouts;
}

// Adding a negative zero changes no bit, not even the sign of a zero.
at::Tensor neutral(at::IntArrayRef shape, const at::TensorOptions& options) {
  return at::zeros(shape, options).neg_();
}

void reduce_in_buckets(Communicator& communicator, std::vector<at::Tensor>& tensors) {
  for (const auto& bucket : make_buckets(tensors, kDefaultBucketBytes)) {
    const auto flat = pack(bucket, tensors, tensors, bucket.device);
    communicator.reduce(as_real(flat))();
    unpack(bucket, flat, tensors, tensors);
  }
}

}  // namespace

std::vector<Total> sum_over_ranks(Peers& peers, const std::string& what,
                                  const std::vector<Term>& terms) {
  const auto layouts = exchange_layouts(peers, what, terms);
  // Gloo's threads write to the buckets outside the caller's inference mode.
  const c10::InferenceMode normal(false);
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  std::map<int64_t, size_t> places;
  for (size_t i = 0; i < terms.size(); ++i) places[key_of(terms[i])] = i;

  std::vector<at::Tensor> on_host;
  std::vector<at::Tensor> on_device;
  for (const auto& [key, layout] : layouts) {
    const auto device = layout.on_host ? c10::Device(c10::kCPU) : peers.device();
    const auto type = type_in_transit(layout.type);
    const auto own = places.contains(key) ? terms[places[key]].tensor : at::Tensor();
    (layout.on_host ? on_host : on_device)
        .push_back(own.defined() ? transport_internal::move_to(own.to_dense(), device).to(type)
                                 : neutral(layout.shape, at::TensorOptions(device).dtype(type)));
  }
  reduce_in_buckets(peers.host(), on_host);
  reduce_in_buckets(peers.bulk(), on_device);

  std::vector<Total> totals(terms.size());
  auto next_on_host = on_host.begin();
  auto next_on_device = on_device.begin();
  for (const auto& [key, layout] : layouts) {
    const auto& sum = layout.on_host ? *next_on_host++ : *next_on_device++;
    if (places.contains(key))
      totals[places[key]] = {sum.to(layout.type).variable_data(), layout.differentiable};
  }
  return totals;
}

}  // namespace tutti::dp::internal
