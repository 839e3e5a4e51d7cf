#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tutti/dp/internal/replicas/holds.h"

namespace tutti::dp::internal {

// When the host may wait for a device, to learn whether tensors have changed. Those that it does
// not check count as changed.
enum class Check {
  kAlways,
  // For training, where the host should run ahead: only if that can spare much traffic.
  kIfWorthIt,
  kNever,
};

// Keeps one copy of the master's tensors on every other device, and sends only those that changed.
// Versions and addresses show most changes. A write through data() shows only in the fingerprint.
class DeviceCopies {
 public:
  // The master's parameters and then its buffers, and the same for each other device.
  struct Tensors {
    std::vector<std::vector<at::Tensor>> by_device;
    size_t parameters;
  };

  DeviceCopies(std::vector<c10::Device> devices, int64_t bucket_bytes)
      : devices_(std::move(devices)), bucket_bytes_(bucket_bytes) {}

  Holds& holds() { return holds_; }

  // Finds out which copies are out of date.
  void review(const Tensors& tensors, Check check);
  bool is_current(size_t place, size_t device) const;
  // review(), and then brings those up to date.
  void update(const Tensors& tensors, Check check);

  // The copies may have been written, in ways that only fingerprints show.
  void doubt_copies();
  // Tutti has changed the tensor at each place on one device. If that is always the master's, the
  // next update sends them. Otherwise each goes round the ring of devices now, so that no link
  // carries more than another.
  void note_changes(const Tensors& tensors, const std::vector<std::pair<size_t, size_t>>& changes);

 private:
  // What the host knows of a tensor.
  struct Mark {
    explicit Mark(const at::Tensor& tensor);
    bool fits(const at::Tensor& tensor) const;

    // Keeps the address from being used again.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    at::DimVector layout;
  };
  struct Entry {
    // By device, the master's first. Unset where the tensor is not known to have the master's
    // values.
    std::vector<std::optional<Mark>> marks;
    // Of the master, if it was not held.
    at::Tensor fingerprint;
    // The last hold that had begun when the marks were found to be true.
    uint64_t confirmed = 0;
    bool copies_in_doubt = false;
  };

  bool is_trusted(const Tensors& tensors, size_t place) const;
  void compare(const Tensors& tensors, const std::vector<size_t>& places);
  void send(const Tensors& tensors, const std::vector<size_t>& places, size_t from,
            const std::vector<size_t>& devices);
  void record(const Tensors& tensors, const std::vector<size_t>& places);
  void audit(const Tensors& tensors);
  void follow_streams();

  std::vector<c10::Device> devices_;
  int64_t bucket_bytes_;
  Holds holds_;
  std::vector<Entry> entries_;
  // Those on which the copies were last used.
  std::vector<c10::Stream> streams_;
};

}  // namespace tutti::dp::internal
