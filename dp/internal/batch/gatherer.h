#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "tutti/dp/internal/batch/batch_visitor.h"

// Joins the replicas' results into one value. Each result is first flattened to a list of parts,
// and the lists are compared. Then the first result is rebuilt with the joined tensors.
namespace tutti::dp::internal {

// A value as a list of its parts, in the order of the walk.
class Flattened final : public BatchVisitor {
 public:
  enum class Kind { kNote, kTensor, kItems, kLoss };
  struct Part {
    Kind kind;
    std::string path;
    std::string note{};
    at::Tensor tensor{};
    Items items{};
    Loss loss{};
    Rule rule{};
  };

  at::Tensor tensor(const at::Tensor& tensor) override;
  std::vector<Items> items(const Items& all) override;
  Loss loss(const Loss& loss) override;

  void see_number() override;

  std::vector<Part> parts;
  // The tensors in the items of dp::per_sample that need a gradient.
  std::vector<Part> in_items;
  // The paths of plain numbers that have no marker.
  std::vector<std::string> numbers;

 private:
  bool wants_notes() const override { return true; }
  void take_note(const std::string& text) override;
};

// Where a result came from.
struct Origin {
  size_t replica = 0;
  // By batch. Empty if unknown: then every tensor with an axis has the batch on it.
  std::vector<int64_t> rows{};
  // What `replica` counts, for messages.
  const char* unit = "replica";

  std::string name() const { return unit + (" " + std::to_string(replica)); }
};

struct GatherOptions {
  // Unset to leave tensors on their devices.
  std::optional<c10::Device> device{};
  // Whether a result that is on the CPU in every replica stays there.
  bool keep_on_host = false;
  std::optional<double> pad_value{};
  bool detach = false;
  // For a layout that does not depend on which pieces had to travel.
  bool contiguous = false;
};

// One part of the results, after they were joined.
struct Joined {
  enum class Kind { kRows, kSame, kSum, kLoss, kItems };
  Kind kind;
  std::string path;
  Rule rule;
  // For kLoss, the sum. For kRows, `rule.axis` is not negative, and `rule.pad` is the one to use.
  at::Tensor tensor{};
  Count count{};
  std::vector<Items> items{};
  // What each shard gave, with its graph, and for kLoss its count. Of kSame only the first counts.
  std::vector<at::Tensor> sources{};
  std::vector<Count> counts{};
  // The place of the sources among the parts of their results, and then those in items.
  size_t place = 0;
  // For kRows: where the first source lies on the axis.
  int64_t begin = 0;
  // Whether any rank's source needs a gradient.
  bool differentiable = false;
};

// Joins results part by part. Walking the first result then puts each join in its part's place.
class Gatherer final : public BatchVisitor {
 public:
  // Throws std::invalid_argument, with the path, if the results differ in structure or shape.
  Gatherer(const std::vector<Flattened>& results, std::vector<Origin> origins,
           const GatherOptions& options);

  at::Tensor tensor(const at::Tensor& tensor) override;
  std::vector<Items> items(const Items& all) override;
  Loss loss(const Loss& loss) override;

  // Makes the part's tensor and count anew, by its kind, from these of all ranks.
  void join(Joined& part, std::vector<at::Tensor> pieces, const std::vector<Count>& counts,
            const std::vector<Origin>& origins) const;

  // In the order of the walk.
  std::vector<Joined> joined;
  // Those of Flattened::in_items, each with one source.
  std::vector<Joined> in_items;
  // The containers' layouts and the plain values, which all results share.
  std::string structure;

 private:
  using Parts = std::vector<const Flattened::Part*>;

  // Whether the results' `lengths` are their shards' rows of some batch.
  bool are_rows(const std::vector<int64_t>& lengths) const;
  at::Tensor deliver(const at::Tensor& tensor, bool all_on_host, bool to_host) const;
  Joined describe_tensors(const Parts& parts) const;
  Joined join_items(const Parts& parts) const;
  at::Tensor item(const at::Tensor& tensor) const;

  std::vector<Origin> origins_;
  GatherOptions options_;
  std::unordered_map<const void*, size_t> item_places_;
  size_t next_ = 0;
};

// `piece` at the start of a tensor of `shape` that is otherwise `fill`. Differentiable.
at::Tensor pad_to(const at::Tensor& piece, at::IntArrayRef shape, double fill);

// `result(i)` returns a reference to the result of `origins[i]`.
template <class Result>
auto gather_results(const Result& result, std::vector<Origin> origins,
                    const GatherOptions& options) {
  std::vector<Flattened> flattened(origins.size());
  for (size_t i = 0; i < origins.size(); ++i) walk(flattened[i], "result", result(i));
  Gatherer gatherer(flattened, std::move(origins), options);
  return walk(gatherer, "result", result(0));
}

}  // namespace tutti::dp::internal
