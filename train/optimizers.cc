#include "tutti/train/optimizers.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <unordered_set>
#include <vector>

#include "tutti/internal/base/listed_once.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"
#include "tutti/train/internal/updates.h"

namespace tutti::train {
namespace {

namespace optim = torch::optim;
using internal::Update;
using internal::UpdateLists;
using StatePointer = std::unique_ptr<optim::OptimizerParamState>;
using StateTensors = std::map<std::string, at::Tensor>;

// The key of Precise::values in a parameter's archive.
constexpr const char* kPreciseKey = "float32";

// A weight of 16 bits is updated in float32, and so is its state. Otherwise small squares would
// vanish, and small steps would be rounded away.
struct Precise {
  static bool is_needed(const at::Tensor& parameter) {
    return at::isReducedFloatingType(c10::toRealValueType(parameter.scalar_type()));
  }

  // What the kernel updates: the parameter itself, or else a copy that rounds to it.
  at::Tensor working_copy(const at::Tensor& parameter) {
    if (!is_needed(parameter)) {
      values.reset();
      return parameter;
    }
    const at::Tensor widened = parameter.to(c10::promoteTypes(parameter.scalar_type(), at::kFloat));
    if (!values.defined() || values.sizes() != widened.sizes()) return values = widened;
    values = internal::laid_out_for(widened, values);
    // Where somebody else has changed the weight, that counts.
    return values.copy_(
        at::where(values.to(parameter.scalar_type()) == parameter, values, widened));
  }

  at::Tensor values;
};

// A stock state with that copy. Stock optimizers pass over it in an archive.
template <class Stock>
struct WideState : Stock, Precise {
  WideState() = default;
  explicit WideState(const Stock& stock) : Stock(stock) {}

  using Stock::serialize;
  void serialize(torch::serialize::OutputArchive& archive) const override {
    as_stock().serialize(archive);
    if (values.defined()) archive.write(kPreciseKey, c10::IValue(values));
  }
  StatePointer clone() const override { return std::make_unique<Stock>(as_stock()); }
  virtual Stock as_stock() const { return *this; }
};

// `held` may be null, or a stock state that was loaded.
template <class State, class Stock>
State& state_in(StatePointer& held) {
  if (!held) held = std::make_unique<State>();
  if (!dynamic_cast<State*>(held.get()))
    held = std::make_unique<State>(dynamic_cast<const Stock&>(*held));
  return static_cast<State&>(*held);
}

at::Tensor zero_moment(const at::Tensor& parameter) {
  return at::zeros_like(parameter, c10::promoteTypes(parameter.scalar_type(), at::kFloat));
}

// Makes a moment fit its parameter, which may have moved or changed type since it was made or read.
at::Tensor fit_moment(const at::Tensor& parameter, at::Tensor& moment) {
  if (!moment.defined()) moment = zero_moment(parameter);
  base_internal::require(moment.sizes() == parameter.sizes(), "the optimizer has state of shape ",
                         moment.sizes(), " for a parameter of shape ", parameter.sizes(),
                         ". Was it loaded from another model?");
  moment = internal::laid_out_for(parameter, moment);
  return moment;
}

// Adam's stock state, with the steps counted on the device too: only that knows of skipped ones.
template <class Stock>
struct CountedState : WideState<Stock> {
  using WideState<Stock>::WideState;

  Stock as_stock() const override {
    Stock stock = *this;
    if (steps.defined() && this->step() == seen_step) stock.step(steps.item<int64_t>());
    return stock;
  }

  at::Tensor steps;
  // If step() differs from this, the user has set it.
  int64_t seen_step = 0;
};

template <class StockOptions, class StockState>
struct AdamRule {
  using Options = StockOptions;
  using State = CountedState<StockState>;

  static State& state(StatePointer& held) { return state_in<State, StockState>(held); }

  static State& prepare(const at::Tensor& parameter, const Options& options, StatePointer& held) {
    State& state = AdamRule::state(held);
    if (!state.steps.defined() || state.step() != state.seen_step) {
      state.seen_step = state.step();
      state.steps = at::full({}, state.step(), parameter.options().dtype(at::kFloat));
    }
    if (!state.exp_avg().defined()) state.exp_avg(zero_moment(parameter));
    if (!state.exp_avg_sq().defined()) state.exp_avg_sq(zero_moment(parameter));
    if (options.amsgrad() && !state.max_exp_avg_sq().defined())
      state.max_exp_avg_sq(zero_moment(parameter));
    return state;
  }

