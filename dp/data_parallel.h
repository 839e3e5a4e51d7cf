#pragma once

#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/apply/replica_error.h"
#include "tutti/dp/collective/collectives.h"
#include "tutti/dp/internal/check/checked_engine.h"
#include "tutti/dp/internal/engine/engine.h"
#include "tutti/dp/internal/engine/typed_step.h"
#include "tutti/dp/losses.h"
#include "tutti/dp/options.h"
#include "tutti/dp/transfer/markers.h"
#include "tutti/dp/transfer/split.h"

namespace tutti::dp {

namespace internal {
struct Access;

template <class T>
concept NotSplit = !std::is_same_v<std::remove_cvref_t<T>, Split>;
}  // namespace internal

// DataParallel::hold_weights lasts while this lives.
class WeightHold {
 public:
  WeightHold(WeightHold&&) noexcept = default;
  WeightHold& operator=(WeightHold&&) noexcept = default;

 private:
  template <class>
  friend class DataParallel;
  explicit WeightHold(std::shared_ptr<const void> hold) : hold_(std::move(hold)) {}

  std::shared_ptr<const void> hold_;
};

// Several batches as one: their sums are divided once, by the total count. Nothing reaches the
// master before finish(), and a window that is dropped leaves no trace.
template <class Net>
class Window {
 public:
  Window(Window&&) noexcept = default;

  // As DataParallel::backward, but the loss that comes back is this batch's. If it throws, the
  // window is as it was. The function may not hook an activation's gradient, or retain it.
  template <class Fn, class... Args>
  auto backward(const Split& split, Fn&& fn, const Args&... arguments) {
    const auto step = [&](auto& inputs, const auto& function) {
      return internal::accumulate_step(*engine_, {.split = split, .is_frugal = true}, inputs,
                                       function, sums_);
    };
    return internal::typed_backward(*nets_, step, fn, arguments...);
  }
  template <internal::NotSplit Fn, class... Args>
  auto backward(Fn&& fn, const Args&... arguments) {
    return backward(Split(), fn, arguments...);
  }

  // Adds the mean gradient to the master's, returns the 0-d mean loss, and empties the window.
  at::Tensor finish() { return internal::finish_step(*engine_, sums_); }

 private:
  template <class>
  friend class DataParallel;
  Window(std::shared_ptr<std::vector<Net>> nets, std::shared_ptr<internal::Engine> engine)
      : nets_(std::move(nets)), engine_(std::move(engine)), sums_(engine_->replicas().size()) {}

  std::shared_ptr<std::vector<Net>> nets_;
  std::shared_ptr<internal::Engine> engine_;
  internal::Sums sums_;
};

// Runs a model on several devices, with the outputs, loss and gradients that it has on one.
//
//   dp::DataParallel parallel([&] { return Net(options); }, device::select("auto"));
//   torch::optim::AdamW optimizer(parallel.module()->parameters(), 1e-3);
//   optimizer.zero_grad();
//   torch::mse_loss(parallel.forward(x), y).backward();
//   optimizer.step();
//
// Arguments and results are nested values. Tensors [rows, ...] are split and joined on axis 0;
// markers.h has the other rules. Every call takes a Split as an optional first argument. The
// function runs on several threads at once. Calls from several threads take turns.
//
// A call throws ReplicaError if the function does, and std::invalid_argument if the arguments
// cannot be split, the results cannot be joined, or the self-check finds another answer than one
// device gives. The master's gradients are then as before, and the next call works.
// docs/tutorial.md is the guide, and docs/rules.md has the rules.
template <class Net = internal::NoModule>
class DataParallel {
 public:
  // Calls `factory()` or `factory(device)` once for each device, and twice for the self-check. It
  // must return a new model of the same structure each time. With a process group, every rank
  // starts from rank 0's weights.
  template <class Factory>
    requires(std::is_invocable_v<Factory&> || std::is_invocable_v<Factory&, c10::Device>)
  explicit DataParallel(Factory factory,
                        const device::Placement& placement = device::select("auto"),
                        const Options& options = {})
      : nets_(std::make_shared<std::vector<Net>>()),
        engine_(internal::make_checked_engine(internal::collecting(factory, *nets_), placement,
                                              options)) {
    while (!engine_->check() && nets_->size() > size()) nets_->pop_back();
  }

  // A wrapper without a model, of the type DataParallel<>. Its functions take only the arguments,
  // and it trains those that are passed with dp::shared. They may change size between calls.
  explicit DataParallel(const device::Placement& placement = device::select("auto"),
                        const Options& options = {})
    requires(!internal::HasModule<Net>)
      : DataParallel([] { return Net(); }, placement, options) {}

  DataParallel(DataParallel&&) noexcept = default;
  DataParallel& operator=(DataParallel&&) noexcept = default;

  // The master, which is also replica 0. Optimizers, checkpoints, train() and eval() work on it
  // alone: the others take its registered tensors and training flags at the start of every call.
  Net& module()
    requires internal::HasModule<Net>
  {
    return nets_->front();
  }
  const Net& module() const
    requires internal::HasModule<Net>
  {
    return nets_->front();
  }

  // This process's replicas. Under Options::shards there is one for each of its shards.
  const std::vector<c10::Device>& devices() const { return engine_->workers().devices(); }
  size_t size() const { return engine_->replicas().size(); }

