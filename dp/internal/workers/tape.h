#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/function.h>

#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "tutti/dp/internal/workers/intercept.h"
#include "tutti/dp/internal/workers/packed_mask.h"

// A checkpointed block must do the same when it runs again, and must change nothing the second
// time. So the first run records what it took from outside its arguments: random numbers, the
// results of collectives, and the old values of tensors that it wrote. The second run plays that
// back.
namespace tutti::dp::internal {

struct Recording {
  struct Draws {
    // Keeps the key's address from being used again.
    at::Generator source;
    at::Generator start;
  };
  struct Mask {
    PackedMask bits;
    // The generator's state after the draw.
    at::Tensor state;
  };
  struct Write {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    // Its bytes before the block ran. Undefined if the block does not read them.
    at::Tensor before;
  };
  struct Result {
    at::Tensor values;
    bool differentiable;
  };

  // Keeps only the writes to memory that outlived the block, and that is not among its `outputs`.
  void drop_temporaries(const std::vector<at::Tensor>& outputs);

  std::map<const void*, Draws> draws;
  // What operators without a generator of their own drew from.
  std::unordered_map<c10::Device, at::Generator> defaults;
  std::vector<Mask> masks;
  std::map<const void*, Write> writes;
  std::vector<Result> collectives;
};

// Stands between a block and the outside while it runs. It is this thread's current tape while it
// lives.
class Tape {
 public:
  using Collective = std::function<at::Tensor(const at::Tensor&)>;

  Tape(const Tape&) = delete;
  virtual ~Tape();

  // Null outside a checkpoint.
  static Tape* current();

  // What an operator is to draw from. `given` is its own argument, and may be undefined.
  virtual at::Generator generator(c10::Device device, const at::Generator& given) = 0;
  // Stands in for `run()`, which fills `mask` from `generator`.
  virtual void draw_mask(const at::Tensor& mask, at::Generator generator,
                         const std::function<void()>& run) = 0;
  virtual void before_write(const at::Tensor& target, bool reads) = 0;
  // Stands in for `run(rows)`.
  virtual at::Tensor collective(const at::Tensor& rows, const Collective& run) = 0;

  // The block's graph leaves through these copies of what it put into collectives, and comes back
  // through their results.
  std::vector<at::Tensor> sent;
  torch::autograd::edge_list received;

 protected:
  Tape();

  Tape* const outer_;

 private:
  Interception interception_;
};

class Recorder final : public Tape {
 public:
  explicit Recorder(Recording& recording) : recording_(recording) {}

  at::Generator generator(c10::Device device, const at::Generator& given) override;
  void draw_mask(const at::Tensor& mask, at::Generator generator,
                 const std::function<void()>& run) override;
  void before_write(const at::Tensor& target, bool reads) override;
  at::Tensor collective(const at::Tensor& rows, const Collective& run) override;

 private:
  Recording& recording_;
};

// While it lives, the tensors that the block wrote have their old values.
class Player final : public Tape {
 public:
  explicit Player(const Recording& recording);
  ~Player() override;

  at::Generator generator(c10::Device device, const at::Generator& given) override;
  void draw_mask(const at::Tensor& mask, at::Generator generator,
                 const std::function<void()>& run) override;
  void before_write(const at::Tensor& /*target*/, bool /*reads*/) override {}
  at::Tensor collective(const at::Tensor& rows, const Collective& run) override;

 private:
  const Recording& recording_;
  std::map<const void*, at::Generator> generators_;
  size_t masks_ = 0;
  // Memory, and the bytes that it must have again afterwards.
  std::vector<std::pair<at::Tensor, at::Tensor>> newest_;
};

}  // namespace tutti::dp::internal
