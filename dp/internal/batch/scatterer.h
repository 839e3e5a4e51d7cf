#pragma once

#include <torch/csrc/autograd/edge.h>

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/dp/internal/batch/batch_visitor.h"

// Splits a call's arguments into shards. The caller's thread finds and cuts the tensors, and each
// replica's thread then moves its own pieces to its device.
namespace tutti::dp::internal {

// A number that grows when one of the tensors is changed in place.
int64_t versions_of(const std::vector<at::Tensor>& tensors);

// Consecutive rows of a batch.
struct Span {
  int64_t begin = 0;
  int64_t rows = 0;
};

// Some rows of each of a call's batches, and the replica that runs them.
struct Shard {
  int64_t all_rows() const;
  // Of the batches that have any here.
  int64_t fewest_rows() const;
  // By batch.
  std::vector<int64_t> rows() const;

  size_t replica = 0;
  c10::Device device = c10::kCPU;
  // By batch. A call that splits nothing counts as one row.
  std::vector<Span> spans;
};

// A tensor that a call was given.
struct Argument {
  std::string path;
  at::Tensor tensor;
  // Unset if the tensor goes whole.
  std::optional<int64_t> axis{};
  size_t batch = 0;
};

// Splits a value in three steps: walk it with this, call cut(), then walk it again with a
// ShardReader for each shard.
class Scatterer final : public BatchVisitor {
 public:
  // The size of each batch: that of the arguments outside dp::own_rows, and then one for each of
  // those, as far as they split anything. Throws std::invalid_argument if a batch's parts disagree.
  std::vector<int64_t> rows() const;
  // How many there are. It never throws.
  size_t batches() const { return batches_.size(); }
  // A shard that has all of them.
  Shard whole(size_t replica, c10::Device device) const;

  // In the order of the walk.
  const std::vector<Argument>& arguments() const { return arguments_; }

  // Whether it splits the items of a dp::per_sample.
  bool has_items() const { return has_items_; }

  // Makes the readers throw for a tensor in an item of dp::per_sample that needs a gradient.
  void refuse_item_gradients() { item_gradients_ = false; }

  // Gives every piece new memory. A view's place in the batch decides its alignment, and with that
  // the rounding of some kernels.
  void copy_pieces() { copies_pieces_ = true; }

  // For the self-check: some rows of each batch, whose tensors are `arguments`. Its readers give
  // out copies, so the function cannot change the caller's tensors.
  Scatterer excerpt(std::vector<Argument> arguments, const std::vector<Span>& spans) const;
  // Its shards run on the models from this one on, which are a wrapper's spares.
  void set_first_model(size_t model) { first_model_ = model; }

  // The shards must be consecutive. Unless `moves`, tensors stay on their devices.
  void cut(std::vector<Shard> shards, bool moves);
  const std::vector<Shard>& shards() const { return shards_; }

  // Whether cut() made this very tensor.
  bool is_piece(const at::Tensor& tensor) const;

  // Throws std::logic_error if a tensor that several shards share was changed in place.
  void check_shared_unchanged() const;

  // Whether any piece was changed in place.
  bool was_changed() const;

  // Pieces share their argument's memory but not its version counter. The function that this
  // returns lets autograd notice a change that the argument has had since. It is empty if there is
  // no need.
  std::function<void()> version_watch() const;

  at::Tensor tensor(const at::Tensor& tensor) override;
  std::vector<Items> items(const Items& all) override;
  Loss loss(const Loss& loss) override;

 private:
  friend class ShardReader;

  struct Pieces {
    int64_t version = 0;
    int64_t sum_of_versions = 0;
    std::vector<at::Tensor> by_shard{};
  };

  struct Batch {
    // Rule::own_rows
    size_t marker;
    Span span;
    // Of its first part.
    std::string path;
  };

  size_t batch_of(size_t marker) const;
  void see_rows(int64_t rows);
  void refuse(const std::string& why);

  std::vector<Argument> arguments_;
  std::vector<Pieces> pieces_;
  // In the order of their markers.
  std::vector<Batch> batches_;
  // Kept for rows(), since other ranks must hear of it.
  std::string error_;
  std::vector<Shard> shards_;
  bool moves_ = true;
  bool has_items_ = false;
  bool item_gradients_ = true;
  bool copies_pieces_ = false;
  bool is_excerpt_ = false;
  size_t first_model_ = 0;
};

// A leaf that stands in for a shard's piece of an argument, so that backward stops there.
struct Cut {
  at::Tensor leaf;
  // The argument's place, or for a tensor in an item of dp::per_sample its own edge.
  std::optional<size_t> argument;
  torch::autograd::Edge item;
  // Whether the shard's graph leads to it.
  bool is_reached = false;
};

// Gives one shard's part of the value. Readers of different shards may run at once.
class ShardReader final : public BatchVisitor {
 public:
  // With `cuts`, pieces that require a gradient are replaced, and recorded there.
  ShardReader(const Scatterer& scatterer, size_t index, std::vector<Cut>* cuts = nullptr)
      : scatterer_(scatterer), index_(index), cuts_(cuts) {}

  // Its place among the models that the factory made.
  size_t model() const { return scatterer_.first_model_ + shard().replica; }
  const Shard& shard() const { return scatterer_.shards_[index_]; }

  at::Tensor tensor(const at::Tensor& tensor) override;
  std::vector<Items> items(const Items& all) override;
  Loss loss(const Loss& loss) override { return loss; }

 private:
  const Scatterer& scatterer_;
  size_t index_;
  std::vector<Cut>* cuts_;
  size_t next_ = 0;
};

}  // namespace tutti::dp::internal
