#include "tutti/dp/internal/batch/gatherer.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {

namespace {

using transport_internal::move_to;

constexpr const char* kResultRemedies =
    "Return a mean as dp::Loss{sum, count}, a total as dp::sum, a list with one item a row as "
    "dp::per_sample, and a tensor to be joined on some axis as dp::along";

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

at::Tensor add_up_results(const std::string& path, const std::vector<at::Tensor>& pieces,
                          const std::vector<Origin>& origins) {
  auto total = pieces[0].to(type_in_transit(pieces[0].scalar_type()));
  for (size_t i = 1; i < pieces.size(); ++i) {
    if (pieces[i].sizes() != total.sizes()) {
      throw std::invalid_argument(c10::str(path, " is a dp::sum, but has the shape ", total.sizes(),
                                           " on ", origins[0].name(), " and ", pieces[i].sizes(),
                                           " on ", origins[i].name(),
                                           ". Sum over the rows first, to a fixed shape"));
    }
    total = total.add(pieces[i]);
  }
  return total;
}

at::Tensor agreed_value(const std::string& path, const std::vector<at::Tensor>& pieces,
                        const std::vector<Origin>& origins) {
  for (size_t i = 1; i < pieces.size(); ++i) {
    if (same_values(pieces[0], pieces[i])) continue;
    const auto describe = [&](size_t shard) {
      const auto& rows = origins[shard].rows;
      return c10::str(origins[shard].name(), " (shape ", pieces[shard].sizes(),
                      rows.empty() ? "" : " for " + c10::Join(" and ", rows) + " rows", ")");
    };
    throw std::invalid_argument(c10::str(path, " has no batch axis, yet differs between ",
                                         describe(0), " and ", describe(i), ". ", kResultRemedies));
  }
  return pieces[0];
}

at::Tensor concatenate(const Joined& part, std::vector<at::Tensor> pieces,
                       const std::vector<Origin>& origins) {
  const int64_t axis = part.rule.axis.value_or(0);
  auto largest = pieces[0].sizes().vec();
  for (size_t i = 1; i < pieces.size(); ++i) {
    const auto refuse = [&](const char* remedy) {
      throw std::invalid_argument(
          c10::str(part.path, " cannot be joined on axis ", axis, ": ", origins[0].name(), " gave ",
                   pieces[0].scalar_type(), " ", pieces[0].sizes(), " and ", origins[i].name(),
                   " gave ", pieces[i].scalar_type(), " ", pieces[i].sizes(), ". ", remedy));
    };
    if (pieces[i].dim() != pieces[0].dim())
      refuse("A squeeze() without an axis drops the batch axis of a one-row shard");
    for (int64_t dim = 0; dim < pieces[0].dim(); ++dim) {
      if (dim == axis || pieces[i].size(dim) == pieces[0].size(dim)) continue;
      if (!part.rule.pad)
        refuse("Return it as dp::padded(tensor, value), or set Options::pad_value");
      largest[dim] = std::max(largest[dim], pieces[i].size(dim));
    }
  }
  for (auto& piece : pieces) {
    largest[axis] = piece.size(axis);
    piece = pad_to(piece, largest, part.rule.pad.value_or(0));
  }
  return at::cat(pieces, axis);
}

}  // namespace

at::Tensor pad_to(const at::Tensor& piece, at::IntArrayRef shape, double fill) {
  if (piece.sizes() == shape) return piece;
  auto filled = at::full(shape, fill, piece.options());
  auto corner = filled;
  for (int64_t dim = 0; dim < piece.dim(); ++dim) corner = corner.narrow(dim, 0, piece.size(dim));
  corner.copy_(piece);
  return filled;
}

at::Tensor Flattened::tensor(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    take_note("an undefined tensor");
  } else if (!rule.item || tensor.requires_grad()) {
    (rule.item ? in_items : parts)
        .push_back({.kind = Kind::kTensor,
                    .path = path(),
                    .note = "a tensor",
                    .tensor = tensor,
                    .rule = rule});
  }
  return tensor;
}

