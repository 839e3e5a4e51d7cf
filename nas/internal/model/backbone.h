#pragma once

#include <torch/nn/module.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "tutti/nas/internal/model/norm.h"
#include "tutti/nas/internal/model/operation.h"
#include "tutti/nas/shape.h"

namespace tutti::nas::internal {

// A cell's place in the network.
struct CellPlan {
  int64_t channels;
  bool reduces;
  // How often the image has been halved at its output, apart from the stem.
  int64_t reductions;
  // The channels of its older and its newer input, and of its output.
  std::array<int64_t, 2> inputs;
  int64_t outputs;
  // After a reduction the older input is still twice as large.
  int64_t older_stride;

  int64_t stride_from(int64_t source) const { return reduces && source < 2 ? 2 : 1; }
};

// A normal and a reduction cell output that many nodes. Throws std::invalid_argument for a bad
// shape.
std::vector<CellPlan> plan_cells(const Shape& shape, int64_t normal_outputs,
                                 int64_t reduce_outputs);

// What a supernet and a final network share: the stem, the adapters of each cell's inputs, and the
// classifier. Its owner has the cells' insides.
class Backbone : public torch::nn::Module {
 public:
  // From a cell's number and its two inputs to its output. Images are [B, H, W, C].
  using RunCell = std::function<at::Tensor(int64_t, std::vector<at::Tensor>)>;

  // The first three are as for plan_cells.
  Backbone(const Shape& shape, int64_t normal_outputs, int64_t reduce_outputs, Role role);

  const std::vector<CellPlan>& plans() const { return plans_; }

  // [B, C, H, W] -> [B, classes]
  at::Tensor forward(const at::Tensor& images, Normalizer& normalizer,
                     const RunCell& run_cell) const;

 private:
  Shape shape_;
  std::vector<CellPlan> plans_;
  at::Tensor stem_;
  Norm stem_norm_;
  std::vector<std::shared_ptr<Operation>> adapters_;
  at::Tensor classifier_weight_;
  at::Tensor classifier_bias_;
};

}  // namespace tutti::nas::internal
