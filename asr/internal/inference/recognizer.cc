#include "tutti/asr/internal/inference/recognizer.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "tutti/asr/internal/encoder/padding.h"
#include "tutti/internal/trainer/hold.h"
#include "tutti/kernels/row_random.h"

namespace tutti::asr::internal {
namespace {

// What a replica decodes at once.
constexpr int64_t kClipsInShard = 16;
constexpr int64_t kSecondsInShard = 40;

at::IntArrayRef listed(const at::Tensor& lengths) {
  return {lengths.data_ptr<int64_t>(), static_cast<size_t>(lengths.size(0))};
}

dp::Split by_length(const Padded& waves) {
  const at::IntArrayRef lengths = listed(waves.lengths);
  return dp::Split::by_cost({lengths.begin(), lengths.end()});
}

// A shard's rows as if they had been padded alone. The width and the strides of a rank's batch
// depend on the rank's other rows, and can decide how an operator rounds.
at::Tensor padded_alone(const at::Tensor& values, const at::Tensor& host_lengths) {
  int64_t longest = 1;
  for (const int64_t length : listed(host_lengths)) longest = std::max(longest, length);
  return values.narrow(1, 0, longest).clone(at::MemoryFormat::Contiguous);
}

}  // namespace

Recognizer::Recognizer(ModelConfig config, const device::Placement& placement,
                       const RecognizerOptions& options)
    : config_(std::move(config)),
      precision_(options.precision),
      shards_(options.shards),
      parallel_([&] { return SpeechModel(config_, options.model); }, placement,
                {.group = options.group,
                 .shard_gradients = true,
                 .shards = shards_,
                 .self_check = options.self_check}) {}

std::pair<at::Tensor, std::vector<int64_t>> Recognizer::encode(
    SpeechModel& net, const Padded& waves, const at::Tensor& host_lengths) const {
  int64_t longest = 0;
  std::vector<int64_t> frames;
  for (const int64_t samples : listed(host_lengths)) {
    longest = std::max(longest, samples);
    frames.push_back(config_.frames(samples));
  }
  if (waves.values.dim() == 3) {
    const at::Tensor x =
        waves.values.narrow(1, 0, std::max<int64_t>(config_.frames(longest), 1)).contiguous();
    return {net->upper(x, indices_on(x.device(), frames)), frames};
  }
  return {net(waves.values.narrow(1, 0, longest), waves.lengths), frames};
}

at::Tensor Recognizer::backward(const std::vector<Examples>& batches) {
  const auto seed = at::empty({}, at::kLong).random_().item<int64_t>();
  const auto loss = [&](SpeechModel& net, Padded waves, const at::Tensor& host_lengths,
                        at::Tensor targets, const at::Tensor& target_lengths,
                        const at::Tensor& rows, int64_t turn) {
    if (shards_ > 0) {
      if (waves.values.dim() == 2) waves.values = padded_alone(waves.values, host_lengths);
      targets = padded_alone(targets, target_lengths);
    }
    const kernels::RowRandom random(seed, turn, rows);
    const trainer::Autocast autocast(precision_, targets.device().type());
    const auto [encoded, frames] = encode(net, waves, host_lengths);
    return dp::Loss{.sum = net->head->loss(encoded, frames, targets, listed(target_lengths)).sum(),
                    .count = target_lengths.clamp_min(1).sum().item<int64_t>()};
  };
  const auto add = [&](auto& sums, const Examples& batch) {
    const at::Tensor rows = at::arange(batch.waves.lengths.size(0), at::kLong) + batch.first_row;
    const dp::Split split = shards_ > 0 ? dp::Split() : by_length(batch.waves);
    return sums.backward(split, loss, batch.waves, dp::host(batch.waves.lengths),
                         batch.targets.values, dp::host(batch.targets.lengths), dp::host(rows),
                         int64_t{&batch - batches.data()});
  };
  if (!model()->is_training()) model()->train();
  if (batches.size() == 1) return add(parallel_, batches[0]);
  auto window = parallel_.accumulate();
  for (const Examples& batch : batches) add(window, batch);
  return window.finish();
}

std::optional<dp::WeightHold> Recognizer::hold_weights() {
  return trainer::hold_for_inference(parallel_);
}

std::vector<Hearing> Recognizer::hear(const std::vector<std::vector<at::Tensor>>& batches,
                                      bool decodes) {
  std::vector<Hearing> results(batches.size());
  const auto listen = [&](SpeechModel& net, const at::Tensor& numbers,
                          const at::Tensor& on_device) {
    const trainer::Autocast autocast(precision_, on_device.device().type());
    for (const int64_t number : listed(numbers)) {
      const Padded waves = device::to_device(pad(batches[number], at::kFloat), on_device.device());
      const auto [x, counts] = net->lower(waves.values, waves.lengths);
      const at::Tensor on_host = x.to(at::kCPU, at::kFloat), frames = counts.cpu();
      Hearing& result = results[number];
      for (const int64_t count : listed(frames))
        result.frames.push_back(on_host[std::ssize(result.frames)].narrow(0, 0, count).clone());
      if (decodes) {
        for (Hypothesis& heard : net->head->decode(net->upper(x, counts), listed(frames), {}))
          result.tokens.push_back(std::move(heard.tokens));
      }
      result.tokens.resize(result.frames.size());
    }
  };
  const c10::AutoGradMode no_grad(false);
  model()->eval();
  const at::Tensor numbers = at::arange(std::ssize(batches), at::kLong);
  parallel_.apply(dp::Split::by_cost(std::vector(batches.size(), 1.0)), listen, dp::host(numbers),
                  numbers);
  return results;
}

std::vector<Hypothesis> Recognizer::recognize(const std::vector<at::Tensor>& waves,
                                              const SearchOptions& search) {
  const auto decode = [&](SpeechModel& net, const Padded& shard, const at::Tensor& host_lengths) {
    const trainer::Autocast autocast(precision_, shard.values.device().type());
    const auto [encoded, frames] = encode(net, shard, host_lengths);
    return dp::per_sample(net->head->decode(encoded, frames, search));
  };
  const c10::AutoGradMode no_grad(false);
  model()->eval();
  // A GPU needs more at once to be busy.
  const int64_t shards = std::ssize(devices()) * (devices()[0].is_cuda() ? 8 : 1);
  const BatchLimits limits{.clips = kClipsInShard * shards,
                           .padded_samples = kSecondsInShard * config_.mel.sample_rate * shards};
  std::vector<int64_t> lengths;
  for (const at::Tensor& wave : waves) lengths.push_back(wave.size(0));
  std::vector<Hypothesis> results(waves.size());
  for (const Batch& batch : sorted_batches(lengths, limits)) {
    std::vector<at::Tensor> rows;
    for (const int64_t index : batch) rows.push_back(waves[index]);
    const Padded padded = pad(rows, at::kFloat);
    auto heard = parallel_.apply(by_length(padded), decode, padded, dp::host(padded.lengths));
    for (size_t row = 0; row < batch.size(); ++row) results[batch[row]] = std::move(heard[row]);
  }
  return results;
}

}  // namespace tutti::asr::internal
