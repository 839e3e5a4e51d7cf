#include "tutti/nas/internal/jobs/stored_logits.h"

#include "tutti/nas/internal/search/controller.h"

namespace tutti::nas::internal {

bool StoredLogits::are_in_checkpoint_of(const Search& search) {
  return search.is_resumed() && search.named().name == "darts" &&
         trainer::recorded(search.run().options(), "--space").is_null();
}

StoredLogits::StoredLogits(const Search& search, const SharedWeights& supernet)
    : plan_(search.plan()),
      logits_(std::make_shared<Controller>(search.recipe().space, /*edge_norms=*/false)),
      optimizer_(io::state_of(*logits_), {.rule = trainer::Rule::kAdam}) {
  plan_.erase("--space");
  plan_.erase("options for each decision");
  model_.register_module("supernet", supernet.named_children()["supernet"]);
  model_.register_module("controller", logits_);
}

void StoredLogits::add_to(train::Checkpoints& checkpoints) {
  optimizer_.add_to(checkpoints.add("model", model_), "controller_optimizer");
}

}  // namespace tutti::nas::internal
