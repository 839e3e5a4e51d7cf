#include "tutti/nas/supernet.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/device/to_device.h"
#include "tutti/nas/internal/model/backbone.h"
#include "tutti/nas/internal/model/mixed_cell.h"
#include "tutti/nas/internal/model/rollout.h"

namespace tutti::nas {
namespace {

using internal::NodeChoice;
using internal::Normalizer;

std::vector<NodeChoice> choices_of(const CellGenotype& cell) {
  std::vector<NodeChoice> nodes(cell.nodes());
  for (int64_t i = 0; i < std::ssize(cell.inputs); ++i) {
    nodes[i / 2].inputs.push_back(cell.inputs[i]);
    nodes[i / 2].sources.push_back(cell.inputs[i].source);
  }
  return nodes;
}

std::vector<NodeChoice> choices_of(const SearchSpace& space, const CellWeights& cell,
                                   const at::Tensor& images, const at::Tensor& rows, bool detach) {
  const auto prepared = [&](const at::Tensor& tensor) {
    return device::to_device(detach ? tensor.detach() : tensor, images.device())
        .to(at::promote_types(images.scalar_type(), at::kFloat));
  };
  const at::Tensor norms = cell.edge_norms ? prepared(*cell.edge_norms) : at::Tensor();
  at::Tensor weights = internal::by_sample(prepared(cell.op_weights), rows, images.size(0));
  if (norms.defined()) weights = weights * norms.unsqueeze(1);
  std::vector<at::Tensor> columns;
  for (int64_t op = 0; op < std::ssize(space.ops); ++op) {
    if (space.ops[op] != Op::kNone) columns.push_back(weights.select(2, op));
  }
  weights = at::stack(columns, 2);

  std::vector<NodeChoice> nodes(space.nodes);
  for (int64_t node = 0; node < space.nodes; ++node) {
    NodeChoice& choice = nodes[node];
    for (int64_t source = 0; source < node + 2; ++source) {
      choice.sources.push_back(source);
      for (const Op op : space.ops) {
        if (op != Op::kNone) choice.inputs.push_back({op, source});
      }
    }
    choice.weights = weights.narrow(1, SearchSpace::first_edge(node), node + 2).flatten(1);
    if (norms.defined())
      choice.edge_norms = norms.narrow(0, SearchSpace::first_edge(node), node + 2);
  }
  return nodes;
}

}  // namespace

struct SupernetImpl::Pass {
  at::Tensor run(const SupernetImpl& net, const at::Tensor& images, Normalizer normalizer) const {
    return net.backbone_->forward(
        images, normalizer, [&](int64_t cell, std::vector<at::Tensor> inputs) {
          return net.cells_[cell]->forward(std::move(inputs),
                                           net.backbone_->plans()[cell].reduces ? reduce : normal,
                                           normalizer);
        });
  }

  static Pass of(const SupernetImpl& net, const Genotype& genotype) {
    check_candidate(net.options_.space, genotype);
    return {choices_of(genotype.normal), choices_of(genotype.reduce)};
  }

  std::vector<NodeChoice> normal;
  std::vector<NodeChoice> reduce;
};

SupernetImpl::SupernetImpl(const SupernetOptions& options) : options_(options) {
  const auto& [space, shape, partial] = options;
  space.check();
  if (partial < 1 || shape.channels % partial != 0) {
    throw std::invalid_argument(c10::str("partial_channels is ", partial, "; it must divide the ",
                                         shape.channels, " channels"));
  }
  backbone_ =
      register_module("backbone", std::make_shared<internal::Backbone>(
                                      shape, space.nodes, space.nodes, internal::Role::kSearch));
  for (const internal::CellPlan& plan : backbone_->plans()) {
    cells_.push_back(register_module("cell" + std::to_string(cells_.size()),
                                     std::make_shared<internal::MixedCell>(space, plan, partial)));
  }
}

at::Tensor SupernetImpl::forward(const at::Tensor& images, const Architecture& architecture,
                                 const at::Tensor& rows, bool detach_arch) {
  architecture.check(options_.space);
  const Pass pass{choices_of(options_.space, architecture.normal, images, rows, detach_arch),
                  choices_of(options_.space, architecture.reduce, images, rows, detach_arch)};
  return pass.run(*this, images, Normalizer(is_training()));
}

at::Tensor SupernetImpl::forward(const at::Tensor& images, const Genotype& genotype) {
  return Pass::of(*this, genotype).run(*this, images, Normalizer(is_training()));
}

Calibrated SupernetImpl::calibrate(const at::Tensor& images, const Genotype& genotype) const {
  if (images.numel() == 0) throw std::invalid_argument("calibrate needs at least one image");
  const c10::AutoGradMode no_grad(false);
  const auto statistics = std::make_shared<std::vector<internal::Affine>>();
  Pass::of(*this, genotype).run(*this, images, Normalizer::recording(*statistics));
  Calibrated candidate;
  candidate.genotype_ = genotype;
  candidate.statistics_ = statistics;
  return candidate;
}

at::Tensor SupernetImpl::forward(const at::Tensor& images, const Calibrated& candidate) const {
  if (!candidate.statistics_)
    throw std::invalid_argument("the candidate must come from calibrate()");
  return Pass::of(*this, candidate.genotype_)
      .run(*this, images, Normalizer::replaying(*candidate.statistics_));
}

at::Tensor SupernetImpl::flops(const Architecture& architecture, int64_t height,
                               int64_t width) const {
  const SearchSpace& space = options_.space;
  architecture.check(space);
  const int64_t ops = std::ssize(space.ops);
  at::Tensor total;
  for (const bool reduces : {false, true}) {
    std::vector<double> costs(space.edges() * ops);
    for (size_t cell = 0; cell < cells_.size(); ++cell) {
      const internal::CellPlan& plan = backbone_->plans()[cell];
      const ops::Geometry shrink{.stride = options_.shape.stem_stride << plan.reductions};
      for (int64_t i = 0; plan.reduces == reduces && i < std::ssize(costs); ++i) {
        const auto* operation = cells_[cell]->operation(i / ops, space.ops[i % ops]);
        if (operation != nullptr)
          costs[i] += operation->cost() * shrink.outputs(height) * shrink.outputs(width);
      }
    }
    const auto& [weights, norms] = reduces ? architecture.reduce : architecture.normal;
    const at::Tensor table = device::to_device(
        at::tensor(costs, at::kDouble).to(weights.scalar_type()), weights.device());
    const at::Tensor by_edge =
        ((weights.dim() == 3 ? weights.mean(1) : weights) * table.view({-1, ops})).sum(1);
    const at::Tensor sum = (norms ? by_edge * *norms : by_edge).sum();
    total = reduces ? total + sum : sum;
  }
  return total;
}

}  // namespace tutti::nas
