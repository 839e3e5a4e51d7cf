#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "tutti/tests/corpus/job.h"

// Pieces of ordinary training code, by which the self-check is judged.
namespace tutti::corpus {

struct Program {
  std::string name;
  Settings settings;
  Job::Step step;
  // For a mistake, the words that its error must hold.
  std::string cause;
};

inline std::ostream& operator<<(std::ostream& out, const Program& program) {
  return out << program.name;
}

// Programs that give another answer on several devices than on one.
std::vector<Program> mistakes();
// Programs that the self-check must neither stop nor change.
std::vector<Program> valid_programs();

// Collects programs. All but add() take the function of a step that makes one call of that kind.
struct Programs {
  void add(const char* name, const Settings& settings, const Job::Step& step);
  void backward(const char* name, const Settings& settings, const LossFn& fn);
  void window(const char* name, const Settings& settings, const LossFn& fn);
  void evaluate(const char* name, const Settings& settings, const LossFn& fn);
  void predict(const char* name, const Settings& settings, const TensorFn& fn);
  void apply(const char* name, Settings settings, const TensorFn& fn);
  void forward(const char* name, Settings settings, const LayersFn& layers);

  // Of the programs that are added next.
  std::string cause;
  std::vector<Program> all;
};

}  // namespace tutti::corpus
