#include <gtest/gtest.h>
#include <torch/nn/module.h>

#include <type_traits>

#include "tutti/asr/conformer.h"
#include "tutti/asr/transducer.h"
#include "tutti/audio/cqt.h"
#include "tutti/audio/gammatonegram.h"
#include "tutti/audio/inverse_stft.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/mfcc.h"
#include "tutti/audio/spec_augment.h"
#include "tutti/audio/stft.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sync_batch_norm.h"
#include "tutti/nas/network.h"
#include "tutti/nas/supernet.h"

// A program's own names stay its own, even beside a using-directive.
using namespace tutti;  // NOLINT(google-build-using-namespace)

namespace {

constexpr int app = 1, base = 1, decoding = 1, io = 1, ops = 1, trainer = 1, transport = 1,
              values = 1;

template <class... Classes>
constexpr bool kOpenModules =
    ((std::is_base_of_v<torch::nn::Module, Classes> && !std::is_final_v<Classes>) && ...);

}  // namespace

TEST(Released, CommonWordsAreFreeForTheProgram) {
  EXPECT_EQ(app + base + decoding + io + ops + trainer + transport + values, 8);
}

TEST(Released, TheClassesBehindTheModuleHolders) {
  static_assert(
      kOpenModules<asr::ConformerEncoderImpl, asr::ConformerTransducerImpl, audio::CqtImpl,
                   audio::GammatonegramImpl, audio::InverseStftImpl, audio::LogMelImpl,
                   audio::MelSpectrogramImpl, audio::MfccImpl, audio::SpecAugmentImpl,
                   audio::StftImpl, dp::SyncBatchNormImpl, nas::NetworkImpl, nas::SupernetImpl>);
  audio::LogMel log_mel;
  EXPECT_EQ(log_mel->children().at(0)->as<audio::MelSpectrogramImpl>(), log_mel->mel.get());
}
