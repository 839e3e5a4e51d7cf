#pragma once

#include <optional>
#include <string>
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
  // The paths of plain numbers that have no marker.
  std::vector<std::string> numbers;

 private:
  bool wants_notes() const override { return true; }
  void take_note(const std::string& text) override;
};

// Where a result came from.
struct Origin {
  size_t replica = 0;
  // Unset if unknown: then every tensor with an axis has the batch on it.
  std::optional<int64_t> rows{};
};

struct GatherOptions {
  // Unset to leave tensors on their devices.
  std::optional<c10::Device> device{};
  // Whether a result that is on the CPU in every replica stays there.
  bool keep_on_host = false;
  std::optional<double> pad_value{};
  bool detach = false;
  bool keep_terms = false;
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
  // For kSum and kLoss, what each shard added, under GatherOptions::keep_terms.
  std::vector<Loss> terms{};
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

  // In the order of the walk. Other ranks' parts may be added before it.
  std::vector<Joined> joined;
  // The containers' layouts and the plain values, which all results share.
  std::string structure;
  // The paths of the values that have no batch axis and no marker.
  std::vector<std::string> unmarked;

 private:
  using Parts = std::vector<const Flattened::Part*>;

  at::Tensor deliver(const at::Tensor& tensor, bool all_on_host, bool to_host) const;
  Joined join_tensors(const Parts& parts);
  Joined join_items(const Parts& parts) const;
  Joined join_losses(const Parts& parts) const;
  at::Tensor add_up(const std::string& path, const std::vector<at::Tensor>& pieces) const;
  at::Tensor concatenate(const Joined& part, std::vector<at::Tensor> pieces) const;
  at::Tensor agree(const std::string& path, const std::vector<at::Tensor>& pieces) const;

  std::vector<Origin> origins_;
  GatherOptions options_;
  size_t next_ = 0;
};

// Whether two replicas gave the same for a result without a batch axis.
bool same_values(const at::Tensor& a, const at::Tensor& b);

// `piece` at the start of a tensor of `shape` that is otherwise `fill`. Differentiable.
at::Tensor pad_to(const at::Tensor& piece, at::IntArrayRef shape, double fill);

// What to do about a result that has no batch axis.
inline constexpr const char* kResultRemedies =
    "Return a mean as dp::Loss{sum, count}, a total as dp::sum, a list with one item a row as "
    "dp::per_sample, and a tensor to be joined on some axis as dp::along";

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
