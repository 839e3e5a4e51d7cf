#include "tutti/dp/internal/workers/tape.h"

#include <ATen/Functions.h>
#include <torch/csrc/autograd/variable.h>

#include <mutex>
#include <utility>

#include "tutti/dp/internal/workers/random.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

thread_local Tape* current_tape = nullptr;

at::Tensor bytes_of(const c10::Storage& storage) {
  return at::empty({0}, at::TensorOptions(storage.device()).dtype(at::kByte))
      .set_(storage, 0, {static_cast<int64_t>(storage.nbytes())}, {1});
}

at::Generator copy_of(at::Generator generator) {
  const std::lock_guard lock(generator.mutex());
  return generator.clone();
}

}  // namespace

void Recording::drop_temporaries(const std::vector<at::Tensor>& outputs) {
  for (const auto& output : outputs) {
    if (output.defined() && output.has_storage())
      writes.erase(output.storage().unsafeGetStorageImpl());
  }
  std::erase_if(writes, [](const auto& entry) { return entry.second.storage.expired(); });
}

Tape::Tape() : outer_(std::exchange(current_tape, this)) {}
Tape::~Tape() { current_tape = outer_; }
Tape* Tape::current() { return current_tape; }

at::Generator Recorder::generator(c10::Device device, const at::Generator& given) {
  auto source = outer_ ? outer_->generator(device, given) : current_generator(device, given);
  const auto& key = given.defined() ? given : recording_.defaults[device] = source;
  if (!recording_.draws.contains(key.unsafeGetGeneratorImpl()))
    recording_.draws[key.unsafeGetGeneratorImpl()] = {.source = key, .start = copy_of(source)};
  return source;
}

void Recorder::draw_mask(const at::Tensor& mask, at::Generator generator,
                         const std::function<void()>& run) {
  outer_ ? outer_->draw_mask(mask, generator, run) : run();
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  PackedMask bits(mask);
  const std::lock_guard lock(generator.mutex());
  recording_.masks.push_back({std::move(bits), generator.get_state()});
}

void Recorder::before_write(const at::Tensor& target, bool reads) {
  // An activation is computed again anyway.
  if (!target.is_leaf() || target.numel() == 0) return;
  if (outer_) outer_->before_write(target, reads);
  const auto& storage = target.storage();
  if (recording_.writes.contains(storage.unsafeGetStorageImpl())) return;
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  recording_.writes.emplace(
      storage.unsafeGetStorageImpl(),
      Recording::Write{.storage = storage.getWeakStorageImpl(),
                       .before = reads ? bytes_of(storage).clone() : at::Tensor()});
}

at::Tensor Recorder::collective(const at::Tensor& rows, const Collective& run) {
  const auto own = sent.emplace_back(rows.clone());
  const auto all = outer_ ? outer_->collective(own, run) : run(own);
  recording_.collectives.push_back({all.detach(), all.requires_grad()});
  if (all.requires_grad()) received.push_back(torch::autograd::impl::gradient_edge(all));
  // The block may write to its copy.
  return all.clone();
}

Player::Player(const Recording& recording) : recording_(recording) {
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  for (const auto& [key, write] : recording.writes) {
    auto storage = write.storage.lock();
    if (!storage) continue;
    const auto bytes = bytes_of(c10::Storage(std::move(storage)));
    newest_.emplace_back(bytes, bytes.clone());
  }
  // Only now, since a failure above must leave everything as it is.
  for (const auto& [bytes, newest] : newest_) {
    const auto& before = recording.writes.at(bytes.storage().unsafeGetStorageImpl()).before;
    if (before.defined() && before.numel() == bytes.numel()) bytes.copy_(before);
  }
}

Player::~Player() {
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  const auto failure = base_internal::attempt([&] {
    for (const auto& [bytes, newest] : newest_) bytes.copy_(newest);
  });
  if (failure) {
    TORCH_WARN("dp::checkpoint could not restore a buffer: ", base_internal::message_of(failure));
  }
}

at::Generator Player::generator(c10::Device device, const at::Generator& given) {
  const auto fallback = recording_.defaults.find(device);
  const auto& key =
      given.defined() || fallback == recording_.defaults.end() ? given : fallback->second;
  const auto draws = recording_.draws.find(key.unsafeGetGeneratorImpl());
  // A generator that the block makes for itself is new each time.
  if (draws == recording_.draws.end()) return current_generator(device, given);
  auto& generator = generators_[draws->first];
  if (!generator.defined()) generator = copy_of(draws->second.start);
  return generator;
}

void Player::draw_mask(const at::Tensor& mask, at::Generator generator,
                       const std::function<void()>& run) {
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  if (masks_ == recording_.masks.size()) return run();
  const auto& [bits, state] = recording_.masks[masks_++];
  if (!bits.unpack_into(mask)) return run();
  const std::lock_guard lock(generator.mutex());
  generator.set_state(state);
}

at::Tensor Player::collective(const at::Tensor& rows, const Collective& run) {
  if (sent.size() == recording_.collectives.size()) return run(rows);
  const auto& [values, differentiable] = recording_.collectives[sent.size()];
  sent.push_back(rows.clone());
  return values.detach().requires_grad_(differentiable).clone();
}

}  // namespace tutti::dp::internal
