#include <gtest/gtest.h>
#include <torch/types.h>

#include <memory>
#include <tuple>

#include "tutti/audio/cfp.h"
#include "tutti/audio/cqt.h"
#include "tutti/audio/gammatonegram.h"
#include "tutti/audio/griffin_lim.h"
#include "tutti/audio/inverse_mel.h"
#include "tutti/audio/inverse_stft.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mfcc.h"
#include "tutti/audio/stft.h"
#include "tutti/audio/tests/test_util.h"
#include "tutti/audio/vqt.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/tests/support/devices.h"

namespace tutti::audio {
namespace {

struct Everything : torch::nn::Module {
  // Every feature of each clip, in one row.
  torch::Tensor forward(const torch::Tensor& waves, const torch::Tensor& lengths) {
    return torch::cat(
        {std::get<0>(log_mel->forward(waves, lengths)).flatten(1),
         mfcc->forward(waves, lengths).flatten(1) / 10,
         gammatone->forward(waves, lengths).flatten(1), cqt->forward(waves, lengths).flatten(1),
         inverse->forward(stft->forward(waves, lengths), lengths),
         vqt->forward(waves, lengths).flatten(1), cfp->forward(waves, lengths).flatten(1),
         griffin_lim->forward(inverse_mel->forward(mfcc->mel->forward(waves, lengths), lengths),
                              lengths)},
        1);
  }

  LogMel log_mel = register_module("log_mel", LogMel(LogMelOptions{{.sample_rate = 8000,
                                                                    .n_fft = 64,
                                                                    .hop_length = 24,
                                                                    .n_mels = 8,
                                                                    .trainable_mel = true,
                                                                    .trainable_stft = true},
                                                                   true}));
  Mfcc mfcc = register_module("mfcc", Mfcc(MfccOptions{{8000, 64, 24, 8}, 5}));
  Gammatonegram gammatone =
      register_module("gammatone", Gammatonegram(GammatoneOptions{8000, 64, 24, 8}));
  Cqt cqt = register_module("cqt", Cqt(CqtOptions{8000, 24, 500, 2000}));
  Stft stft = register_module("stft", Stft(StftOptions{64}));
  InverseStft inverse = register_module("inverse", InverseStft(InverseStftOptions{64}));
  Vqt vqt = register_module("vqt", Vqt(VqtOptions{8000, 24, 250, 2000, 0, 4, 20}));
  Cfp cfp = register_module("cfp", Cfp(CfpOptions{8000, 62.5, 24, 65, 300, 2000, {0.5, 1, 1}, 4}));
  InverseMel inverse_mel =
      register_module("inverse_mel", InverseMel(InverseMelOptions{{8000, 64, 24, 8}, 4}));
  GriffinLim griffin_lim = register_module(
      "griffin_lim", GriffinLim(GriffinLimOptions{.n_fft = 64, .hop_length = 24, .n_iter = 2}));
};

class Replicas : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Replicas);

TEST_P(Replicas, GiveTheFeaturesAndGradientsOfOneModule) {
  torch::manual_seed(0);
  const auto waves = torch::randn({5, 400});
  const auto lengths = torch::tensor({400, 123, 399, 200, 77});
  Everything alone;
  const auto expected = alone.forward(waves, lengths);
  const auto weights = torch::randn(expected.sizes());
  expected.backward(weights);

  dp::DataParallel parallel([] { return std::make_shared<Everything>(); }, place(3));
  const auto actual = parallel.forward(waves, lengths).cpu();
  actual.backward(weights);
  EXPECT_LE(error_to_peak(actual, expected), 1e-5);
  ASSERT_EQ(alone.parameters().size(), 2);
  for (const auto& parameter : parallel.module()->named_parameters()) {
    EXPECT_LE(error_to_peak(parameter->grad(), alone.named_parameters()[parameter.key()].grad()),
              1e-4)
        << parameter.key();
  }
}

}  // namespace
}  // namespace tutti::audio
