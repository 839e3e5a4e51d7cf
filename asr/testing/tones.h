#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <string>
#include <vector>

#include "tutti/asr/internal/model/model.h"
#include "tutti/asr/internal/training/loader.h"

// A language of two words, "low" and "high", each a tone and then a pause, at 8,000 Hz.
namespace tutti::asr::internal {

// A folder for the running test alone.
std::filesystem::path test_folder();

// Writes a wave to a new file there.
Utterance record(const at::Tensor& wave, const std::string& text = "");

// Each word takes `tone` samples and 500 more.
at::Tensor speak_tones(const std::string& text, int64_t tone = 800);

// All 14 texts of one to three words: 34 words.
TrainingSet tones();

ModelConfig small_config(HeadKind head = HeadKind::kCtc, double dropout = 0);

}  // namespace tutti::asr::internal