std::vector<Items> Flattened::items(const Items& all) {
  if (rule.item) return {all};
  parts.push_back({.kind = Kind::kItems,
                   .path = path(),
                   .note = "per-sample items",
                   .items = all,
                   .rule = rule});
  return {all};
}

Loss Flattened::loss(const Loss& loss) {
  if (rule.item) return {tensor(loss.sum), loss.count};
  parts.push_back(
      {.kind = Kind::kLoss, .path = path(), .note = "a dp::Loss", .loss = checked(loss)});
  return parts.back().loss;
}

void Flattened::see_number() {
  if (!rule.shared && !rule.item) numbers.push_back(path());
}

void Flattened::take_note(const std::string& text) {
  if (!rule.item) parts.push_back({.kind = Kind::kNote, .path = path(), .note = text});
}

Gatherer::Gatherer(const std::vector<Flattened>& results, std::vector<Origin> origins,
                   const GatherOptions& options)
    : origins_(std::move(origins)), options_(options) {
  if (results.empty()) throw std::invalid_argument("dp::gather needs at least one value");
  const auto& first = results[0].parts;
  for (size_t i = 1; i < results.size(); ++i) {
    // Every container notes its layout, so results that agree so far have a next part alike.
    const auto [a, b] =
        std::ranges::mismatch(first, results[i].parts, [](const auto& x, const auto& y) {
          return x.kind == y.kind && x.path == y.path && x.note == y.note;
        });
    if (a == first.end() || b == results[i].parts.end()) continue;
    throw std::invalid_argument(c10::str(a->path, " differs between replicas: replica ",
                                         origins_[0].replica, " has ", a->note, " and replica ",
                                         origins_[i].replica, " has ", b->note,
                                         a->path == b->path ? "" : " at " + b->path,
                                         ". What has no batch axis must agree. ", kResultRemedies));
  }
  for (size_t index = 0; index < first.size(); ++index) {
    Parts parts;
    for (const auto& result : results) parts.push_back(&result.parts[index]);
    structure += first[index].path + " as " + first[index].note + "; ";
    const auto kind = first[index].kind;
    if (kind == Flattened::Kind::kItems) joined.push_back(join_items(parts));
    if (kind == Flattened::Kind::kItems || kind == Flattened::Kind::kNote) continue;
    Joined& part = joined.emplace_back(describe_tensors(parts));
    part.place = index;
    join(part, part.sources, part.counts, origins_);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t place = 0; place < results[i].in_items.size(); ++place) {
      const auto& each = results[i].in_items[place];
      const at::Tensor& tensor = each.tensor;
      if (!item_places_.emplace(tensor.unsafeGetTensorImpl(), in_items.size()).second) continue;
      Joined& part =
          in_items.emplace_back(Joined{.kind = Joined::Kind::kSum,
                                       .path = each.path,
                                       .rule = each.rule,
                                       .tensor = deliver(tensor, tensor.is_cpu(), each.rule.host),
                                       .sources = std::vector<at::Tensor>(results.size()),
                                       .place = first.size() + place,
                                       .differentiable = true});
      part.sources[i] = tensor;
    }
  }
}

bool Gatherer::are_rows(const std::vector<int64_t>& lengths) const {
  for (size_t batch = 0; batch < origins_[0].rows.size(); ++batch) {
    if (std::ranges::equal(lengths, origins_, {}, {},
                           [&](const Origin& origin) { return origin.rows[batch]; }))
      return true;
  }
  return origins_[0].rows.empty();
}

at::Tensor Gatherer::deliver(const at::Tensor& tensor, bool all_on_host, bool to_host) const {
  auto value = options_.detach ? tensor.detach() : tensor;
  if (!options_.device || (all_on_host && options_.keep_on_host)) return value;
  return move_to(value, to_host ? c10::kCPU : *options_.device);
}

