#include "tutti/dp/internal/gradients/reducer.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include "tutti/dp/internal/gradients/bucket_reducer.h"
#include "tutti/dp/internal/gradients/in_place_reducer.h"
#include "tutti/dp/internal/gradients/scale.h"
#include "tutti/dp/internal/gradients/tree_reducer.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {

Gradients Reducer::reduce() {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  if (!sums_.loss.sum.defined()) {
    const auto& parameters = replicas_.parameters(0);
    const bool precise = !parameters.empty() && parameters[0].scalar_type() == at::kDouble;
    sums_.loss.sum = at::zeros(
        {}, at::TensorOptions(replicas_.master_device()).dtype(precise ? at::kDouble : at::kFloat));
  }
  Gradients means = mean_gradients();
  for (size_t i = 0; i < means.size(); ++i) {
    if (means[i].defined() && !is_kept_elsewhere(means[i]))
      means[i] = means[i].to(replicas_.parameters(0)[i].scalar_type());
  }
  if (!sums_.outside.empty()) {
    const Scale scale(sums_.divisor());
    for (auto& each : sums_.outside) each.gradient = scale.times(each.gradient);
  }
  return means;
}

std::unique_ptr<Reducer> make_reducer(const ReducerSetup& setup, Sums& sums) {
  if (setup.shards > 0) return make_tree_reducer(setup, sums);
  return gradients_travel(setup.replicas, setup.peers) ? make_bucket_reducer(setup, sums)
                                                       : make_in_place_reducer(setup, sums);
}

}  // namespace tutti::dp::internal
