#include "tutti/dp/internal/check/bench.h"

#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/check/operators.h"
#include "tutti/dp/internal/check/spares.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp::internal {
namespace {

int64_t elements_of(const std::vector<at::Tensor>& tensors) {
  return std::transform_reduce(tensors.begin(), tensors.end(), int64_t{0}, std::plus(),
                               [](const at::Tensor& each) { return each.numel(); });
}

// Biases and the weights of norms lie at every depth, so they see nearly all of a backward pass.
std::vector<bool> choose_trainable(const std::vector<at::Tensor>& parameters,
                                   Bench::Trainable trainable) {
  std::vector<bool> chosen(parameters.size());
  if (trainable == Bench::Trainable::kNone) return chosen;
  std::vector<size_t> order(parameters.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t place) { return !parameters[place].requires_grad(); });
  std::ranges::stable_sort(order, {}, [&](size_t place) { return parameters[place].numel(); });
  int64_t all = 0;
  for (const size_t place : order) all += parameters[place].numel();
  int64_t room = trainable == Bench::Trainable::kFew ? std::max<int64_t>(all / 4, 1 << 12) : all;
  for (const size_t place : order) chosen[place] = (room -= parameters[place].numel()) >= 0;
  return chosen;
}

}  // namespace

bool is_small(const Engine& wrapper) {
  return elements_of(wrapper.replicas().parameters(0)) <= 1 << 20;
}

at::Tensor widened(const at::Tensor& tensor, std::optional<at::ScalarType> width) {
  if (!width || (!tensor.is_floating_point() && !tensor.is_complex())) return tensor;
  return tensor.to(at::promote_types(tensor.scalar_type(), *width));
}

void put_back(const std::vector<at::Tensor>& buffers, const std::vector<at::Tensor>& values) {
  const c10::InferenceMode mode(std::ranges::any_of(buffers, &at::Tensor::is_inference));
  const at::NoGradGuard no_grad;
  overwrite(buffers, values);
}

Bench::Model::~Model() {
  if (&engine != wrapper.get()) {
    base_internal::attempt([&] { engine.replicas().drop_tensors(); });
    return;
  }
  const Inventory& master = engine.replicas().inventory(0);
  for (size_t i = 0; i < gradients.size(); ++i)
    master.parameters.tensors[i].mutable_grad() = gradients[i];
  if (buffers.size() == master.buffers.tensors.size()) put_back(master.buffers.tensors, buffers);
  if (random) random->restore();
}

Bench::Bench(Engine& wrapper, const Terms& terms) : wrapper_(wrapper), terms_(terms) {
  Model& model =
      models_.emplace_back(wrapper, terms.on_spares ? Spares::of(wrapper)->engine() : wrapper);
  if (terms.on_spares) {
    lend_tensors(model, terms.buffers);
  } else {
    save_tensors(model, terms.buffers);
  }
}

void Bench::lend_tensors(Model& model, const std::vector<at::Tensor>* buffers) {
  ReplicaSet& replicas = model.wrapper->replicas();
  std::vector<bool> trainable;
  const auto lend = [&](const at::Tensor& tensor, size_t place) {
    const size_t parameters = replicas.parameters(0).size();
    if (place == 0) trainable = choose_trainable(replicas.parameters(0), terms_.trainable);
    if (place < parameters)
      return widened(tensor.variable_data(), terms_.width).set_requires_grad(trainable[place]);
    if (is_copied(tensor))
      return widened((buffers ? (*buffers)[place - parameters] : tensor).clone(), terms_.width);
    shared_buffers_.insert(tensor.storage().unsafeGetStorageImpl());
    return tensor.variable_data();
  };
  // Trials leave out the difference of kPerShard, which the user has asked for.
  model.engine.set_batch_norm(terms_.buffers ? model.wrapper->options().batch_norm
                                             : BatchNorm::kWholeBatch);
  base_internal::require(
      Spares::of(*model.wrapper)->may_run() && model.engine.replicas().imitate(replicas, lend),
      "the spare models are unlike the master");
}

void Bench::save_tensors(Model& model, const std::vector<at::Tensor>* buffers) {
  const ReplicaSet& replicas = model.engine.replicas();
  model.random.emplace(replicas.device_group().devices());
  for (const auto& parameter : replicas.parameters(0))
    model.gradients.push_back(std::exchange(parameter.mutable_grad(), {}));
  for (const auto& buffer : replicas.inventory(0).buffers.tensors)
    model.buffers.push_back(buffer.detach().clone());
  for (size_t replica = 0; buffers && replica < replicas.size(); ++replica)
    put_back(replicas.inventory(replica).buffers.tensors,
             move_all(*buffers, replicas.placement().devices[replica], replicas.bucket_bytes()));
}

std::vector<Engine*> Bench::engines() const {
  std::vector<Engine*> all;
  for (const Model& model : models_) all.push_back(&model.engine);
  return all;
}

Engine& Bench::stand_in(Engine& engine) {
  const std::lock_guard lock(mutex_);
  for (const Model& model : models_) {
    if (&engine == model.wrapper.get() || &engine == &model.engine) return model.engine;
  }
  const Spares* spares = Spares::of(engine);
  const bool is_real = !terms_.on_spares && !terms_.buffers;
  base_internal::require(spares || is_real,
                         "the function calls a wrapper that has no spare models");
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  std::list<Model> fresh;
  Model& model = fresh.emplace_back(engine, is_real ? engine : spares->engine());
  if (is_real) {
    // Not for longer, since another replica may be the one to admit it as a guest.
    const auto held = engine.wait_for_turn();
    save_tensors(model, nullptr);
  } else {
    if (!terms_.buffers) model.held = engine.wait_for_turn();
    lend_tensors(model, nullptr);
  }
  models_.splice(models_.end(), fresh);
  return model.engine;
}

std::pair<Loss, Value> Bench::run(const ShardFunction& function, ShardReader& reader) {
  std::optional<HollowGraph> hollow;
  if (terms_.trainable == Trainable::kHollow) hollow.emplace();
  const Interception interception;
  auto& watchers = ReplicaContext::current()->watchers;
  watchers.push_back(this);
  const auto leave = c10::make_scope_exit([&] { watchers.pop_back(); });
  return function.run(reader);
}

void Bench::before_write(const at::Tensor& target, const std::string& /*op*/) {
  const std::lock_guard lock(mutex_);
  base_internal::require(!shared_buffers_.contains(target.storage().unsafeGetStorageImpl()),
                         "the function writes to a large buffer");
}

}  // namespace tutti::dp::internal
