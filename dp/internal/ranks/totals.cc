#include "tutti/dp/internal/ranks/totals.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

using transport_internal::move_to;

// What a rank says about one of its tensors.
struct Layout {
  int rank;
  at::ScalarType type;
  bool on_host;
  std::vector<int64_t> shape;
  // Defined once it is here. A rank's own is from the start.
  at::Tensor tensor{};

  int64_t numel() const { return c10::multiply_integers(shape); }
  int64_t bytes() const { return numel() * static_cast<int64_t>(c10::elementSize(type)); }
  bool goes_along() const { return on_host && bytes() <= static_cast<int64_t>(sizeof(int64_t)); }
};

struct Entry {
  bool is_added = false;
  std::vector<Layout> layouts;
};
using Entries = std::map<int64_t, Entry>;

Entries exchange_layouts(const Ranks& ranks, const std::string& what,
                         const std::vector<Offer>& offers) {
  std::vector<int64_t> own;
  std::vector<at::Tensor> tensors;
  for (const Offer& offer : offers) {
    for (const auto& given : offer.tensors) {
      if (!given.defined()) continue;
      const auto& tensor = tensors.emplace_back(given.detach().to_dense());
      int64_t value = 0;
      if (tensor.is_cpu() && tensor.nbytes() <= sizeof(value) && tensor.numel() > 0)
        std::memcpy(&value, flat_bytes(tensor).data_ptr(), tensor.nbytes());
      own.insert(own.end(), {hash_of_name(offer.name), offer.is_added ? 1 : 0, value,
                             static_cast<int64_t>(tensor.scalar_type()), tensor.is_cpu() ? 1 : 0,
                             tensor.dim()});
      own.insert(own.end(), tensor.sizes().begin(), tensor.sizes().end());
    }
  }
  Entries entries;
  auto next_own = tensors.begin();
  auto all = ranks.all_gather(what, own);
  for (int rank = 0; rank < ranks.size(); ++rank) {
    for (auto next = all[rank].begin(); next != all[rank].end();) {
      Entry& entry = entries[*next++];
      entry.is_added = *next++ != 0;
      int64_t* value = &*next++;
      Layout& layout = entry.layouts.emplace_back(
          Layout{rank, static_cast<at::ScalarType>(*next++), *next++ != 0, {}});
      for (int64_t dims = *next++; dims > 0; --dims) layout.shape.push_back(*next++);
      if (rank == ranks.rank()) {
        layout.tensor = *next_own++;
      } else if (layout.goes_along()) {
        layout.tensor = at::from_blob(value, layout.shape, layout.type).clone();
      }
    }
  }
  return entries;
}

void check_shapes(const Entry& entry, const std::string& name) {
  const Layout& first = entry.layouts[0];
  for (const Layout& other : entry.layouts) {
    base_internal::require(other.shape == first.shape, name,
                           " is added up over the ranks, but it is ", c10::IntArrayRef(first.shape),
                           " on rank ", first.rank, " and ", c10::IntArrayRef(other.shape),
                           " on rank ", other.rank);
  }
}

