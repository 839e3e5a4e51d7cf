#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tutti/dp/internal/engine/engine.h"
#include "tutti/dp/internal/lockstep/rank_gathers.h"

namespace tutti::dp::internal {

// Autograd for a forward() that all ranks share, under Options::same_batch_on_all_ranks. Outside
// the call every rank has the same tensors and computes the same loss. Inside it, each rank builds
// a graph for its own rows, cut off from the parameters and arguments. One node stands for the
// whole call: it runs the inner graph, and sums the gradients over the ranks. That is again a sum
// of inner graphs, so second derivatives work the same way.
class JointGraph : public std::enable_shared_from_this<JointGraph> {
 public:
  // Puts stand-ins in the place of the arguments that need a gradient.
  JointGraph(Engine& engine, std::vector<Argument>& arguments);

  RankGathers& gathers() { return *gathers_; }

  // While it lives, graphs that use the replicas' parameters end at this graph's entries.
  class Scope {
   public:
    explicit Scope(JointGraph& graph);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    Engine& engine_;
    Links masters_;
  };

  // Throws Refusal if the results depend on anything else that needs a gradient.
  static void check_closed(const std::vector<at::Tensor>& results);

  // The sums of the terms over the ranks, attached to the parameters and arguments.
  std::vector<at::Tensor> add(const std::string& what, const std::vector<Term>& terms, bool idle);

 private:
  class SumBackward;
  // A tensor outside the call, and the place where the inner graph ends instead.
  struct Boundary {
    torch::autograd::edge_list outside;
    torch::autograd::edge_list entries;

    at::Tensor enter(const at::Tensor& tensor);
  };

  std::vector<at::Tensor> attach(const std::string& what, const std::vector<Term>& terms,
                                 Boundary boundary, bool idle);

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<RankGathers> gathers_;
  // The trainable ones, whose entries come first.
  std::vector<at::Tensor> parameters_;
  Boundary boundary_;
  // A second derivative passes through the first graph too, so neither pass may free it.
  bool is_shared_ = false;
  // The last backward pass that came here.
  int last_pass_ = -1;
};

}  // namespace tutti::dp::internal
