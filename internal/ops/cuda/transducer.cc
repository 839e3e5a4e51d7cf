#include "tutti/internal/ops/cuda/device/transducer.h"

#include <ATen/Functions.h>

#include <algorithm>

#include "tutti/internal/ops/cuda/launch.h"
#include "tutti/internal/ops/transducer_lattice.h"
#include "tutti/internal/ops/transducer_moves.h"

namespace tutti::ops::cuda {
namespace {

Moves moves_forward(const at::Tensor& logits, const at::Tensor& labels, int64_t blank) {
  const auto wide = logits.options().dtype(at::kFloat);
  Moves moves{.log_probs = at::empty(logits.narrow(-1, 0, 2).sizes(), wide),
              .log_totals = at::empty(labels.sizes(), wide)};
  Launch launch(logits.device());
  launch.run(warp_for_each(labels.numel()),
             ScoreCells{.logits = launch.floats(logits),
                        .labels = launch.data<int64_t>(labels),
                        .log_probs = launch.data<float>(moves.log_probs),
                        .log_totals = launch.data<float>(moves.log_totals),
                        .cells = labels.numel(),
                        .classes = logits.size(-1),
                        .blank = blank});
  return moves;
}

at::Tensor moves_backward(const at::Tensor& logits, const at::Tensor& labels, int64_t blank,
                          const at::Tensor& log_totals, const at::Tensor& gradient) {
  at::Tensor out = at::empty(logits.sizes(), logits.options());
  Launch launch(logits.device());
  launch.run(warp_for_each(labels.numel()),
             ScoreCellsBack{.logits = launch.floats(logits),
                            .labels = launch.data<int64_t>(labels),
                            .log_totals = launch.floats(log_totals.contiguous()),
                            .slopes = launch.floats(gradient.contiguous()),
                            .out = launch.floats(out),
                            .cells = labels.numel(),
                            .classes = logits.size(-1),
                            .blank = blank});
  return out;
}

LatticeKernel::Solution solve_lattice(const at::Tensor& moves, const at::Tensor& frames,
                                      const at::Tensor& lengths, at::IntArrayRef /*durations*/) {
  const int64_t rows = moves.size(0), width = moves.size(2), cells = moves.numel() / 2;
  const at::Tensor sums = at::empty({2, cells}, moves.options().dtype(at::kDouble));
  LatticeKernel::Solution solution{.losses = at::empty({rows}, moves.options()),
                                   .slopes = at::empty(moves.sizes(), moves.options())};
  Launch launch(moves.device());
  const Lattices lattices{.moves = launch.floats(moves.contiguous()),
                          .frames_of = launch.data<int64_t>(frames.contiguous()),
                          .length_of = launch.data<int64_t>(lengths.contiguous()),
                          .alpha = launch.data<double>(sums[0]),
                          .beta = launch.data<double>(sums[1]),
                          .rows = rows,
                          .most_frames = moves.size(1),
                          .width = width,
                          .impossible = kImpossible};
  const auto threads = static_cast<int>(std::min<int64_t>(kBlock, kWarp * divide_up(width, kWarp)));
  launch.run({2 * rows, threads}, WalkLattices{lattices});
  launch.run(thread_for_each(cells), LatticeSlopes{lattices, launch.floats(solution.losses),
                                                   launch.floats(solution.slopes)});
  return solution;
}

const GpuBackend<MovesKernel> kMoves({moves_forward, moves_backward});
const GpuBackend<LatticeKernel> kLattice({solve_lattice});

}  // namespace
}  // namespace tutti::ops::cuda
