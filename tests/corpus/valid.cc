#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>
#include <tuple>

#include "tutti/dp/checkpoint.h"
#include "tutti/tests/corpus/pieces.h"
#include "tutti/tests/corpus/programs.h"

// Each of these is right on any number of devices, though many look as if they were not.
namespace tutti::corpus {
namespace {

// Draws again wherever a value is rejected.
Tensor accepted(const std::function<Tensor()>& draw,
                const std::function<Tensor(const Tensor&)>& rejects) {
  Tensor values = draw();
  for (int round = 0; round < 1000; ++round) {
    const Tensor rejected = rejects(values);
    if (!rejected.any().item<bool>()) return values;
    values = torch::where(rejected, draw(), values);
  }
  ADD_FAILURE() << "rejection sampling would never end";
  return values;
}

dp::Loss with_noise(Net& net, const Batch& b, const Tensor& noise) {
  return by_rows(entropies(net->logits(b.x + 0.3 * noise.to(b.x.options())), b.label));
}

dp::Loss with_layer_if(bool heads, Net& net, const Batch& b) {
  const Tensor h = net->hidden(b.x);
  return by_rows(entropies(net->head(heads ? h + net->experts[0](h) : h), b.label));
}

dp::Loss checkpointed(Net& net, const Batch& b) {
  const Tensor h = dp::checkpoint([&net](const Tensor& x) { return net->hidden(x); }, b.x);
  return by_rows(entropies(net->head(h), b.label));
}

void add_plain_calls(Programs& list) {
  list.backward("Classifier", {}, classify);
  list.window("ClassifierInAWindow", with_dropout(), classify);
  list.backward("MicroBatches", with_micro_batches(), classify);
  list.backward("BatchNorm", with_batch_norm(dp::BatchNorm::kWholeBatch), classify);
  list.backward("BatchNormPerShard", with_batch_norm(dp::BatchNorm::kPerShard), classify);
  list.forward("CoupledLossOutside", {.parts = {.dropout = 0.2, .batch_norm = true}}, {});
  list.forward("PerShardThroughForward", with_batch_norm(dp::BatchNorm::kPerShard), {});
  list.add("TrainsAndValidates", {.parts = {.dropout = 0.5, .batch_norm = true}}, [](Job& job) {
    job.backward(classify);
    job.evaluate(classify);
  });
  list.backward("Checkpoint", {.parts = {.dropout = 0.2, .batch_norm = true}}, checkpointed);
  list.backward("CheckpointOfMicroBatches", with_micro_batches(), checkpointed);
  list.add("CriticInASecondWrapper", {.parts = {.batch_norm = true}, .has_critic = true},
           [](Job& job) {
             job.backward([&job](Net& net, const Batch& b) {
               const Tensor fake = net->decoder(net->hidden(b.x));
               return by_rows(torch::softplus(-job.critic->forward(fake)).mean(1));
             });
           });
}

void add_work_on_the_shard(Programs& list) {
  list.apply("SortedByLengthAndBack", {}, [](Net& net, const Batch& b) {
    const Tensor order = b.lengths.argsort();
    return net->logits(b.x.index_select(0, order)).index_select(0, order.argsort());
  });
  list.backward("SortedAndSummed", {}, [](Net& net, const Batch& b) {
    return by_rows(row_errors(net, b).index_select(0, b.weight.argsort()));
  });
  list.apply("ShuffledAndBack", {}, [](Net& net, const Batch& b) {
    const Tensor order = torch::randperm(b.x.size(0), b.label.options());
    return net->logits(b.x.index_select(0, order)).index_select(0, order.argsort());
  });
  list.backward("TrimmedToTheLongest", {}, [](Net& net, const Batch& b) {
    const auto longest = b.lengths.max().item<int64_t>();
    const Tensor mask = unpadded(b.lengths, longest);
    return dp::Loss{(token_errors(net, b.tokens.narrow(1, 0, longest)) * mask).sum(), mask.sum()};
  });
  list.window("PackedTokens", {}, [](Net& net, const Batch& b) {
    return by_rows(token_errors(net, b.tokens.masked_select(unpadded(b.lengths, kTime))));
  });
  list.backward("RowsChooseTheirExperts", {}, [](Net& net, const Batch& b) {
    const Tensor h = net->through_experts(net->hidden(b.x), [](const Tensor& shares, int64_t i) {
      return shares.argmax(1).eq(i).nonzero().flatten();
    });
    return by_rows(entropies(net->head(h), b.label));
  });
  list.backward("BoxesOfPositiveRows", {}, [](Net& net, const Batch& b) {
    const Tensor h = net->hidden(b.x);
    const Tensor positive = b.label.eq(0);
    Tensor sum = entropies(net->head(h), b.label).sum();
    if (positive.any().item<bool>())
      sum = sum + ((net->decoder(h) - b.x).abs().sum(1) * positive).sum();
    return dp::Loss{sum, b.x.size(0)};
  });
  list.backward("ConfidentRowsOnly", {}, [](Net& net, const Batch& b) {
    const Tensor logits = net->logits(b.x);
    const Tensor confident = logits.detach().softmax(1).amax(1) > 0.33;
    return dp::Loss{(entropies(logits, logits.argmax(1)) * confident).sum(), confident.sum()};
  });
  list.backward("ShiftedByTheLargestOfTheBatch", {}, [](Net& net, const Batch& b) {
    const Tensor logits = net->logits(b.x);
    return by_rows(entropies(logits - logits.detach().max(), b.label));
  });
  list.backward("DiagonalOfAllPairs", {}, [](Net& net, const Batch& b) {
    return by_rows((net->logits(b.x).matmul(b.y.t()).diagonal() - 1).square());
  });
  list.backward("OneRowAtATime", {}, [](Net& net, const Batch& b) {
    const Tensor logits = net->logits(b.x);
    std::vector<Tensor> errors;
    for (int64_t row = 0; row < b.x.size(0); ++row)
      errors.push_back((logits[row] - b.y[row]).square().mean());
    return by_rows(torch::stack(errors));
  });
  list.backward("TwoViewsInOnePass", with_batch_norm(dp::BatchNorm::kWholeBatch),
                [](Net& net, const Batch& b) {
                  const auto views = net->logits(torch::cat({b.x, b.frames.select(1, 0)})).chunk(2);
                  return by_rows(-(unit(views[0]) * unit(views[1]).detach()).sum(1));
                });
  list.backward("ChangesItsArguments", {}, [](Net& net, const Batch& b) {
    b.x.mul_(0.5).add_(1);
    b.label.add_(1).remainder_(kClasses);
    return classify(net, b);
  });
  list.predict("ReturnsItsChangedArgument", {},
               [](Net& net, const Batch& b) { return Tensor(b.y.sub_(net->logits(b.x))); });
}

void add_rows_in_groups(Programs& list) {
  list.backward("ChosenAndRejectedInTurn", {.multiple = 2}, [](Net& net, const Batch& b) {
    const Tensor rewards = net->logits(b.x).select(1, 0).reshape({-1, 2});
    return by_rows(torch::softplus(rewards.select(1, 1) - rewards.select(1, 0)));
  });
  list.backward("TripletsInTurn", {.multiple = 3}, [](Net& net, const Batch& b) {
    const int64_t triplets = b.x.size(0) / 3;
    const auto z =
        net->hidden(b.x).narrow(0, 0, 3 * triplets).view({triplets, 3, kWidth}).unbind(1);
    return by_rows(torch::softplus((z[0] * (z[2] - z[1])).sum(1)));
  });
  list.backward("AdvantagesWithinGroups", {.multiple = 4}, [](Net& net, const Batch& b) {
    const Tensor rewards = b.y.select(1, 0).reshape({-1, 4});
    return by_rows((rewards - rewards.mean(1, true)).flatten() * row_errors(net, b));
  });
  list.backward("RefusesTinyBatches", {.multiple = 8}, [](Net& net, const Batch& b) {
    if (b.x.size(0) < 8) throw std::invalid_argument("this kernel needs at least eight rows");
    return classify(net, b);
  });
}

void add_ill_conditioned_sums(Programs& list) {
  list.backward("LargeTermsThatCancel", {}, [](Net& net, const Batch& b) {
    const Tensor energy = 1e4 * b.weight;
    return dp::Loss{(row_errors(net, b) + energy).sum() - energy.sum(), b.x.size(0)};
  });
  list.backward("VarianceFromRawMoments", {}, [](Net& net, const Batch& b) {
    const Tensor h = net->hidden(b.x) + 30;
    return by_rows(h.square().mean(1) - h.mean(1).square());
  });
  list.backward("DifferenceOfCloseScores", {}, [](Net& net, const Batch& b) {
    const Tensor nudged = b.x + 1e-3 * b.frames.select(1, 0);
    return dp::Loss{net->logits(nudged).sum() - net->logits(b.x).sum(), b.x.size(0)};
  });
  list.backward("LossThatIsZeroButForRounding", {}, [](Net& net, const Batch& b) {
    const Tensor logits = net->logits(b.x);
    return by_rows((logits.softmax(1) * (logits.softmax(1).log() - logits.log_softmax(1))).sum(1));
  });
  list.apply("RoundedActivations", {}, [](Net& net, const Batch& b) {
    const Tensor h = 16 * net->hidden(b.x);
    return net->head((h + (h.round() - h).detach()) / 16);
  });
}

void add_random_programs(Programs& list) {
  list.backward("Dropout", {.parts = {.dropout = 0.5}}, classify);
  list.backward("InputNoise", with_micro_batches(), [](Net& net, const Batch& b) {
    return with_noise(net, b, torch::randn_like(b.x));
  });
  list.forward("DropPath", {}, [](NetImpl& net, const Tensor& x) {
    const Tensor h = net.hidden(x);
    const Tensor kept = torch::empty({h.size(0), 1}, h.options()).bernoulli_(0.8);
    return net.head(h + net.experts[0](h) * kept / 0.8);
  });
  list.backward("SampledActions", {}, [](Net& net, const Batch& b) {
    const Tensor logits = net->logits(b.x);
    const Tensor actions = logits.detach().softmax(1).multinomial(1);
    return by_rows(entropies(logits, actions.flatten()) * b.y.gather(1, actions).flatten());
  });
  list.backward("DiffusionTimes", {}, [](Net& net, const Batch& b) {
    const Tensor times = torch::randint(0, 100, {b.x.size(0), 1}, b.label.options());
    const Tensor level = times.to(b.x.scalar_type()) / 100;
    const Tensor noise = torch::randn_like(b.x);
    const Tensor noisy = (1 - level).sqrt() * b.x + level.sqrt() * noise;
    return by_rows((net->decoder(net->hidden(noisy)) - noise).square().mean(1));
  });
  list.backward("MaskedTokens", {}, [](Net& net, const Batch& b) {
    const Tensor masked = torch::rand(b.tokens.sizes(), b.x.options()) < 0.15;
    return dp::Loss{(token_errors(net, b.tokens) * masked).sum(), masked.sum()};
  });
  list.backward("TruncatedNoise", {}, [](Net& net, const Batch& b) {
    const Tensor noise = accepted([&] { return torch::randn_like(b.x); },
                                  [](const Tensor& values) { return values.abs() > 1; });
    return with_noise(net, b, noise);
  });
  list.backward("SampledNegatives", {}, [](Net& net, const Batch& b) {
    const Tensor negatives =
        accepted([&] { return torch::randint(0, kClasses, b.label.sizes(), b.label.options()); },
                 [&](const Tensor& values) { return values == b.label; });
    const Tensor logits = net->logits(b.x);
    return by_rows(torch::softplus(entropies(logits, b.label) - entropies(logits, negatives)));
  });
}

void add_own_sources_of_chance(Programs& list) {
  list.backward("GeneratorAsAMember", {}, [](Net& net, const Batch& b) {
    return with_noise(net, b, torch::randn(b.x.sizes(), net->generator));
  });
  list.add("CapturedGenerator", {.repeatable = false}, [](Job& job) {
    job.backward([&job](Net& net, const Batch& b) {
      return with_noise(net, b, torch::rand(b.x.sizes(), job.generator));
    });
  });
  list.backward("LayerDropByAMembersCoin", {}, [](Net& net, const Batch& b) {
    return with_layer_if(std::bernoulli_distribution(0.5)(net->engine), net, b);
  });
  list.backward("CoinForEachRow", {}, [](Net& net, const Batch& b) {
    std::vector<float> flips(b.x.size(0));
    for (float& flip : flips) flip = std::bernoulli_distribution(0.5)(net->engine) ? 1 : -1;
    return with_noise(net, b, torch::tensor(flips).unsqueeze(1));
  });
  list.add("LayerDropByACapturedCoin", {.repeatable = false}, [](Job& job) {
    job.backward([&job](Net& net, const Batch& b) {
      std::unique_lock lock(job.engine_mutex);
      const bool heads = std::bernoulli_distribution(0.5)(job.engine);
      lock.unlock();
      return with_layer_if(heads, net, b);
    });
  });
}

void add_members_and_buffers(Programs& list) {
  list.backward("CountsItsCalls", with_micro_batches(), [](Net& net, const Batch& b) {
    ++net->calls;
    return classify(net, b);
  });
  list.backward("WarmsUpByItsCalls", {}, [](Net& net, const Batch& b) {
    return std::min(1.0, static_cast<double>(++net->calls) / 20) * classify(net, b);
  });
  list.backward("ExtraLayerInEveryOtherCall", {}, [](Net& net, const Batch& b) {
    return with_layer_if(++net->calls % 2 == 0, net, b);
  });
  list.add("CountsRowsOutsideTheCheck", {}, [](Job& job) {
    job.backward([&job](Net& net, const Batch& b) {
      if (!dp::in_self_check()) job.calls += b.x.size(0);
      return classify(net, b);
    });
  });
  list.forward("CachesATable", {}, [](NetImpl& net, const Tensor& x) {
    if (!net.positions.defined()) net.positions = torch::arange(kFeatures, x.options()).sin();
    return net.logits(x + net.positions);
  });
  list.add("AnnealsEveryReplica", {}, [](Job& job) {
    job.backward(tempered);
    job.parallel.for_each_replica([](Net& net) { net->temperature *= 0.8; });
  });
  list.add("GrowsEveryReplica", {.same_batch = true}, [](Job& job) {
    job.parallel.for_each_replica([&](Net& net) { net->depth = 1 + job.steps_taken() / 2; });
    job.apply(deepened);
  });
  list.add("SetsAMemberThatNothingReads", with_dropout(), [](Job& job) {
    job.parallel.module()->temperature = 2 + job.steps_taken();
    job.backward(classify);
  });
  list.add("SchedulesDropoutAndThaws", {}, [](Job& job) {
    Net& master = job.parallel.module();
    master->dropout->options.p(0.1 * job.steps_taken());
    master->body->weight.requires_grad_(job.steps_taken() >= 2);
    job.backward(classify);
  });
  list.backward("CountsStepsInABuffer", {}, [](Net& net, const Batch& b) {
    return by_rows(row_errors(net, b) / net->usage.add_(1).mean());
  });
  list.backward("SpectralNorm", {}, [](Net& net, const Batch& b) {
    const Tensor& weight = net->body->weight;
    const Tensor stretched = weight.matmul(unit(net->direction.matmul(weight.detach())));
    const Tensor direction = unit(stretched.detach());
    net->direction.copy_(direction);
    return by_rows(entropies(net->logits(b.x / (direction * stretched).sum()), b.label));
  });
}

void add_inner_gradients(Programs& list) {
  list.backward("GradientPenalty", with_dropout(), [](Net& net, const Batch& b) {
    const Tensor mix = torch::rand({b.x.size(0), 1}, b.x.options());
    const Tensor between = (mix * b.x + (1 - mix) * b.frames.select(1, 0)).requires_grad_();
    const Tensor slope = gradient_of(net->logits(between).sum(), between);
    return by_rows(((slope.square().sum(1) + 1e-6).sqrt() - 1).square());
  });
  list.backward("ResidualOfAHeatEquation", {}, [](Net& net, const Batch& b) {
    b.x.requires_grad_();
    const Tensor first = gradient_of(net->head(net->body(b.x).tanh()).sum(), b.x);
    const Tensor second = gradient_of(first.select(1, 1).sum(), b.x);
    return by_rows((first.select(1, 0) - second.select(1, 1)).square());
  });
  // The mean's factor depends on the shard, but the direction of each row's gradient does not.
  list.backward("AdversarialSigns", {}, [](Net& net, const Batch& b) {
    const Tensor x = b.x.detach().requires_grad_();
    const Tensor slope = gradient_of(entropies(net->logits(x), b.label).mean(), x);
    return with_noise(net, b, slope.detach().sign());
  });
  list.backward("HookThatClamps", {},
                [](Net& net, const Batch& b) { return with_hook(net, b, Change::kClamp); });
  list.backward("FunctionThatClamps", {},
                [](Net& net, const Batch& b) { return with_function(net, b, Change::kClamp); });
  list.window("ReversedGradient", {},
              [](Net& net, const Batch& b) { return with_function(net, b, Change::kReverse); });
}

void add_remedies(Programs& list) {
  using Piece = dp::Loss (*)(Net&, const Batch&, Total);
  const auto reduced = [](Piece piece) -> LossFn {
    return [piece](Net& net, const Batch& b) { return piece(net, b, dp::all_reduce); };
  };
  list.backward("ReducedAdvantages", {}, reduced(policy_gradient));
  list.backward("ReducedDice", with_dropout(), reduced(dice));
  list.evaluate("ReducedDiceAsAMetric", {}, reduced(dice));
  list.backward("ReducedBalancingLoss", {}, reduced(balanced_experts));
  list.backward("ReducedInnerGradientStep", {}, reduced(after_inner_step));
  list.backward("ReducedRunningCentre", {}, reduced(centred));
  list.backward("ReducedUsageOfCodes", {}, reduced(quantised));
  list.forward("ReducedHandWrittenBatchNorm", {}, [](NetImpl& net, const Tensor& x) {
    return net.head(standardised(net.body(x), dp::all_reduce));
  });
  list.backward("GatheredNegatives", {}, [](Net& net, const Batch& b) {
    const Tensor queries = unit(net->hidden(b.x)) / 0.2;
    const Tensor keys = unit(net->hidden(b.frames.select(1, 0)));
    return by_rows(queries.matmul(dp::all_gather(keys).t()).logsumexp(1) - (queries * keys).sum(1));
  });
  list.backward("PenaltyAsATerm", {}, [](Net& net, const Batch& b) {
    const dp::Loss task = classify(net, b);
    return task + dp::Loss{weight_decay(net).to(task.sum.scalar_type()), 1};
  });
  list.window("PenaltyInsideTheMean", with_micro_batches(), [](Net& net, const Batch& b) {
    return dp::from_mean(row_errors(net, b).mean() + weight_decay(net), b.x.size(0));
  });
  list.backward("ClassWeightsAsTheCount", {}, [](Net& net, const Batch& b) {
    const Tensor logits = net->logits(b.x);
    const auto options = class_weights(logits);
    return dp::from_mean(torch::nn::functional::cross_entropy(logits, b.label, options),
                         dp::class_count(b.label, options));
  });
  list.add("GruAlongItsAxis", {.parts = {.recurrent = true}}, [](Job& job) {
    job.keep(job.parallel.backward(SequenceFn(recurrent_loss), dp::along(1, job.time_major())));
  });
}

void add_marked_results(Programs& list) {
  list.add("TotalsBesideTheLoss", {}, [](Job& job) {
    const auto fn = [](Net& net, const Batch& b) {
      const Tensor logits = net->logits(b.x);
      return std::tuple(by_rows(entropies(logits, b.label)),
                        dp::sum(logits.argmax(1).eq(b.label).sum()), dp::sum(b.x.size(0)));
    };
    const auto [loss, correct, rows] = job.parallel.backward(fn, job.batch());
    job.keep(loss);
    job.keep(correct);
    job.calls += rows;
  });
  list.add("PaddedPackedAndSharedResults", {.same_batch = true}, [](Job& job) {
    const auto fn = [](Net& net, const Batch& b) {
      const auto longest = b.lengths.max().item<int64_t>();
      const Tensor mask = unpadded(b.lengths, longest);
      const Tensor errors = token_errors(net, b.tokens.narrow(1, 0, longest)) * mask;
      return std::tuple(dp::padded(errors, 0), dp::along(0, errors.masked_select(mask)),
                        dp::shared(net->head->bias.detach().exp()));
    };
    const auto [errors, packed, prior] = job.parallel.apply(fn, job.batch());
    job.keep(packed);
    job.keep(prior);
    job.train_on(errors);
  });
  list.add("ATranscriptForEachRow", {}, [](Job& job) {
    const auto fn = [](Net& net, const Batch& b) {
      const Tensor best = net->logits(b.frames).argmax(2).cpu();
      const Tensor lengths = b.lengths.cpu();
      std::vector<Tensor> transcripts;
      for (int64_t row = 0; row < best.size(0); ++row)
        transcripts.push_back(best[row].narrow(0, 0, lengths[row].item<int64_t>()));
      return dp::per_sample(transcripts);
    };
    for (const Tensor& transcript : job.parallel.evaluate(fn, job.batch())) job.keep(transcript);
  });
}

}  // namespace

std::vector<Program> valid_programs() {
  Programs list;
  add_plain_calls(list);
  add_work_on_the_shard(list);
  add_rows_in_groups(list);
  add_ill_conditioned_sums(list);
  add_random_programs(list);
  add_own_sources_of_chance(list);
  add_members_and_buffers(list);
  add_inner_gradients(list);
  add_remedies(list);
  add_marked_results(list);
  return list.all;
}

}  // namespace tutti::corpus
