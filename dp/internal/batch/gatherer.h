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
  };

  at::Tensor tensor(const at::Tensor& tensor) override;
  std::vector<Items> items(const Items& all) override;
  Loss loss(const Loss& loss) override;

  std::vector<Part> parts;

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
};

// Walks the first result, and puts the join of all results in the place of each part.
class Gatherer final : public BatchVisitor {
 public:
  // Throws std::invalid_argument, with the path, if the results differ in structure.
  Gatherer(std::vector<Flattened> results, std::vector<Origin> origins,
           const GatherOptions& options);

  at::Tensor tensor(const at::Tensor& tensor) override;
  std::vector<Items> items(const Items& all) override;
  Loss loss(const Loss& loss) override;

 private:
  size_t next_part();
  at::Tensor deliver(const at::Tensor& tensor, bool all_on_host) const;
  at::Tensor join(std::vector<at::Tensor> pieces, int64_t axis) const;
  at::Tensor agree(const std::vector<at::Tensor>& pieces) const;

  std::vector<Flattened> results_;
  std::vector<Origin> origins_;
  GatherOptions options_;
  size_t next_ = 0;
};

// `result(i)` returns a reference to the result of `origins[i]`.
template <class Result>
auto gather_results(const Result& result, std::vector<Origin> origins,
                    const GatherOptions& options) {
  std::vector<Flattened> flattened(origins.size());
  for (size_t i = 0; i < origins.size(); ++i) walk(flattened[i], "result", result(i));
  Gatherer gatherer(std::move(flattened), std::move(origins), options);
  return walk(gatherer, "result", result(0));
}

}  // namespace tutti::dp::internal
