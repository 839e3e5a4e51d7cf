#include "tutti/dp/internal/replicas/buffer_journal.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

namespace tutti::dp::internal {
namespace {

std::shared_ptr<BufferJournal> living_journal(bool create) {
  static std::mutex mutex;
  static std::weak_ptr<BufferJournal> living;
  const std::scoped_lock lock(mutex);
  auto journal = living.lock();
  if (!journal && create) living = journal = std::make_shared<BufferJournal>();
  return journal;
}

}  // namespace

std::shared_ptr<BufferJournal> BufferJournal::open() { return living_journal(/*create=*/true); }

void BufferJournal::note(const std::vector<at::Tensor>& buffers,
                         const std::vector<at::Tensor>& parameters, std::thread::id loop) {
  if (buffers.empty()) return;
  const auto journal = living_journal(/*create=*/false);
  if (!journal) return;
  const bool trains = c10::GradMode::is_enabled();
  const c10::InferenceMode normal(false);
  const c10::AutoGradMode no_grad(false);
  const auto trainable = std::ranges::find_if(parameters, [](const at::Tensor& parameter) {
    return parameter.defined() && parameter.requires_grad() && !parameter.is_inference();
  });
  const at::Tensor witness = trainable == parameters.end() ? at::Tensor() : trainable->detach();
  const std::scoped_lock lock(journal->mutex_);
  Entries& entries = journal->steps_[loop];
  std::erase_if(entries, [](const auto& item) {
    const Entry& entry = item.second;
    return entry.buffer.use_count() == 1 ||
           (entry.witness.defined() && entry.witness._version() != entry.version);
  });
  std::vector<at::Tensor> sources, copies;
  for (const at::Tensor& buffer : buffers) {
    if (!buffer.defined() || buffer.layout() != at::kStrided || buffer.is_inference()) continue;
    Entry& entry = entries[buffer.unsafeGetTensorImpl()];
    if (!entry.buffer.defined()) {
      sources.push_back(buffer);
      entry = {buffer, copies.emplace_back(at::empty_like(buffer)), witness,
               witness.defined() ? witness._version() : 0};
    }
    entry.trains |= trains;
  }
  if (!sources.empty()) at::_foreach_copy_(copies, sources);
}

void BufferJournal::settle(bool take_back) {
  std::unique_lock lock(mutex_);
  const auto step = steps_.extract(std::this_thread::get_id());
  lock.unlock();
  if (!step || !take_back) return;
  for (const auto& [key, entry] : step.mapped()) {
    // An expanded buffer cannot have been written.
    if (!entry.buffer.is_non_overlapping_and_dense()) continue;
    if (entry.buffer.sizes() != entry.values.sizes()) {
      if (entry.trains) entry.buffer.set_data(entry.values);
      continue;
    }
    // With no new version, since a graph that has saved the buffer may still be in use.
    const at::Tensor own = entry.buffer.variable_data();
    own.copy_(entry.trains ? entry.values : at::where(own.isfinite().all(), own, entry.values));
  }
}

}  // namespace tutti::dp::internal
