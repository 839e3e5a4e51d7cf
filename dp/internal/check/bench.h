#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "tutti/dp/internal/engine/step.h"
#include "tutti/dp/internal/replicas/random_state.h"
#include "tutti/dp/internal/workers/rehearsal.h"

namespace tutti::dp::internal {

// Whether the weights are so few that copies of them, and all their gradients, cost little.
bool is_small(const Engine& wrapper);

// Whether spares get a copy of the buffer. They share a large one, and may not write it.
inline bool is_copied(const at::Tensor& buffer) {
  return !is_dense(buffer) || buffer.nbytes() <= 1 << 20;
}

// `tensor`, in the type `width` if that is wider.
at::Tensor widened(const at::Tensor& tensor, std::optional<at::ScalarType> width);

// Gives buffers the `values` that are defined, in any grad mode.
void put_back(const std::vector<at::Tensor>& buffers, const std::vector<at::Tensor>& values);

// The models for one run of a function, ready while this lives and put back afterwards: a
// wrapper's, and those of the wrappers that the function calls. It is this thread's rehearsal.
class Bench : public Rehearsal, private WriteWatcher {
 public:
  // Which parameters of spares need a gradient. The few are the smallest, up to a quarter of the
  // model. With kHollow all do, but their graph cannot be differentiated.
  enum class Trainable { kNone, kHollow, kFew, kAll };
  struct Terms {
    // Otherwise the wrapper's own replicas run, and their plain members may change.
    bool on_spares = true;
    Trainable trainable = Trainable::kNone;
    std::optional<at::ScalarType> width{};
    // Set in the middle of a call, which holds the other wrappers: the buffers that it began with.
    const std::vector<at::Tensor>* buffers = nullptr;
  };

  // The caller holds the wrapper. Throws if the spares cannot follow the master.
  Bench(Engine& wrapper, const Terms& terms);
  Bench(const Bench&) = delete;

  // The first is the wrapper's. Only once the replicas have stopped.
  std::vector<Engine*> engines() const;
  // For the first of those.
  size_t first_model() const { return terms_.on_spares ? wrapper_.replicas().size() : 0; }

  // Runs the function for a shard, on its replica's thread.
  std::pair<Loss, Value> run(const ShardFunction& function, ShardReader& reader);

  Engine& stand_in(Engine& engine) override;

 private:
  struct Model {
    Model(Engine& wrapper, Engine& engine) : wrapper(wrapper.shared_from_this()), engine(engine) {}
    Model(const Model&) = delete;
    ~Model();

    std::shared_ptr<Engine> wrapper;
    Engine& engine;
    std::optional<Engine::Held> held;
    // For real replicas.
    std::vector<at::Tensor> buffers;
    std::vector<at::Tensor> gradients;
    std::optional<RandomState> random;
  };

  void lend_tensors(Model& model, const std::vector<at::Tensor>* buffers);
  static void save_tensors(Model& model, const std::vector<at::Tensor>* buffers);
  void before_write(const at::Tensor& target, const std::string& op) override;

  Engine& wrapper_;
  const Terms terms_;
  std::mutex mutex_;
  std::list<Model> models_;
  std::set<const void*> shared_buffers_;
  Scope scope_{this};
};

}  // namespace tutti::dp::internal
