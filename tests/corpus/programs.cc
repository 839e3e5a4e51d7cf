#include "tutti/tests/corpus/programs.h"

namespace tutti::corpus {

void Programs::add(const char* name, const Settings& settings, const Job::Step& step) {
  all.push_back({name, settings, step, cause});
}

void Programs::backward(const char* name, const Settings& settings, const LossFn& fn) {
  add(name, settings, [fn](Job& job) { job.backward(fn); });
}

void Programs::window(const char* name, const Settings& settings, const LossFn& fn) {
  add(name, settings, [fn](Job& job) { job.window(fn); });
}

void Programs::evaluate(const char* name, const Settings& settings, const LossFn& fn) {
  add(name, settings, [fn](Job& job) { job.evaluate(fn); });
}

void Programs::predict(const char* name, const Settings& settings, const TensorFn& fn) {
  add(name, settings, [fn](Job& job) { job.predict(fn); });
}

void Programs::apply(const char* name, Settings settings, const TensorFn& fn) {
  settings.same_batch = true;
  add(name, settings, [fn](Job& job) { job.apply(fn); });
}

void Programs::forward(const char* name, Settings settings, const LayersFn& layers) {
  settings.same_batch = true;
  settings.parts.layers = layers;
  add(name, settings, [](Job& job) { job.forward(job.batch().x); });
}

}  // namespace tutti::corpus
