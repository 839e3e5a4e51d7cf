#pragma once

#include <c10/util/flat_hash_map.h>

#include <string>
#include <vector>

#include "tutti/dp/internal/replicas/any_module.h"
#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/intercept.h"

namespace tutti::dp::internal {

// Watches what a function does to one replica. A parameter that it writes or creates would depend
// on the shard, or be raced for by replicas that share its memory, so both are refused.
class ModelGuard final : public WriteWatcher {
 public:
  ModelGuard(ReplicaContext& context, const Inventory& inventory);
  ModelGuard(const ModelGuard&) = delete;
  ~ModelGuard() override;

  void before_write(const at::Tensor& target, const std::string& op) override;

  // After the function. Throws Refusal for a change that before_write could not see.
  void check() const;

 private:
  struct Mark {
    const void* memory;
    int64_t version;
    bool operator==(const Mark&) const = default;
  };
  static Mark mark_of(const at::Tensor& tensor);

  [[noreturn]] void refuse_write(size_t parameter) const;

  ReplicaContext& context_;
  const Inventory& inventory_;
  size_t identity_;
  std::vector<Mark> marks_;
  ska::flat_hash_map<const void*, size_t> places_;
  Interception interception_;
};

// What set_requires_grad last said about each parameter. A linked one needs a gradient regardless.
std::vector<bool> trainable_flags(const Inventory& inventory);
// Throws Refusal if the function froze a parameter, or with `both_ways` unfroze one.
void check_flags(const Inventory& inventory, const std::vector<bool>& before, bool both_ways);

}  // namespace tutti::dp::internal
