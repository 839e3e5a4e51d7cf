#include <chrono>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "tutti/device/sim.h"
#include "tutti/tests/corpus/programs.h"
#include "tutti/tests/support/checks.h"

// Runs every program in each precision, on replicas and on simulated devices, or as one rank if a
// launcher started it. TUTTI_CORPUS_SEEDS is the number of seeds. If TUTTI_CORPUS_PRINT is set,
// each mistake's first message is printed.
namespace tutti::corpus {
namespace {

using testing::error_of;

constexpr const char* kNoError = "no exception";

std::vector<std::string> device_specs(const Settings& settings, const dp::ProcessGroup& group) {
  if (group.size() == 1) return {"3xcpu", "sim:0,sim:1,sim:2"};
  return {settings.needs_replicas ? "2xcpu" : "cpu"};
}

void in_all_conditions(const Program& program, const std::function<void(const Conditions&)>& test) {
  // The group outlives each test, so that the ranks meet only once.
  static const auto group =
      dp::ProcessGroup::from_environment({.timeout = std::chrono::seconds(60)});
  const char* wanted = std::getenv("TUTTI_CORPUS_SEEDS");
  const int seeds = wanted ? std::stoi(wanted) : 1;
  ASSERT_GT(seeds, 0) << "TUTTI_CORPUS_SEEDS";

  for (const auto& spec : device_specs(program.settings, group)) {
    const auto placement = device::select(spec);
    const bool simulated = placement.devices[0].is_privateuseone();
    for (const auto& [precision, name] : {std::pair(Precision::kFloat32, "float32"),
                                          std::pair(Precision::kAutocast, "bfloat16 autocast"),
                                          std::pair(Precision::kBFloat16, "bfloat16 weights")}) {
      for (int seed = 0; seed < seeds; ++seed) {
        SCOPED_TRACE(c10::str(program.name, " in ", name, " on ", spec, ", seed ", seed, ", rank ",
                              group.rank(), " of ", group.size()));
        // Late work shows a missing wait, but takes twice as long.
        if (simulated) device::sim::set_late(seed % 2 == 0);
        test({placement, precision, seed, group});
        if (simulated) device::sim::reset();
      }
    }
  }
}

std::string error_within(int steps, Job& job, const Program& program) {
  return error_of([&] {
    for (int step = 0; step < steps; ++step) job.take(program.step);
  });
}

class Mistake : public ::testing::TestWithParam<Program> {};
INSTANTIATE_TEST_SUITE_P(, Mistake, ::testing::ValuesIn(mistakes()),
                         ::testing::PrintToStringParamName());

TEST_P(Mistake, IsAnErrorWithItsCauseWithinThreeSteps) {
  const Program& program = GetParam();
  bool prints = std::getenv("TUTTI_CORPUS_PRINT") != nullptr;
  in_all_conditions(program, [&](const Conditions& conditions) {
    Job job(program.settings, conditions, /*self_check=*/true);
    ASSERT_EQ(error_within(program.settings.sound_steps, job, program), kNoError);
    const std::string message = error_within(3, job, program);
    if (std::exchange(prints, false) && conditions.group.rank() == 0)
      std::cout << program.name << ": " << message << '\n';
    EXPECT_THAT(message, testing::says(program.cause));

    for (const auto& weight : job.parallel.module()->named_parameters())
      EXPECT_FALSE(weight.value().grad().defined()) << weight.key() << " got a gradient";
    // A loop may skip the batch that threw. Errors are slow, so one seed tries that.
    if (conditions.seed == 0) EXPECT_NE(error_within(3, job, program), kNoError);
  });
}

class Valid : public ::testing::TestWithParam<Program> {};
INSTANTIATE_TEST_SUITE_P(, Valid, ::testing::ValuesIn(valid_programs()),
                         ::testing::PrintToStringParamName());

TEST_P(Valid, IsNeitherStoppedNorChanged) {
  const Program& program = GetParam();
  in_all_conditions(program, [&](const Conditions& conditions) {
    std::vector<Job::State> ends;
    for (const bool self_check : {false, true}) {
      Job job(program.settings, conditions, self_check);
      ASSERT_EQ(error_within(5, job, program), kNoError) << "with self_check = " << self_check;
      ends.push_back(job.counts_and_draws());
      if (program.settings.repeatable) ends.back().merge(job.numbers());
    }
    ASSERT_EQ(ends[0].size(), ends[1].size());
    std::string differing;
    for (const auto& [name, unchecked] : ends[0]) {
      ASSERT_TRUE(unchecked.isfinite().all().item<bool>()) << name << " is not finite";
      if (!unchecked.equal(ends[1].at(name))) differing += name + "; ";
    }
    EXPECT_EQ(differing, "") << "The self-check left a trace in these.";
  });
}

}  // namespace
}  // namespace tutti::corpus
