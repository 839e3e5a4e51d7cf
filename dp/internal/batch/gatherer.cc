#include "tutti/dp/internal/batch/gatherer.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

using transport_internal::move_to;
using Kind = Flattened::Kind;

constexpr const char* kRemedies =
    "Return a mean as dp::Loss{sum, count}, a list with one item a row as dp::per_sample, and a "
    "tensor to be joined on some axis as dp::along";

bool same_values(const at::Tensor& a, const at::Tensor& b) {
  if (a.sizes() != b.sizes() || a.scalar_type() != b.scalar_type()) return false;
  const auto first = a.detach().to_dense();
  const auto second = move_to(b.detach(), a.device()).to_dense();
  if (first.equal(second)) return true;
  if (!first.is_floating_point() && !first.is_complex()) return false;
  // Different kinds of device round differently.
  const double tolerance = a.device().type() == b.device().type() ? 0 : 1e-5;
  return first.allclose(second, tolerance, tolerance / 100, /*equal_nan=*/true);
}

}  // namespace

at::Tensor Flattened::tensor(const at::Tensor& tensor) {
  if (tensor.defined()) {
    parts.push_back({.kind = Kind::kTensor, .path = path(), .note = "a tensor", .tensor = tensor});
  } else {
    take_note("an undefined tensor");
  }
  return tensor;
}

std::vector<Items> Flattened::items(const Items& all) {
  parts.push_back({.kind = Kind::kItems, .path = path(), .note = "per-sample items", .items = all});
  return {};
}

Loss Flattened::loss(const Loss& loss) {
  parts.push_back(
      {.kind = Kind::kLoss, .path = path(), .note = "a dp::Loss", .loss = checked(loss)});
  return parts.back().loss;
}

void Flattened::take_note(const std::string& text) {
  parts.push_back({.kind = Kind::kNote, .path = path(), .note = text});
}

Gatherer::Gatherer(std::vector<Flattened> results, std::vector<Origin> origins,
                   const GatherOptions& options)
    : results_(std::move(results)), origins_(std::move(origins)), options_(options) {
  if (results_.empty()) throw std::invalid_argument("dp::gather needs at least one value");
  const auto& first = results_[0].parts;
  for (size_t i = 1; i < results_.size(); ++i) {
    // Every container notes its layout, so results that agree so far have a next part alike.
    const auto [a, b] =
        std::ranges::mismatch(first, results_[i].parts, [](const auto& x, const auto& y) {
          return x.kind == y.kind && x.path == y.path && x.note == y.note;
        });
    if (a == first.end() || b == results_[i].parts.end()) continue;
    throw std::invalid_argument(c10::str(a->path, " differs between replicas: replica ",
                                         origins_[0].replica, " has ", a->note, " and replica ",
                                         origins_[i].replica, " has ", b->note,
                                         a->path == b->path ? "" : " at " + b->path,
                                         ". What has no batch axis must agree. ", kRemedies));
  }
}

size_t Gatherer::next_part() {
  while (results_[0].parts.at(next_).kind == Kind::kNote) ++next_;
  return next_++;
}

at::Tensor Gatherer::deliver(const at::Tensor& tensor, bool all_on_host) const {
  auto value = options_.detach ? tensor.detach() : tensor;
  if (!options_.device || (all_on_host && options_.keep_on_host)) return value;
  return move_to(value, rule.host ? c10::kCPU : *options_.device);
}

at::Tensor Gatherer::tensor(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  if (rule.item) return deliver(tensor, tensor.is_cpu());
  const size_t part = next_part();
  std::vector<at::Tensor> pieces;
  for (const auto& result : results_) pieces.push_back(result.parts[part].tensor);
  const bool all_on_host = std::ranges::all_of(pieces, &at::Tensor::is_cpu);

  const int64_t axis = rule.axis.value_or(0);
  bool batched = !rule.shared;
  for (size_t i = 0; i < pieces.size() && batched; ++i) {
    const int64_t dims = pieces[i].dim();
    if (dims > 0 && (axis < -dims || axis >= dims)) {
      throw std::invalid_argument(c10::str(path(), " has the shape ", pieces[i].sizes(),
                                           ", so dp::along cannot join its axis ", axis));
    }
    const auto& rows = origins_[i].rows;
    batched = dims > 0 && (rule.axis || !rows || pieces[i].size(axis) == *rows);
  }
  if (!batched || pieces.size() == 1) return deliver(agree(pieces), all_on_host);
  for (auto& piece : pieces) piece = deliver(piece, all_on_host);
  const int64_t dims = pieces[0].dim();
  return join(std::move(pieces), axis < 0 ? axis + dims : axis);
}

