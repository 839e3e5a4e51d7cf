#include "tutti/dp/internal/optimizer/group_links.h"

#include <algorithm>
#include <stdexcept>
#include <typeinfo>

#include "tutti/dp/internal/optimizer/options.h"

namespace tutti::dp::internal {
namespace {

GroupLink& link_for(std::vector<GroupLink>& links, size_t index, const OptimizerOptions& options) {
  for (auto& link : links) {
    if (link.index == index && same_options(link.seen.options(), options)) return link;
  }
  const auto place = std::ranges::upper_bound(links, index, {}, &GroupLink::index);
  return *links.insert(place, {.index = index, .optimizers = {}, .seen = {{}, options.clone()}});
}

OptimizerOptions& linked_options(const GroupLink& link, torch::optim::Optimizer* optimizer) {
  return optimizer->param_groups().at(link.index).options();
}

bool same_type(const OptimizerOptions& a, const OptimizerOptions& b) {
  return typeid(a) == typeid(b);
}

}  // namespace

std::vector<GroupLink> link_groups(const std::vector<Share>& shares,
                                   const std::vector<at::Tensor>& covered) {
  std::vector<GroupLink> links;
  auto unplaced = keys_of(covered);
  for (const auto& share : shares) {
    for (size_t index = 0; index < share.dropped.size(); ++index) {
      const auto& group = share.optimizer->param_groups()[index];
      auto& link = link_for(links, index, group.options());
      link.optimizers.push_back(share.optimizer.get());
      for (const auto& tensor : group.params()) {
        unplaced.erase(key_of(tensor));
        link.seen.params().push_back(tensor);
      }
    }
  }
  // The rest are other ranks' or left out. zero_grad() must reach them all the same.
  const auto place = [&](const std::vector<at::Tensor>& tensors, GroupLink& link) {
    for (const auto& tensor : tensors) {
      if (unplaced.erase(key_of(tensor)) > 0) link.seen.params().push_back(tensor);
    }
  };
  for (auto& link : links) {
    for (const auto& share : shares) {
      if (std::ranges::count(link.optimizers, share.optimizer.get()) > 0)
        place(share.dropped[link.index], link);
    }
  }
  if (covered.empty()) return links;
  if (links.empty()) link_for(links, 0, shares[0].optimizer->defaults());
  place(covered, links[0]);

  if (!std::ranges::all_of(
          links, [](const GroupLink& link) { return is_serializable(link.seen.options()); })) {
    TORCH_WARN(
        "The optimizer's options do not implement serialize(), so dp::ShardedOptimizer's ",
        "param_groups() can change only their learning rate. Change the rest through shards().");
  }
  return links;
}

void check_groups(const ParamGroups& outer, const std::vector<GroupLink>& links) {
  const auto same_tensors = [](const auto& group, const GroupLink& link) {
    return std::ranges::equal(group.params(), link.seen.params(), {}, key_of, key_of);
  };
  if (!std::ranges::equal(outer, links, same_tensors)) {
    throw std::logic_error(
        "dp::ShardedOptimizer cannot gain or lose groups or parameters after it is constructed; "
        "list them in the factory of a new one");
  }
  for (size_t i = 0; i < outer.size(); ++i) {
    if (outer[i].has_options() && same_type(outer[i].options(), links[i].seen.options())) continue;
    throw std::logic_error(c10::str("the options of dp::ShardedOptimizer's group ", i,
                                    " must keep the type that the factory gave them"));
  }
}

void push_options(const ParamGroups& outer, std::vector<GroupLink>& links) {
  check_groups(outer, links);
  for (size_t i = 0; i < links.size(); ++i) {
    auto& link = links[i];
    if (same_options(outer[i].options(), link.seen.options())) continue;
    for (auto* optimizer : link.optimizers) {
      apply_changes(link.seen.options(), outer[i].options(), linked_options(link, optimizer));
    }
    link.seen.set_options(outer[i].options().clone());
  }
}

void pull_options(ParamGroups& outer, std::vector<GroupLink>& links) {
  for (size_t i = 0; i < links.size(); ++i) {
    auto& link = links[i];
    if (link.optimizers.empty()) continue;
    const auto& first = linked_options(link, link.optimizers[0]);
    if (!same_type(first, link.seen.options()) || same_options(first, link.seen.options()))
      continue;
    const auto agrees = [&](auto* other) {
      return same_options(first, linked_options(link, other));
    };
    if (!std::ranges::all_of(link.optimizers, agrees)) continue;
    link.pulled = true;
    copy_options(first, outer[i].options());
    link.seen.set_options(outer[i].options().clone());
  }
}

}  // namespace tutti::dp::internal
