#include "tutti/dp/internal/replicas/device_copies.h"

#include <algorithm>
#include <map>
#include <utility>

#include "tutti/dp/internal/replicas/fingerprint.h"
#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/transport/link.h"
#include "tutti/internal/transport/streams.h"

namespace tutti::dp::internal {
namespace {

using transport_internal::move_to;

// Sending this much costs less than a wait.
constexpr size_t kFewBytes = 16 << 10;

at::DimVector layout_of(const at::Tensor& tensor) {
  at::DimVector layout = {tensor.is_inference() ? 0 : tensor._version(), tensor.storage_offset(),
                          static_cast<int64_t>(tensor.scalar_type())};
  layout.append(tensor.sizes().begin(), tensor.sizes().end());
  layout.append(tensor.strides().begin(), tensor.strides().end());
  return layout;
}

size_t dense_bytes(const at::Tensor& tensor) { return is_dense(tensor) ? tensor.nbytes() : 0; }

}  // namespace

DeviceCopies::Mark::Mark(const at::Tensor& tensor)
    : storage(tensor.storage().getWeakStorageImpl()), layout(layout_of(tensor)) {}

bool DeviceCopies::Mark::fits(const at::Tensor& tensor) const {
  return is_dense(tensor) &&
         storage._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl() &&
         layout == layout_of(tensor);
}

bool DeviceCopies::is_current(size_t place, size_t device) const {
  const auto& marks = entries_[place].marks;
  return marks[0] && marks[device];
}

bool DeviceCopies::is_trusted(const Tensors& tensors, size_t place) const {
  const Entry& entry = entries_[place];
  const auto hold = holds_.oldest_on(tensors.by_device[0][place], place < tensors.parameters);
  return entry.marks[0] && hold && *hold <= entry.confirmed && !entry.copies_in_doubt;
}

void DeviceCopies::review(const Tensors& tensors, Check check) {
  follow_streams();
  audit(tensors);
  const auto& master = tensors.by_device[0];
  entries_.resize(master.size());
  size_t weight_bytes = 0;
  size_t buffer_bytes = 0;
  for (size_t place = 0; place < master.size(); ++place)
    (place < tensors.parameters ? weight_bytes : buffer_bytes) += dense_bytes(master[place]);
  // Models write their buffers on every device, so each copy needs a fingerprint of its own.
  const bool buffers_are_few = buffer_bytes <= weight_bytes / 256;
  if (holds_.holds_all()) check = Check::kNever;

  std::vector<size_t> doubts;
  size_t doubted_bytes = 0;
  size_t changed_bytes = 0;
  for (size_t place = 0; place < master.size(); ++place) {
    Entry& entry = entries_[place];
    entry.marks.resize(devices_.size());
    for (size_t device = 0; device < entry.marks.size(); ++device) {
      auto& mark = entry.marks[device];
      const auto& list = tensors.by_device[device];
      if (mark && (place >= list.size() || !mark->fits(list[place]))) mark.reset();
    }
    if (is_trusted(tensors, place)) continue;
    const bool is_parameter = place < tensors.parameters;
    entry.copies_in_doubt = entry.copies_in_doubt || !is_parameter;
    if (entry.marks[0] && !holds_.oldest_on(master[place], is_parameter) &&
        (is_parameter ? entry.fingerprint.defined() : !buffers_are_few)) {
      doubts.push_back(place);
      doubted_bytes += master[place].nbytes();
    } else {
      entry.marks[0].reset();
      changed_bytes += dense_bytes(master[place]);
    }
  }
  if (check == Check::kAlways ||
      (check == Check::kIfWorthIt && doubted_bytes > std::max(kFewBytes, changed_bytes / 16))) {
    compare(tensors, doubts);
  } else {
    for (const size_t place : doubts) entries_[place].marks[0].reset();
  }
}

void DeviceCopies::compare(const Tensors& tensors, const std::vector<size_t>& places) {
  const auto now = fingerprint(at_places(tensors.by_device[0], places), bucket_bytes_ / 2);
  std::vector<at::Tensor> expected;
  std::vector<at::Tensor> found;
  std::vector<std::optional<Mark>*> marks;
  for (size_t device = 0; device < devices_.size(); ++device) {
    std::vector<at::Tensor> copies;
    for (size_t i = 0; i < places.size(); ++i) {
      Entry& entry = entries_[places[i]];
      if (device == 0 ? !entry.fingerprint.defined()
                      : !entry.copies_in_doubt || !entry.marks[device])
        continue;
      marks.push_back(&entry.marks[device]);
      expected.push_back(now[i]);
      copies.push_back(device == 0 ? entry.fingerprint : tensors.by_device[device][places[i]]);
    }
    if (device > 0 && !copies.empty())
      copies = move_all(fingerprint(copies, bucket_bytes_ / 2), devices_[0], bucket_bytes_);
    found.insert(found.end(), copies.begin(), copies.end());
  }
  const auto changed = differ(expected, found);
  for (size_t i = 0; i < marks.size(); ++i) {
    if (changed[i]) marks[i]->reset();
  }
  for (const size_t place : places) {
    entries_[place].confirmed = holds_.latest();
    entries_[place].copies_in_doubt = false;
  }
}

void DeviceCopies::update(const Tensors& tensors, Check check) {
  review(tensors, check);
  std::map<std::vector<size_t>, std::vector<size_t>> places_by_devices;
  std::vector<size_t> changed;
  for (size_t place = 0; place < entries_.size(); ++place) {
    std::vector<size_t> devices;
    for (size_t device = 1; device < devices_.size(); ++device) {
      if (!is_current(place, device)) devices.push_back(device);
    }
    if (!entries_[place].marks[0]) changed.push_back(place);
    if (!devices.empty()) places_by_devices[devices].push_back(place);
  }
  for (const auto& [devices, places] : places_by_devices) send(tensors, places, 0, devices);
  record(tensors, changed);
}

void DeviceCopies::audit(const Tensors& tensors) try {
  holds_.sample(std::span(tensors.by_device[0]).first(tensors.parameters));
  holds_.judge();
} catch (...) {
  entries_.clear();
  throw;
}

// Each device passes a bucket on to the next, so no link carries it twice, and no device has more
// than one in transit.
void DeviceCopies::send(const Tensors& tensors, const std::vector<size_t>& places, size_t from,
                        const std::vector<size_t>& devices) {
  const auto sources = at_places(tensors.by_device[from], places);
  const auto write = [&](size_t device, const std::vector<size_t>& members,
                         const std::vector<at::Tensor>& values) {
    std::vector<at::Tensor> targets;
    for (const size_t member : members)
      targets.push_back(tensors.by_device[device][places[member]]);
    overwrite(targets, values);
    for (size_t i = 0; i < members.size(); ++i) {
      if (is_dense(targets[i])) entries_[places[members[i]]].marks[device].emplace(targets[i]);
    }
  };
  for (const Bucket& bucket : make_buckets(sources, bucket_bytes_)) {
    auto flat = bucket.members.size() == 1 ? sources[bucket.members[0]].reshape({-1})
                                           : pack(bucket, sources, sources, bucket.device);
    std::vector<at::Tensor> parts(sources.size());
    for (const size_t device : devices) {
      flat = move_to(flat, devices_[device]);
      unpack(bucket, flat, sources, parts);
      write(device, bucket.members, at_places(parts, bucket.members));
    }
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    if (is_dense(sources[i])) continue;
    for (const size_t device : devices) write(device, {i}, {move_to(sources[i], devices_[device])});
  }
}

// Takes the master's present values for those that the marked copies have.
void DeviceCopies::record(const Tensors& tensors, const std::vector<size_t>& places) {
  const auto& master = tensors.by_device[0];
  std::vector<size_t> unheld;
  for (const size_t place : places) {
    entries_[place].fingerprint.reset();
    if (place < tensors.parameters && is_dense(master[place]) &&
        !holds_.oldest_on(master[place], true))
      unheld.push_back(place);
  }
  const auto prints = fingerprint(at_places(master, unheld), bucket_bytes_ / 2);
  for (size_t i = 0; i < unheld.size(); ++i) entries_[unheld[i]].fingerprint = prints[i];
  for (const size_t place : places) {
    Entry& entry = entries_[place];
    if (is_dense(master[place])) entry.marks[0].emplace(master[place]);
    entry.confirmed = holds_.latest();
    entry.copies_in_doubt = false;
  }
}

void DeviceCopies::doubt_copies() {
  for (Entry& entry : entries_) entry.copies_in_doubt = true;
  holds_.drop_sample();
}

void DeviceCopies::note_changes(const Tensors& tensors,
                                const std::vector<std::pair<size_t, size_t>>& changes) {
  entries_.resize(tensors.by_device[0].size());
  std::map<size_t, std::vector<size_t>> places_by_device;
  for (const auto& [place, device] : changes) {
    entries_[place].marks.assign(devices_.size(), std::nullopt);
    places_by_device[device].push_back(place);
  }
  if (places_by_device.size() == places_by_device.count(0)) places_by_device.clear();
  for (const auto& [from, places] : places_by_device) {
    std::vector<size_t> ring;
    for (size_t step = 1; step < devices_.size(); ++step)
      ring.push_back((from + step) % devices_.size());
    send(tensors, places, from, ring);
    for (const size_t place : from == 0 ? std::vector<size_t>() : places)
      entries_[place].marks[from].emplace(tensors.by_device[from][place]);
    record(tensors, places);
  }
  holds_.drop_sample();
  holds_.sample(std::span(tensors.by_device[0]).first(tensors.parameters));
}

// A call on other streams than the last one still finds the copies complete.
void DeviceCopies::follow_streams() {
  const auto before = std::exchange(streams_, transport_internal::current_streams(devices_));
  for (size_t i = 0; i < before.size(); ++i)
    transport_internal::order_after(streams_[i], before[i]);
}

}  // namespace tutti::dp::internal
