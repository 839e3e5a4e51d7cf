// The CPU back end of Griffin-Lim. Each clip goes through all its iterations on one thread.

#include "tutti/audio/internal/dsp/phase_retrieval.h"

#include <cstdint>
#include <span>

#include "tutti/audio/internal/cpu/fft_plan.h"
#include "tutti/audio/internal/cpu/frame_kernel.h"
#include "tutti/internal/ops/backends.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::audio::internal {
namespace {

bool has_plan(const Framing& framing) { return fft_plan(framing.size) != nullptr; }

torch::Tensor iterate_in_tiles(const PhaseRetrieval& retrieval, const torch::Tensor& sum,
                               const torch::Tensor& magnitudes, int64_t n_iter, double weight) {
  auto result = sum.clone(torch::MemoryFormat::Contiguous);
  const auto targets = magnitudes.contiguous();
  const auto window = retrieval.window.contiguous();
  const int64_t span = result.size(1);
  ops::cpu::for_each_part(result.size(0), [&](int64_t row) {
    const int64_t map = retrieval.sources.size(0) == 1 ? 0 : row * span;
    retrieve_phases(
        {.plan = fft_plan(retrieval.framing.size),
         .hop = retrieval.framing.hop,
         .window = window.data_ptr<float>(),
         .n_iter = n_iter,
         .weight = static_cast<float>(weight),
         .frames = targets.size(2),
         .magnitudes = targets.data_ptr<float>() + row * targets.size(1) * targets.size(2),
         .sources = retrieval.sources.data_ptr<int64_t>() + map,
         .gain = retrieval.gain.data_ptr<float>() + map},
        std::span(result.data_ptr<float>() + row * span, span));
  });
  return result;
}

const ops::Backend<PhaseRetrievalKernel> kPhaseRetrieval(c10::kCPU, {has_plan, iterate_in_tiles});

}  // namespace
}  // namespace tutti::audio::internal
