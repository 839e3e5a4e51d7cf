#pragma once

#include <optional>
#include <string>

namespace tutti::device::internal {

// All that the policy asks of the machine, so that tests can describe one.
class Machine {
 public:
  virtual ~Machine() = default;

  virtual int cores() const = 0;
  // Whether other ranks of this job may run here.
  virtual bool is_shared() const = 0;

  virtual bool built_with_cuda() const = 0;
  virtual bool has_nvidia_device_files() const = 0;
  // The value of CUDA_VISIBLE_DEVICES.
  virtual std::optional<std::string> visible_gpus() const = 0;
  virtual int gpu_count() const = 0;
  virtual int current_gpu() const = 0;
  // Runs a small kernel. Throws if the GPU cannot.
  virtual void try_gpu(int index) = 0;
  // Notes that GPUs were handed out.
  virtual void claim_cuda() = 0;
  virtual bool uses_cuda() const = 0;

  virtual bool links_sim() const = 0;
  virtual int current_sim() const = 0;
  // Makes the simulated devices LibTorch's accelerator, for the life of the process.
  virtual void claim_sim() = 0;
  virtual bool uses_sim() const = 0;
};

Machine& this_machine();

// Called by //device:sim during static initialisation. `activate` runs at most once.
void offer_sim(void (*activate)());

}  // namespace tutti::device::internal
