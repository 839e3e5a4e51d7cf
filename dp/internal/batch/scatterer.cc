#include "tutti/dp/internal/batch/scatterer.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <stdexcept>

#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

int64_t version_of(const at::Tensor& tensor) {
  return tensor.is_inference() ? 0 : tensor._version();
}

std::vector<at::Tensor> slices(const at::Tensor& tensor, int64_t axis,
                               const std::vector<Span>& shards) {
  const int64_t begin = shards.front().begin;
  const int64_t rows = shards.back().begin + shards.back().rows - begin;
  if (shards.size() == 1 && rows == tensor.size(axis)) return {tensor};
  if (tensor.layout() != at::kStrided) {
    std::vector<at::Tensor> pieces;
    for (const auto& shard : shards) {
      pieces.push_back(tensor.index_select(
          axis, at::arange(shard.begin, shard.begin + shard.rows, tensor.device())));
    }
    return pieces;
  }
  std::vector<int64_t> sizes;
  for (const auto& shard : shards) sizes.push_back(shard.rows);
  // Each piece gets a version counter of its own, so a replica may work on its rows in place.
  return (rows == tensor.size(axis) ? tensor : tensor.narrow(axis, begin, rows))
      .unsafe_split_with_sizes(sizes, axis);
}

}  // namespace

int64_t versions_of(const std::vector<at::Tensor>& tensors) {
  int64_t sum = 0;
  for (const at::Tensor& tensor : tensors) sum += tensor.defined() ? version_of(tensor) : 0;
  return sum;
}

int64_t Shard::all_rows() const {
  int64_t all = 0;
  for (const Span& span : spans) all += span.rows;
  return all;
}

int64_t Shard::fewest_rows() const {
  int64_t fewest = all_rows();
  for (const Span& span : spans) fewest = span.rows > 0 ? std::min(fewest, span.rows) : fewest;
  return fewest;
}

std::vector<int64_t> Shard::rows() const {
  std::vector<int64_t> all;
  for (const Span& span : spans) all.push_back(span.rows);
  return all;
}

void Scatterer::refuse(const std::string& why) {
  if (error_.empty()) error_ = path() + why;
}

size_t Scatterer::batch_of(size_t marker) const {
  return std::ranges::lower_bound(batches_, marker, {}, &Batch::marker) - batches_.begin();
}

void Scatterer::see_rows(int64_t rows) {
  const size_t place = batch_of(rule.own_rows);
  if (place == batches_.size() || batches_[place].marker != rule.own_rows) {
    batches_.insert(batches_.begin() + place, {rule.own_rows, {0, rows}, path()});
    for (Argument& each : arguments_) each.batch += each.axis && each.batch >= place ? 1 : 0;
  } else if (const Batch& batch = batches_[place]; rows != batch.span.rows) {
    refuse(c10::str(" has ", rows, " rows, but ", batch.path, " has ", batch.span.rows,
                    ". Wrap whichever has no batch axis in dp::shared, or name its batch axis ",
                    "with dp::along. Pass a second batch as dp::own_rows"));
  }
}

at::Tensor Scatterer::tensor(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  if (rule.sum) refuse(" is a dp::sum, which can only be a result");
  Argument leaf{.path = path(), .tensor = tensor};
  if (!rule.shared && tensor.dim() > 0) {
    const int64_t axis = rule.axis.value_or(0);
    if (axis < -tensor.dim() || axis >= tensor.dim()) {
      refuse(c10::str(" has the shape ", tensor.sizes(), ", so dp::along cannot split its axis ",
                      axis));
    } else {
      leaf.axis = axis;
      see_rows(tensor.size(axis));
      leaf.batch = batch_of(rule.own_rows);
    }
  }
  arguments_.push_back(std::move(leaf));
  return tensor;
}

std::vector<Items> Scatterer::items(const Items& all) {
  if (rule.shared) return {};
  see_rows(static_cast<int64_t>(all.end));
  has_items_ = true;
  return {};
}

Loss Scatterer::loss(const Loss& loss) {
  refuse(" is a dp::Loss, which can only be a result");
  return loss;
}

std::vector<int64_t> Scatterer::rows() const {
  if (!error_.empty()) throw std::invalid_argument(error_);
  std::vector<int64_t> all;
  for (const Batch& batch : batches_) all.push_back(batch.span.rows);
  return all;
}

Shard Scatterer::whole(size_t replica, c10::Device device) const {
  Shard shard{replica, device, {}};
  for (const int64_t each : rows()) shard.spans.push_back({0, each});
  if (shard.spans.empty()) shard.spans = {{0, 1}};
  return shard;
}