Joined Gatherer::describe_tensors(const Parts& parts) const {
  const bool is_loss = parts[0]->kind == Flattened::Kind::kLoss;
  Joined result{.kind = is_loss ? Joined::Kind::kLoss : Joined::Kind::kSum,
                .path = parts[0]->path,
                .rule = parts[0]->rule};
  for (const auto* part : parts) {
    result.sources.push_back(is_loss ? part->loss.sum : part->tensor);
    result.counts.push_back(part->loss.count);
  }
  result.differentiable = std::ranges::any_of(result.sources, &at::Tensor::requires_grad);
  const Rule& marks = result.rule;
  if (is_loss || marks.sum) return result;

  const int64_t axis = marks.axis.value_or(0);
  bool batched = !marks.shared;
  std::vector<int64_t> lengths;
  for (size_t i = 0; i < parts.size() && batched; ++i) {
    const at::Tensor& piece = result.sources[i];
    const int64_t dims = piece.dim();
    if (dims > 0 && (axis < -dims || axis >= dims)) {
      throw std::invalid_argument(c10::str(result.path, " has the shape ", piece.sizes(),
                                           ", so dp::along cannot join its axis ", axis));
    }
    batched = dims > 0;
    if (batched) lengths.push_back(piece.size(axis));
  }
  batched = batched && (marks.axis || are_rows(lengths));
  result.kind = batched ? Joined::Kind::kRows : Joined::Kind::kSame;
  return result;
}

void Gatherer::join(Joined& part, std::vector<at::Tensor> pieces, const std::vector<Count>& counts,
                    const std::vector<Origin>& origins) const {
  const base_internal::NoAutocast no_autocast;
  if (part.kind == Joined::Kind::kLoss) {
    Loss total;
    for (size_t i = 0; i < pieces.size(); ++i) {
      total = add(total, {options_.detach ? pieces[i].detach() : pieces[i], counts[i]},
                  options_.device.value_or(pieces[0].device()));
    }
    part.tensor = total.sum;
    part.count = total.count;
    return;
  }
  Rule& marks = part.rule;
  const bool all_on_host = std::ranges::all_of(pieces, &at::Tensor::is_cpu);
  if (part.kind == Joined::Kind::kSame) pieces = {agreed_value(part.path, pieces, origins)};
  for (auto& piece : pieces) piece = deliver(piece, all_on_host, marks.host);
  if (part.kind == Joined::Kind::kRows) {
    marks.axis = c10::maybe_wrap_dim(marks.axis.value_or(0), pieces[0].dim());
    if (!marks.pad) marks.pad = options_.pad_value;
  }
  if (part.kind == Joined::Kind::kSum) {
    part.tensor = add_up_results(part.path, pieces, origins);
  } else {
    part.tensor = pieces.size() == 1 ? pieces[0] : concatenate(part, std::move(pieces), origins);
  }
  if (options_.contiguous && part.tensor.layout() == at::kStrided)
    part.tensor = part.tensor.contiguous();
}

Joined Gatherer::join_items(const Parts& parts) const {
  Joined result{.kind = Joined::Kind::kItems, .path = parts[0]->path, .rule = parts[0]->rule};
  std::vector<int64_t> lengths;
  for (const auto* part : parts) {
    lengths.push_back(static_cast<int64_t>(result.items.emplace_back(part->items).end));
    if (result.rule.shared) return result;
  }
  if (are_rows(lengths)) return result;
  size_t odd = 0;
  while (lengths[odd] == origins_[odd].rows[0]) ++odd;
  throw std::invalid_argument(c10::str(result.path, " is dp::per_sample, but replica ",
                                       origins_[odd].replica, " gave ", lengths[odd], " items for ",
                                       origins_[odd].rows[0], " rows"));
}

at::Tensor Gatherer::item(const at::Tensor& tensor) const {
  const auto place = item_places_.find(tensor.unsafeGetTensorImpl());
  return place == item_places_.end() ? deliver(tensor, tensor.is_cpu(), rule.host)
                                     : in_items[place->second].tensor;
}

at::Tensor Gatherer::tensor(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  return rule.item ? item(tensor) : joined.at(next_++).tensor;
}

std::vector<Items> Gatherer::items(const Items& all) {
  return rule.item ? std::vector{all} : joined.at(next_++).items;
}

Loss Gatherer::loss(const Loss& loss) {
  if (rule.item) return checked({tensor(loss.sum), loss.count});
  const Joined& part = joined.at(next_++);
  return {part.tensor, part.count};
}

}  // namespace tutti::dp::internal
