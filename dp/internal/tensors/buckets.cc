#include "tutti/dp/internal/tensors/buckets.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <map>
#include <utility>

#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {

using transport_internal::move_to;

bool is_dense(const at::Tensor& tensor) {
  return tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_quantized() &&
         !tensor.is_nested();
}

bool is_compact(const at::Tensor& tensor) {
  return is_dense(tensor) && tensor.is_non_overlapping_and_dense();
}

at::Tensor copy_laid_out_as(const at::Tensor& tensor, const at::Tensor& like) {
  const auto copy = is_compact(like)
                        ? at::empty_strided(like.sizes(), like.strides(), tensor.options())
                        : at::empty(tensor.sizes(), tensor.options());
  return copy.copy_(tensor);
}

at::ScalarType type_in_transit(at::ScalarType type) {
  if (c10::isIntegralType(type, /*includeBool=*/true)) return at::kLong;
  return c10::isReducedFloatingType(type) ? at::kFloat : type;
}

at::Tensor as_real(const at::Tensor& flat) {
  return flat.is_complex() ? at::view_as_real(flat).view({-1}) : flat;
}

at::Tensor neutral(int64_t elements, const at::TensorOptions& options) {
  const bool is_complex = c10::isComplexType(options.dtype().toScalarType());
  return at::full({elements}, is_complex ? at::Scalar(c10::complex<double>(-0.0, -0.0)) : -0.0,
                  options);
}

at::Tensor flat_bytes(const at::Tensor& tensor) {
  return tensor.detach()
      .resolve_conj()
      .resolve_neg()
      .reshape({-1})
      .clone(at::MemoryFormat::Contiguous)
      .view(at::kByte);
}

std::vector<at::Tensor> at_places(const std::vector<at::Tensor>& tensors,
                                  const std::vector<size_t>& places) {
  std::vector<at::Tensor> chosen;
  for (const size_t place : places) chosen.push_back(tensors[place]);
  return chosen;
}

std::vector<Bucket> make_buckets(const std::vector<at::Tensor>& tensors, int64_t bytes) {
  std::vector<Bucket> buckets;
  for (size_t index = tensors.size(); index-- > 0;) {
    const auto& tensor = tensors[index];
    if (!is_dense(tensor)) continue;
    auto open = std::ranges::find_if(buckets, [&](const Bucket& bucket) {
      return bucket.dtype == tensor.scalar_type() && bucket.device == tensor.device() &&
             bucket.numel * tensor.element_size() < bytes;
    });
    if (open == buckets.end()) {
      open = buckets.insert(
          open, {.members = {}, .dtype = tensor.scalar_type(), .device = tensor.device()});
    }
    open->members.push_back(index);
    open->numel += tensor.numel();
  }
  return buckets;
}

at::Tensor pack(const Bucket& bucket, const std::vector<at::Tensor>& tensors,
                const std::vector<at::Tensor>& like, c10::Device device) {
  std::vector<at::Tensor> parts;
  for (const size_t index : bucket.members) {
    parts.push_back(
        is_dense(tensors[index])
            ? tensors[index].reshape({-1})
            : neutral(like[index].numel(), at::TensorOptions(device).dtype(bucket.dtype)));
  }
  return at::cat(parts);
}

void unpack(const Bucket& bucket, const at::Tensor& flat, const std::vector<at::Tensor>& like,
            std::vector<at::Tensor>& tensors) {
  std::vector<int64_t> sizes;
  for (const size_t index : bucket.members) sizes.push_back(like[index].numel());
  const auto parts = flat.split_with_sizes(sizes);
  for (size_t i = 0; i < parts.size(); ++i) {
    tensors[bucket.members[i]] = parts[i].view(like[bucket.members[i]].sizes());
  }
}

std::vector<at::Tensor> move_all(const std::vector<at::Tensor>& tensors, c10::Device device,
                                 int64_t bytes) {
  auto moved = tensors;
  for (const auto& bucket : make_buckets(tensors, bytes)) {
    if (bucket.device == device) continue;
    unpack(bucket, move_to(pack(bucket, tensors, tensors, bucket.device), device), tensors, moved);
  }
  for (auto& tensor : moved) tensor = move_to(tensor, device);
  return moved;
}

void overwrite(const std::vector<at::Tensor>& targets, const std::vector<at::Tensor>& sources) {
  // One fused copy needs lists of one dtype.
  std::map<at::ScalarType, std::pair<std::vector<at::Tensor>, std::vector<at::Tensor>>> lists;
  for (size_t i = 0; i < targets.size(); ++i) {
    const auto& target = targets[i];
    if (!target.defined() || !sources[i].defined()) continue;
    const auto source = sources[i].variable_data();
    if (is_compact(target) && is_dense(source) && target.sizes() == source.sizes() &&
        target.scalar_type() == source.scalar_type()) {
      // The fused copy refuses lazily conjugated or negated targets.
      if (target.is_conj() || target.is_neg()) {
        target.variable_data().copy_(source);
        continue;
      }
      auto& [to, from] = lists[target.scalar_type()];
      to.push_back(target.variable_data());
      from.push_back(source);
    } else {
      target.set_data(source.clone());
    }
  }
  for (const auto& [dtype, list] : lists) at::_foreach_copy_(list.first, list.second);
}

}  // namespace tutti::dp::internal