Scatterer Scatterer::excerpt(std::vector<Argument> arguments,
                             const std::vector<Span>& spans) const {
  Scatterer part;
  part.arguments_ = std::move(arguments);
  part.batches_ = batches_;
  for (size_t i = 0; i < batches_.size(); ++i) part.batches_[i].span = spans[i];
  part.is_excerpt_ = part.copies_pieces_ = true;
  return part;
}

void Scatterer::cut(std::vector<Shard> shards, bool moves) {
  shards_ = std::move(shards);
  moves_ = moves;
  pieces_.clear();
  for (const auto& [path, tensor, axis, batch] : arguments_) {
    auto& pieces = pieces_.emplace_back(Pieces{.version = version_of(tensor)}).by_shard;
    if (axis) {
      std::vector<Span> spans;
      for (const Shard& shard : shards_) spans.push_back(shard.spans[batch]);
      pieces = slices(tensor, *axis, spans);
    } else if (tensor.requires_grad()) {
      pieces = fan_out(tensor, std::vector(shards_.size(), tensor.device()), /*own_memory=*/false);
    } else {
      pieces.assign(shards_.size(), tensor);
    }
    pieces_.back().sum_of_versions = versions_of(pieces);
  }
}

bool Scatterer::is_piece(const at::Tensor& tensor) const {
  return std::ranges::any_of(pieces_, [&](const Pieces& pieces) {
    return std::ranges::any_of(pieces.by_shard,
                               [&](const auto& each) { return each.is_same(tensor); });
  });
}

void Scatterer::check_shared_unchanged() const {
  for (size_t i = 0; i < pieces_.size() && shards_.size() > 1; ++i) {
    const auto& [path, tensor, axis, batch] = arguments_[i];
    if (axis || version_of(tensor) == pieces_[i].version) continue;
    throw std::logic_error(
        path + " goes whole to every replica, but one changed it in place; clone() it first");
  }
}

bool Scatterer::was_changed() const {
  return std::ranges::any_of(pieces_, [](const Pieces& pieces) {
    return versions_of(pieces.by_shard) != pieces.sum_of_versions;
  });
}

std::function<void()> Scatterer::version_watch() const {
  struct Watched {
    c10::VariableVersion argument;
    uint32_t seen;
    c10::VariableVersion piece;
  };
  std::vector<Watched> all;
  for (size_t i = 0; i < pieces_.size(); ++i) {
    const auto& [path, tensor, axis, batch] = arguments_[i];
    if (!axis || tensor.is_inference()) continue;
    const auto& version = tensor.unsafeGetTensorImpl()->version_counter();
    for (const auto& piece : pieces_[i].by_shard) {
      if (piece.is_same(tensor)) continue;
      all.push_back(
          {version, version.current_version(), piece.unsafeGetTensorImpl()->version_counter()});
    }
  }
  if (all.empty()) return nullptr;
  return [all]() mutable {
    for (auto& [argument, seen, piece] : all) {
      if (argument.current_version() != seen) piece.bump();
    }
  };
}

at::Tensor ShardReader::tensor(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  if (rule.item && !scatterer_.item_gradients_ && tensor.requires_grad()) {
    throw std::logic_error(path() +
                           " needs a gradient, which an item of dp::per_sample cannot get "
                           "from other ranks. Pad the items into one tensor");
  }
  auto piece = rule.item ? tensor : scatterer_.pieces_.at(next_++).by_shard[index_];
  if (rule.item && scatterer_.is_excerpt_) piece = piece.detach().clone();
  const bool is_cut = cuts_ && piece.requires_grad();
  if (is_cut) piece = piece.detach();
  const c10::Device origin = piece.device();
  if (scatterer_.moves_) {
    piece = transport_internal::move_to(piece, rule.host ? c10::kCPU : shard().device);
  }
  if (scatterer_.copies_pieces_ && !rule.shared && !rule.item && piece.device() == origin)
    piece = piece.clone();
  if (!is_cut) return piece;
  piece.requires_grad_();
  cuts_->push_back(rule.item ? Cut{piece, std::nullopt, edge_of(tensor)}
                             : Cut{piece, next_ - 1, {}});
  // A leaf would refuse in-place operators that the argument allows.
  return tensor.is_leaf() ? piece : piece.clone();
}

std::vector<Items> ShardReader::items(const Items& all) {
  if (rule.shared || rule.item) return {all};
  const size_t batch = scatterer_.batch_of(rule.own_rows);
  const Span span = shard().spans[batch];
  const auto begin = static_cast<size_t>(scatterer_.batches_[batch].span.begin + span.begin);
  return {{.vector = all.vector, .begin = begin, .end = begin + span.rows}};
}

}  // namespace tutti::dp::internal
