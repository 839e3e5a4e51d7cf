#include "tutti/dp/internal/gradients/in_place_reducer.h"

#include <algorithm>
#include <utility>

#include "tutti/dp/internal/gradients/scale.h"

namespace tutti::dp::internal {
namespace {

class InPlaceReducer final : public Reducer {
 public:
  InPlaceReducer(const ReducerSetup& setup, Sums& sums)
      : Reducer(setup.replicas, sums), workers_(setup.workers) {}

 private:
  Gradients mean_gradients() override {
    const Scale scale(sums_.divisor());
    Gradients means(replicas_.parameters(0).size());
    if (replicas_.size() == 1 || !replicas_.master_device().is_cpu()) {
      for (size_t index = 0; index < means.size(); ++index) means[index] = take_sum(index);
      scale.apply(means);
      return means;
    }
    const auto shares = share_out();
    workers_.run_all([&](size_t worker) {
      for (const size_t index : shares[worker]) {
        // Scaled while it is still in the cache.
        Gradients one = {take_sum(index)};
        scale.apply(one);
        means[index] = one[0];
      }
    });
    return means;
  }

  at::Tensor take_sum(size_t index) {
    at::Tensor sum;
    for (auto& own : sums_.gradients) {
      if (index >= own.size()) continue;
      accumulate_into(sum, std::move(own[index]), replicas_.parameters(0)[index]);
    }
    return sum;
  }

  // Each worker's parameters, of about equal size.
  std::vector<std::vector<size_t>> share_out() const {
    const auto& parameters = replicas_.parameters(0);
    std::vector<int64_t> loads(replicas_.size());
    std::vector<std::vector<size_t>> shares(loads.size());
    for (size_t index = 0; index < parameters.size(); ++index) {
      const size_t lightest = std::ranges::min_element(loads) - loads.begin();
      shares[lightest].push_back(index);
      loads[lightest] += parameters[index].numel();
    }
    return shares;
  }

  WorkerPool& workers_;
};

}  // namespace

std::unique_ptr<Reducer> make_in_place_reducer(const ReducerSetup& setup, Sums& sums) {
  return std::make_unique<InPlaceReducer>(setup, sums);
}

}  // namespace tutti::dp::internal
