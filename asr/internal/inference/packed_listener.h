#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tutti/asr/internal/inference/listener.h"
#include "tutti/asr/internal/model/frozen_model.h"
#include "tutti/dp/apply/workers.h"

namespace tutti::asr::internal {

// One frozen model for all CPU replicas. They share out the clips if that can be done evenly, and
// otherwise all threads work on each clip. The results are the same either way.
class PackedListener : public Listener {
 public:
  PackedListener(const ModelFolder& folder, const device::Placement& placement,
                 ops::Packing packing);

  const ModelConfig& config() const override { return model_.config(); }
  const std::vector<c10::Device>& devices() const override { return workers_.devices(); }
  std::vector<Hypothesis> recognize(const std::vector<at::Tensor>& waves,
                                    const SearchOptions& search) override;

 private:
  // Fills in the results of the `chosen` waves, which go from the longest to the shortest.
  void recognize_some(const std::vector<at::Tensor>& waves, std::span<const int64_t> chosen,
                      const SearchOptions& search, std::vector<Hypothesis>& results) const;

  dp::Workers workers_;
  FrozenModel model_;
};

}  // namespace tutti::asr::internal