at::Tensor Gatherer::agree(const std::vector<at::Tensor>& pieces) const {
  for (size_t i = 1; i < pieces.size(); ++i) {
    if (same_values(pieces[0], pieces[i])) continue;
    const auto describe = [&](size_t shard) {
      const auto& rows = origins_[shard].rows;
      return c10::str("replica ", origins_[shard].replica, " (shape ", pieces[shard].sizes(),
                      rows ? c10::str(" for ", *rows, " rows") : "", ")");
    };
    throw std::invalid_argument(c10::str(path(), " has no batch axis, yet differs between ",
                                         describe(0), " and ", describe(i), ". ", kRemedies));
  }
  return pieces[0];
}

at::Tensor Gatherer::join(std::vector<at::Tensor> pieces, int64_t axis) const {
  const auto pad = rule.pad ? rule.pad : options_.pad_value;
  auto largest = pieces[0].sizes().vec();
  for (size_t i = 1; i < pieces.size(); ++i) {
    const auto refuse = [&](const char* remedy) {
      throw std::invalid_argument(c10::str(
          path(), " cannot be joined on axis ", axis, ": replica ", origins_[0].replica, " gave ",
          pieces[0].scalar_type(), " ", pieces[0].sizes(), " and replica ", origins_[i].replica,
          " gave ", pieces[i].scalar_type(), " ", pieces[i].sizes(), ". ", remedy));
    };
    if (pieces[i].dim() != pieces[0].dim())
      refuse("A squeeze() without an axis drops the batch axis of a one-row shard");
    for (int64_t dim = 0; dim < pieces[0].dim(); ++dim) {
      if (dim == axis || pieces[i].size(dim) == pieces[0].size(dim)) continue;
      if (!pad) refuse("Return it as dp::padded(tensor, value), or set Options::pad_value");
      largest[dim] = std::max(largest[dim], pieces[i].size(dim));
    }
  }
  const base_internal::NoAutocast no_autocast;
  for (auto& piece : pieces) {
    largest[axis] = piece.size(axis);
    if (piece.sizes() == largest) continue;
    auto filled = at::full(largest, *pad, piece.options());
    auto corner = filled;
    for (int64_t dim = 0; dim < piece.dim(); ++dim) corner = corner.narrow(dim, 0, piece.size(dim));
    corner.copy_(piece);
    piece = filled;
  }
  return at::cat(pieces, axis);
}

std::vector<Items> Gatherer::items(const Items& all) {
  if (rule.item) return {all};
  const size_t part = next_part();
  if (rule.shared) return {all};
  std::vector<Items> spans;
  for (size_t i = 0; i < results_.size(); ++i) {
    spans.push_back(results_[i].parts[part].items);
    const auto& rows = origins_[i].rows;
    if (rows && std::cmp_not_equal(spans.back().end, *rows)) {
      throw std::invalid_argument(c10::str(path(), " is dp::per_sample, but replica ",
                                           origins_[i].replica, " gave ", spans.back().end,
                                           " items for ", *rows, " rows"));
    }
  }
  return spans;
}

Loss Gatherer::loss(const Loss& loss) {
  if (rule.item) return checked(loss);
  const size_t part = next_part();
  Loss total;
  for (const auto& result : results_) {
    total = add(total, result.parts[part].loss, options_.device.value_or(loss.sum.device()));
  }
  if (options_.detach) total.sum = total.sum.detach();
  return total;
}

}  // namespace tutti::dp::internal