// Leaves one layout in each entry that is added.
void add_entries(Ranks& ranks, Entries& entries) {
  // Those on the host, and those on the device.
  std::array<std::vector<at::Tensor>, 2> terms;
  std::array<std::vector<Layout*>, 2> sums;
  for (auto& [key, entry] : entries) {
    if (!entry.is_added) continue;
    Layout sum = entry.layouts[0];
    for (const Layout& each : entry.layouts) {
      sum.type = at::promote_types(sum.type, each.type);
      sum.on_host = sum.on_host && each.on_host;
    }
    const bool is_here = std::ranges::all_of(entry.layouts, &Layout::goes_along);
    const auto device = sum.on_host ? c10::Device(c10::kCPU) : ranks.device();
    at::Tensor term =
        neutral(sum.numel(), at::TensorOptions(device).dtype(type_in_transit(sum.type)))
            .view(sum.shape);
    for (const Layout& each : entry.layouts) {
      if (is_here || each.rank == ranks.rank()) term.add_(move_to(each.tensor, device));
    }
    sum.tensor = term;
    entry.layouts = {sum};
    if (is_here) continue;
    terms.at(sum.on_host ? 0 : 1).push_back(term);
    sums.at(sum.on_host ? 0 : 1).push_back(entry.layouts.data());
  }
  for (size_t place = 0; place < terms.size(); ++place) {
    auto& list = terms.at(place);
    for (const auto& bucket : make_buckets(list, kDefaultBucketBytes)) {
      const auto flat = pack(bucket, list, list, bucket.device);
      (place == 0 ? ranks.host() : ranks.bulk()).reduce(as_real(flat))();
      unpack(bucket, flat, list, list);
    }
    for (size_t i = 0; i < list.size(); ++i) sums.at(place)[i]->tensor = list[i];
  }
}

void gather_entries(Ranks& ranks, Entries& entries, bool on_host) {
  const auto device = on_host ? c10::Device(c10::kCPU) : ranks.device();
  std::vector<Layout*> layouts;
  std::vector<int64_t> sizes(ranks.size());
  std::vector own = {at::empty({0}, at::TensorOptions(device).dtype(at::kByte))};
  for (auto& [key, entry] : entries) {
    for (Layout& layout : entry.layouts) {
      if (entry.is_added || layout.on_host != on_host || layout.goes_along()) continue;
      sizes[layouts.emplace_back(&layout)->rank] += layout.bytes();
      if (layout.rank == ranks.rank()) own.push_back(flat_bytes(move_to(layout.tensor, device)));
    }
  }
  if (layouts.empty()) return;
  const auto all = (on_host ? ranks.host() : ranks.bulk()).gather(at::cat(own), sizes);
  std::vector<int64_t> offsets(ranks.size());
  for (Layout* layout : layouts) {
    const auto bytes = all[layout->rank].narrow(0, offsets[layout->rank], layout->bytes());
    layout->tensor = bytes.clone().view(layout->type).view(layout->shape);
    offsets[layout->rank] += layout->bytes();
  }
}

}  // namespace

int64_t hash_of_name(const std::string& name) {
  return static_cast<int64_t>(std::hash<std::string>()(name));
}

std::vector<Offered> share(Ranks& ranks, const std::string& what,
                           const std::vector<Offer>& offers) {
  // Gloo's threads write to the buckets outside the caller's inference mode.
  const c10::InferenceMode normal(false);
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  Entries entries = exchange_layouts(ranks, what, offers);
  for (const auto& [key, entry] : entries) {
    const auto offer =
        std::ranges::find(offers, key, [](const Offer& each) { return hash_of_name(each.name); });
    if (entry.is_added) check_shapes(entry, offer == offers.end() ? what : offer->name);
  }
  add_entries(ranks, entries);
  for (const bool on_host : {true, false}) gather_entries(ranks, entries, on_host);

  std::vector<Offered> all(offers.size());
  for (size_t i = 0; i < offers.size(); ++i) {
    for (const Layout& layout : entries[hash_of_name(offers[i].name)].layouts) {
      all[i].tensors.push_back(layout.tensor.to(layout.type).variable_data());
      all[i].ranks.push_back(layout.rank);
    }
  }
  return all;
}

std::vector<at::Tensor> sum_over_ranks(Ranks& ranks, const std::string& what,
                                       const std::vector<Term>& terms) {
  std::vector<Offer> offers;
  for (const auto& [name, tensor] : terms) offers.push_back({name, {tensor}, /*is_added=*/true});
  std::vector<at::Tensor> sums;
  for (const Offered& each : share(ranks, what, offers))
    sums.push_back(each.tensors.empty() ? at::Tensor() : each.tensors[0]);
  return sums;
}

}  // namespace tutti::dp::internal