  static StateTensors tensors(const at::Tensor& parameter, const Options& options,
                              StatePointer& held) {
    State& state = prepare(parameter, options, held);
    StateTensors all = {
        {"step", state.steps}, {"exp_avg", state.exp_avg()}, {"exp_avg_sq", state.exp_avg_sq()}};
    if (options.amsgrad()) all["max_exp_avg_sq"] = state.max_exp_avg_sq();
    return all;
  }

  static void step(const std::vector<at::Tensor>& parameters, const Options& options,
                   const at::Tensor& skip, optim::Optimizer& optimizer) {
    std::vector<Update> updates;
    for (const at::Tensor& parameter : parameters) {
      State& state =
          prepare(parameter, options, optimizer.state()[parameter.unsafeGetTensorImpl()]);
      if (state.steps.device() != parameter.device())
        state.steps = state.steps.to(parameter.device());
      const at::Tensor working = state.working_copy(parameter);
      updates.push_back(
          {{.parameter = working,
            .gradient = parameter.grad(),
            .moments = {fit_moment(working, state.exp_avg()),
                        fit_moment(working, state.exp_avg_sq()),
                        options.amsgrad() ? fit_moment(working, state.max_exp_avg_sq())
                                          : at::Tensor()},
            .steps = state.steps},
           parameter});
      state.step(++state.seen_step);
    }
    const auto kernel = std::is_same_v<Options, optim::AdamWOptions> ? at::_ops::_fused_adamw_::call
                                                                     : at::_ops::_fused_adam_::call;
    internal::run_updates(updates, skip, [&](const UpdateLists& lists, const at::Tensor& flag) {
      kernel(lists.parameter, lists.gradient, lists.moments[0], lists.moments[1], lists.moments[2],
             lists.steps, options.lr(), std::get<0>(options.betas()), std::get<1>(options.betas()),
             options.weight_decay(), options.eps(), options.amsgrad(), /*maximize=*/false,
             /*grad_scale=*/{}, flag.defined() ? std::optional(flag) : std::nullopt);
    });
  }
};

struct SgdRule {
  using Options = optim::SGDOptions;

  using State = WideState<optim::SGDParamState>;

  static State& state(StatePointer& held) { return state_in<State, optim::SGDParamState>(held); }

  static StateTensors tensors(const at::Tensor& parameter, const Options& /*options*/,
                              StatePointer& held) {
    at::Tensor& momentum = state(held).momentum_buffer();
    if (!momentum.defined()) momentum = zero_moment(parameter);
    return {{"momentum_buffer", momentum}};
  }

