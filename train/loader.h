#pragma once

#include <cstdint>
#include <iterator>
#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/dp/sampler.h"
#include "tutti/train/internal/batches.h"
#include "tutti/train/internal/epochs.h"
#include "tutti/train/internal/loader_threads.h"
#include "tutti/train/prefetcher.h"

namespace tutti::train {
namespace internal {

template <class Read>
auto read_item(const Read& read, uint64_t seed, int64_t epoch, int64_t number) try {
  const auto draws = draw_from(item_seed(seed, epoch, number));
  return read(number);
} catch (...) {
  blame_items("read", {number});
}

template <class Read>
auto read_items(const Read& read, uint64_t seed, int64_t epoch,
                const std::vector<int64_t>& numbers) {
  std::vector<decltype(read_item(read, seed, epoch, 0))> items;
  items.reserve(numbers.size());
  for (const int64_t number : numbers) items.push_back(read_item(read, seed, epoch, number));
  return items;
}

}  // namespace internal

// This rank's batches of one epoch, read on threads ahead of the loop.
//
//   const auto read = [&](int64_t item) { return std::tuple(images[item], labels[item]); };
//   for (const auto& [x, y] : train::load_batches(sampler, epoch, read)) ...
//
// `read(item)` returns a tensor, or a tuple, struct or container of them. A batch has the same
// form, with the items stacked on a new first axis. An empty batch has the shapes of item 0.
//
// `read` is copied, and runs on several threads at once. What it draws with LibTorch's random
// operators depends only on the options' seed, the epoch and the item. So the batches are the
// same for any threads and ranks, and in a resumed run.
//
// If an item cannot be read or stacked, taking its batch throws std::runtime_error with its number.
// Resuming within an epoch throws that at once if Checkpoints saved it with another kind of
// sampler: another number of items, batch size or seed.
template <class Read>
auto load_batches(const dp::Sampler& sampler, int64_t epoch, Read read,
                  const LoaderOptions& options = {}) {
  internal::begin_epoch(sampler, epoch, options.first_batch);
  auto batches = sampler.batches(epoch);
  const int64_t count = std::ssize(batches);
  auto make = [batches = std::move(batches), read = std::move(read), seed = options.seed,
               epoch](int64_t batch) {
    const std::vector<int64_t>& numbers = batches[batch];
    const std::vector<int64_t> first = {0};
    return internal::stack_items(
        internal::read_items(read, seed, epoch, numbers.empty() ? first : numbers), numbers);
  };
  return Prefetcher(count, std::move(make), options);
}

// The same for items that do not stack, such as texts of different lengths: `collate` makes a batch
// from a std::vector of them, on the same threads. The vector may be empty if there are ranks.
// Its draws depend on the seed, the epoch and this rank's items.
template <class Read, class Collate>
  requires(!std::is_same_v<Collate, LoaderOptions>)
auto load_batches(const dp::Sampler& sampler, int64_t epoch, Read read, Collate collate,
                  const LoaderOptions& options = {}) {
  internal::begin_epoch(sampler, epoch, options.first_batch);
  auto batches = sampler.batches(epoch);
  const int64_t count = std::ssize(batches);
  auto make = [batches = std::move(batches), read = std::move(read), collate = std::move(collate),
               seed = options.seed, epoch](int64_t batch) {
    auto items = internal::read_items(read, seed, epoch, batches[batch]);
    try {
      const auto draws = internal::draw_from(internal::batch_seed(seed, epoch, batches[batch]));
      return collate(std::move(items));
    } catch (...) {
      internal::blame_items("collate", batches[batch]);
    }
  };
  return Prefetcher(count, std::move(make), options);
}

}  // namespace tutti::train