  // Calls `fn(net)` on each replica in turn, on this thread: for plain members, such as a
  // temperature. It may then get the self-check's spare models too, under in_self_check().
  template <class Fn>
  void for_each_replica(Fn&& fn) {
    engine_->for_each_replica([&](size_t replica) { fn((*nets_)[replica]); });
  }

  // Runs `fn(net, arguments...)` on each shard, and joins the results on the master's device. They
  // are differentiable, and the replicas run their part of that backward pass. It involves other
  // ranks only under Options::same_batch_on_all_ranks. Another wrapper's function may call it, on
  // its own shard.
  template <class Fn, class... Args>
  auto apply(const Split& split, Fn&& fn, const Args&... arguments) {
    const auto step = [&](auto& inputs, const auto& function) {
      return internal::apply_step(*engine_, {.split = split, .is_frugal = true}, inputs, function);
    };
    return internal::typed_apply(*nets_, step, fn, arguments...);
  }
  template <internal::NotSplit Fn, class... Args>
  auto apply(Fn&& fn, const Args&... arguments) {
    return apply(Split(), fn, arguments...);
  }

  // apply() for the model's forward.
  template <class... Args>
  auto forward(const Split& split, const Args&... arguments) {
    return apply(split, Forward(), arguments...);
  }
  template <class... Args>
  auto forward(const Args&... arguments) {
    return apply(Forward(), arguments...);
  }

  // apply() without gradients, for validation. Results that are a dp::Loss or a dp::sum cover all
  // ranks, and so do collectives. Every rank must call it, if need be with an empty batch. `fn` may
  // take derivatives with respect to its inputs, and is then called again in grad mode.
  template <class Fn, class... Args>
  auto evaluate(const Split& split, Fn&& fn, const Args&... arguments) {
    const auto step = [&](auto& inputs, const auto& function) {
      return internal::evaluate_step(*engine_, {.split = split, .is_frugal = true}, inputs,
                                     function);
    };
    return internal::typed_apply(*nets_, step, fn, arguments...);
  }
  template <internal::NotSplit Fn, class... Args>
  auto evaluate(Fn&& fn, const Args&... arguments) {
    return evaluate(Split(), fn, arguments...);
  }

  // The fast way to train: each replica runs `fn(net, arguments...)`, which returns a dp::Loss, and
  // its backward. The gradient of the mean over all replicas and ranks is added to the master's,
  // and reaches arguments that require one. Returns that mean, 0-d and detached.
  //
  // If `fn` returns std::tuple<dp::Loss, Extras...>, so does this, with the extras joined and
  // detached. Those that are a dp::Loss or a dp::sum cover all ranks. On an empty batch `fn` runs
  // only if it has extras.
  template <class Fn, class... Args>
  auto backward(const Split& split, Fn&& fn, const Args&... arguments) {
    const auto step = [&](auto& inputs, const auto& function) {
      return internal::backward_step(*engine_, {.split = split, .is_frugal = true}, inputs,
                                     function);
    };
    return internal::typed_backward(*nets_, step, fn, arguments...);
  }
  template <internal::NotSplit Fn, class... Args>
  auto backward(Fn&& fn, const Args&... arguments) {
    return backward(Split(), fn, arguments...);
  }

  [[nodiscard]] Window<Net> accumulate() { return {nets_, engine_}; }

  // Your word that you leave the master's parameters alone while the result lives. The next call
  // sends them to the other devices, and later ones neither send nor check them, so no call waits
  // for a device. A ShardedOptimizer may step meanwhile.
  [[nodiscard]] WeightHold hold_weights() {
    return WeightHold(engine_->hold_weights(std::nullopt));
  }
  // The same for some of its parameters or buffers, such as the frozen ones. Throws
  // std::invalid_argument for any other tensor.
  [[nodiscard]] WeightHold hold_weights(const std::vector<at::Tensor>& tensors) {
    return WeightHold(engine_->hold_weights(tensors));
  }

 private:
  friend struct internal::Access;

  struct Forward {
    template <class... Args>
      requires internal::HasModule<Net>
    auto operator()(Net& net, Args&... arguments) const {
      return internal::ModuleTraits<Net>::forward(net, arguments...);
    }
  };

  // The replicas, and then the spares.
  std::shared_ptr<std::vector<Net>> nets_;
  std::shared_ptr<internal::Engine> engine_;
};

template <class Factory>
  requires(std::is_invocable_v<Factory&> || std::is_invocable_v<Factory&, c10::Device>)
DataParallel(Factory, const device::Placement&, const Options& = {})
    -> DataParallel<internal::NetOf<Factory>>;
template <class Factory>
  requires(std::is_invocable_v<Factory&> || std::is_invocable_v<Factory&, c10::Device>)
DataParallel(Factory) -> DataParallel<internal::NetOf<Factory>>;

// For the parts of dp that build on the wrapper.
struct internal::Access {
  template <class Net>
  static const std::shared_ptr<Engine>& engine(DataParallel<Net>& parallel) {
    return parallel.engine_;
  }
  template <class Net>
  static std::vector<Net>& nets(DataParallel<Net>& parallel) {
    return *parallel.nets_;
  }
};

}  // namespace tutti::dp