  static void step(const std::vector<at::Tensor>& parameters, const Options& options,
                   const at::Tensor& skip, optim::Optimizer& optimizer) {
    // A parameter's first step is not dampened.
    std::vector<Update> first, later;
    for (const at::Tensor& parameter : parameters) {
      Update update{{.parameter = parameter, .gradient = parameter.grad()}, parameter};
      void* const key = parameter.unsafeGetTensorImpl();
      const bool is_first =
          options.momentum() != 0 && options.dampening() != 0 && !optimizer.state().count(key);
      // The one case in which the host must know: the next step would be the first again.
      if (is_first && skip.defined() && skip.item<float>() != 0) continue;
      if (options.momentum() != 0 || Precise::is_needed(parameter)) {
        State& own = state(optimizer.state()[key]);
        update.parameter = own.working_copy(parameter);
        if (options.momentum() != 0)
          update.moments[0] = fit_moment(update.parameter, own.momentum_buffer());
      }
      (is_first ? first : later).push_back(update);
    }
    const auto run = [&](const std::vector<Update>& updates, double dampening) {
      internal::run_updates(updates, skip, [&](const UpdateLists& lists, const at::Tensor& flag) {
        at::_fused_sgd_(lists.parameter, lists.gradient, lists.moments[0], options.weight_decay(),
                        options.momentum(), options.lr(), dampening, options.nesterov(),
                        /*maximize=*/false, /*is_first_step=*/false, /*grad_scale=*/{},
                        flag.defined() ? std::optional(flag) : std::nullopt);
      });
    };
    run(first, 0);
    run(later, options.dampening());
  }
};

template <class Stock>
using RuleOf =
    std::conditional_t<std::is_same_v<Stock, optim::SGD>, SgdRule,
                       std::conditional_t<std::is_same_v<Stock, optim::Adam>,
                                          AdamRule<optim::AdamOptions, optim::AdamParamState>,
                                          AdamRule<optim::AdamWOptions, optim::AdamWParamState>>>;

template <class Rule>
const typename Rule::Options& options_of(const optim::OptimizerParamGroup& group) {
  const auto* options = dynamic_cast<const typename Rule::Options*>(&group.options());
  base_internal::require(options, "a group has the options of another kind of optimizer");
  return *options;
}

}  // namespace

template <class Stock>
at::Tensor Fused<Stock>::step(optim::Optimizer::LossClosure closure) {
  at::Tensor loss;
  if (closure) {
    const c10::AutoGradMode with_grad(true);
    loss = closure();
  }
  const c10::AutoGradMode no_grad(false);
  const base_internal::NoAutocast no_autocast;
  at::Tensor skip = std::exchange(skip_, {});
  if (skip.defined()) {
    base_internal::require(skip.dim() == 0,
                           "skip_next_step_if needs a 0-d tensor, not one of shape ", skip.sizes());
    if (skip.is_cpu() && skip.is_nonzero()) return loss;
    skip = skip.is_cpu() ? at::Tensor() : skip.to(at::kBool).to(at::kFloat);
  }
  std::unordered_set<const void*> seen;
  for (const optim::OptimizerParamGroup& group : this->param_groups()) {
    std::vector<at::Tensor> parameters;
    for (const at::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second)
        continue;
      base_internal::require(parameter.layout() == at::kStrided,
                             "a fused optimizer cannot update a parameter of layout ",
                             parameter.layout(), ": use the one in torch::optim for it");
      parameters.push_back(parameter);
    }
    RuleOf<Stock>::step(parameters, options_of<RuleOf<Stock>>(group), skip, *this);
  }
  return loss;
}

template <class Stock>
void Fused<Stock>::load(torch::serialize::InputArchive& archive) {
  const base_internal::ListedOnce once(*this);
  Stock::load(archive);
  // That has read only what the stock state has.
  torch::serialize::InputArchive states, groups;
  archive.read("state", states);
  archive.read("param_groups", groups);
  for (size_t number = 0; number < this->param_groups().size(); ++number) {
    const std::vector<at::Tensor>& parameters = this->param_groups()[number].params();
    torch::serialize::InputArchive group, saved;
    groups.read("param_groups/" + std::to_string(number), group);
    for (size_t i = 0; i < parameters.size(); ++i) {
      c10::IValue key, values;
      group.read("params/" + std::to_string(i), key);
      if (!states.try_read(key.toStringRef(), saved) || !saved.try_read(kPreciseKey, values))
        continue;
      void* const own = parameters[i].unsafeGetTensorImpl();
      RuleOf<Stock>::state(this->state()[own]).values = values.toTensor();
    }
  }
}

template <class Stock>
StateTensors Fused<Stock>::state_of(const at::Tensor& parameter) {
  const c10::AutoGradMode no_grad(false);
  const auto is_it = [&](const at::Tensor& other) { return other.is_same(parameter); };
  for (const optim::OptimizerParamGroup& group : this->param_groups()) {
    if (std::ranges::none_of(group.params(), is_it)) continue;
    void* const key = parameter.unsafeGetTensorImpl();
    return RuleOf<Stock>::tensors(parameter, options_of<RuleOf<Stock>>(group), this->state()[key]);
  }
  throw std::invalid_argument("state_of got a tensor that is in none of the optimizer's groups");
}

template class Fused<optim::AdamW>;
template class Fused<optim::Adam>;
template class Fused<optim::SGD>;

}  // namespace tutti::train
