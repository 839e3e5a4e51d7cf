// Runs the last block of grids over more than 2^32 elements, of which only the end is ever touched.

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>

#include "tutti/internal/ops/cuda/device/attention.h"
#include "tutti/internal/ops/cuda/device/dropout.h"
#include "tutti/internal/ops/cuda/device/gated_depthwise.h"
#include "tutti/internal/ops/cuda/device/masked_norm.h"
#include "tutti/internal/ops/cuda/device/transducer.h"
#include "tutti/internal/ops/cuda/executor/large_grids.h"

namespace tutti::ops::cuda {
namespace {

constexpr int64_t kSize = int64_t{3} << 31;

class Large : public ::testing::Test {
 protected:
  const Sparse<uint16_t> input_{2 * kSize}, output_{kSize};
  const Floats in_ = input_.floats(), out_ = output_.floats();
  const Sparse<bool> padding_{kSize};
};

TEST_F(Large, Dropout) {
  in_.set(kSize - 1, 3);
  run_last_block({kSize / kRun / kBlock},
                 DropRows{in_, {}, {}, out_, 0, 3, kSize / 3, INT32_MIN + 1, 2, false, {1, 2, 3}});
  EXPECT_EQ(out_[kSize - 1], 6);
}

TEST_F(Large, TransducerCells) {
  constexpr int64_t kClasses = 1024, kCells = kSize / kClasses;
  const Sparse<int64_t> labels(kCells);
  const Sparse<float> scores(2 * kCells), totals(kCells);
  labels.data()[kCells - 1] = kClasses - 1;
  in_.set(kSize - 1, 50);
  const Grid grid{kCells * kWarp / kBlock};
  run_last_block(grid,
                 ScoreCells{in_, labels.data(), scores.data(), totals.data(), kCells, kClasses, 0});
  EXPECT_EQ(scores.data()[2 * kCells - 2], -50);
  run_last_block(grid, ScoreCellsBack{in_, labels.data(), totals.floats(), scores.floats(), out_,
                                      kCells, kClasses, 0});
  EXPECT_EQ(out_[kSize - 1], 50);
}

TEST_F(Large, GatedConvolution) {
  float weight[kWarp] = {};
  weight[kWarp - 1] = 4;
  in_.set(2 * kSize - 1 - kWarp, 3);
  run_last_block(
      {kSize / kWarp / GatedTiles::kTile, kBlock, GatedTiles::kSharedBytes},
      GatedConvolve{{in_, {weight}, {}, out_, padding_.data(), kSize / kWarp / 3, kWarp, 1, 0}});
  EXPECT_EQ(out_[kSize - 1], 6);
}

TEST_F(Large, ShiftedSoftmax) {
  constexpr int64_t kFrames = 1024, kRows = kSize / kFrames / kFrames;
  // The last query's distance to itself.
  in_.set(kRows * kFrames * 2 * kFrames - 1 - kFrames, 50);
  run_last_block({kRows * kFrames * kWarp / kBlock},
                 ShiftedSoftmax{{padding_.data(), 1, kRows, kFrames, kFrames, 1}, out_, in_});
  EXPECT_EQ(out_[kSize - 1], 1);
}

TEST_F(Large, MaskedNorm) {
  float moments[] = {1, 4, 1}, weight = 3, bias = 1;
  in_.set(kSize - 1, 5);
  run_last_block(
      {kSize / kBlock},
      NormalizeRows{
          {in_, padding_.data(), moments, kSize, 1, 1, 0}, {&weight}, {&bias}, out_, false});
  EXPECT_EQ(out_[kSize - 1], 7);
}

}  // namespace
}  // namespace tutti::ops::cuda
