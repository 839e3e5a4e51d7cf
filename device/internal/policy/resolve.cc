#include "tutti/device/internal/policy/resolve.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <string>
#include <vector>

#include "tutti/device/internal/policy/spec.h"
#include "tutti/device/sim.h"

namespace tutti::device::internal {
namespace {

// Beyond this, shards get too small, and cores are better spent on threads inside each replica.
constexpr int kMostCpuReplicas = 8;

std::string counted(size_t count, std::string_view noun) {
  return c10::str(count, " ", noun, count == 1 ? "" : "s");
}

c10::Device indexed(c10::DeviceType type, int index) {
  return {type, static_cast<c10::DeviceIndex>(index)};
}

std::string why_no_gpu(const Machine& machine) {
  const bool files = machine.has_nvidia_device_files();
  if (!machine.built_with_cuda()) {
    return files ? "this machine has an NVIDIA GPU, but this build has no CUDA (build with "
                   "--config=gpu)"
                 : "no GPU was found, and this build has no CUDA (--config=gpu adds it)";
  }
  if (const auto visible = machine.visible_gpus()) {
    return c10::str("CUDA sees no GPU, with CUDA_VISIBLE_DEVICES=\"", *visible, "\"");
  }
  return files ? "this machine has an NVIDIA GPU, but CUDA cannot start (check the driver)"
               : "no GPU was found";
}

void refuse_cuda_after_sim(std::string_view spec, const Machine& machine) {
  if (machine.uses_sim()) {
    refuse(spec, "this process uses simulated devices, which cannot share a process with CUDA");
  }
}

Placement choose(std::string_view spec, Machine& machine) {
  Placement placement;
  placement.whole_machine = true;
  const int gpus = machine.gpu_count();
  if (gpus > 0) refuse_cuda_after_sim(spec, machine);

  // A trial leaves a context on the GPU, and only the ranks together can tell which GPU is whose.
  if (gpus > 1 && machine.is_shared()) {
    for (int gpu = 0; gpu < gpus; ++gpu) placement.devices.push_back(indexed(c10::kCUDA, gpu));
    machine.claim_cuda();
    placement.reason = counted(gpus, "GPU") + ", without a trial, since other ranks may use them";
    return placement;
  }

  std::string skipped;
  for (int gpu = 0; gpu < gpus; ++gpu) {
    try {
      machine.try_gpu(gpu);
      placement.devices.push_back(indexed(c10::kCUDA, gpu));
    } catch (const std::exception& error) {
      const std::string_view message = error.what();
      skipped += c10::str("; skipped cuda:", gpu, " (", message.substr(0, message.find('\n')), ")");
    }
  }
  if (!placement.devices.empty()) {
    machine.claim_cuda();
    placement.reason =
        counted(placement.devices.size(), "GPU") + " passed a trial kernel" + skipped;
    return placement;
  }

  const int cores = machine.cores();
  placement.devices.assign(std::min(cores, kMostCpuReplicas), c10::kCPU);
  placement.reason = c10::str(
      counted(placement.devices.size(), "CPU replica"), " for ", counted(cores, "usable core"),
      ": ", gpus > 0 ? "no GPU passed a trial kernel" + skipped : why_no_gpu(machine));
  return placement;
}

// The devices that one repeat of the entry stands for.
std::vector<c10::Device> expand(std::string_view spec, const Entry& entry, const Machine& machine) {
  if (entry.kind == Entry::Kind::kCpu) return {c10::kCPU};
  const bool cuda = entry.kind == Entry::Kind::kCuda;
  const int count = cuda ? machine.gpu_count() : sim::kDeviceCount;
  if (count == 0) refuse(spec, why_no_gpu(machine));
  if (entry.index >= count) {
    const std::string_view name = cuda ? "cuda:" : "sim:";
    refuse(spec, count == 1 ? c10::str("there is only ", name, 0)
                            : c10::str("there are only ", name, 0, " to ", name, count - 1));
  }

  const c10::DeviceType type = cuda ? c10::kCUDA : c10::kPrivateUse1;
  if (entry.index == Entry::kCurrent) {
    return {indexed(type, cuda ? machine.current_gpu() : machine.current_sim())};
  }
  if (entry.index != Entry::kAll) return {indexed(type, entry.index)};
  std::vector<c10::Device> devices;
  for (int index = 0; index < count; ++index) devices.push_back(indexed(type, index));
  return devices;
}

Placement look_up(std::string_view spec, const std::vector<Entry>& entries, Machine& machine) {
  const auto names = [&](Entry::Kind kind) {
    return std::ranges::find(entries, kind, &Entry::kind) != entries.end();
  };
  const bool cuda = names(Entry::Kind::kCuda);
  const bool simulated = names(Entry::Kind::kSim);
  if (simulated && (cuda || (!machine.uses_sim() && machine.uses_cuda()))) {
    refuse(spec, "simulated devices cannot share a process with CUDA");
  }
  if (simulated && !machine.links_sim()) {
    refuse(spec, "this program has no simulated devices; link //device:sim");
  }
  if (cuda) refuse_cuda_after_sim(spec, machine);

  Placement placement;
  for (const Entry& entry : entries) {
    const std::vector<c10::Device> devices = expand(spec, entry, machine);
    for (int repeat = 0; repeat < entry.repeats; ++repeat) {
      placement.devices.insert(placement.devices.end(), devices.begin(), devices.end());
    }
    check_replica_count(spec, placement.devices.size());
  }
  // Only now, so that a refused spec leaves the process as it was.
  if (cuda) machine.claim_cuda();
  if (simulated) machine.claim_sim();
  placement.reason = counted(placement.devices.size(), "replica") + ", as requested";
  placement.whole_machine = entries.size() == 1 && entries[0].index == Entry::kAll;
  return placement;
}

}  // namespace

Placement resolve(std::string_view spec, Machine& machine) {
  const std::vector<Entry> entries = parse_spec(spec);
  if (entries[0].kind == Entry::Kind::kNone) {
    return {.devices = {c10::kCPU}, .reason = "1 replica, and nothing is moved", .moves = false};
  }
  // Two threads must not claim CUDA and the simulated devices at once.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return entries[0].kind == Entry::Kind::kAuto ? choose(spec, machine)
                                               : look_up(spec, entries, machine);
}

}  // namespace tutti::device::internal
