#include <algorithm>
#include <tuple>

#include "tutti/tests/corpus/pieces.h"
#include "tutti/tests/corpus/programs.h"

// Each of these is right on one device, and was ported in the obvious way.
namespace tutti::corpus {
namespace {

namespace F = torch::nn::functional;

dp::Loss mixup(Net& net, const Batch& b, const Tensor& partners) {
  const Tensor logits = net->logits(0.7 * b.x + 0.3 * b.x.index_select(0, partners));
  return by_rows(0.7 * entropies(logits, b.label) +
                 0.3 * entropies(logits, b.label.index_select(0, partners)));
}

Tensor row_numbers(const Batch& b) { return torch::arange(b.x.size(0), b.label.options()); }

void add_statistics_of_the_batch(Programs& list) {
  list.backward("NormalisedAdvantages", {},
                [](Net& net, const Batch& b) { return policy_gradient(net, b, own); });
  list.backward("DiceOverTheBatch", {}, [](Net& net, const Batch& b) { return dice(net, b, own); });
  list.backward("BalancingLossOfExperts", {},
                [](Net& net, const Batch& b) { return balanced_experts(net, b, own); });
  list.backward("InnerGradientStep", {},
                [](Net& net, const Batch& b) { return after_inner_step(net, b, own); });
  list.backward("RootOfTheMeanSquare", {}, [](Net& net, const Batch& b) {
    return dp::from_mean((net->logits(b.x) - b.y).square().mean().sqrt(), b.x.size(0));
  });
  list.backward("DecorrelatedFeatures", with_dropout(), [](Net& net, const Batch& b) {
    const Tensor z = standardised(net->logits(b.x), own);
    const Tensor correlation = z.t().matmul(z) / z.size(0);
    return dp::from_mean(correlation.triu(1).square().sum(), z.size(0));
  });
  list.backward("RelativisticAverageCritic", {}, [](Net& net, const Batch& b) {
    const Tensor real = net->logits(b.x);
    const Tensor fake = net->logits(b.frames.select(1, 0));
    return by_rows((real - fake.mean(0) - 1).square().mean(1) +
                   (fake - real.mean(0) + 1).square().mean(1));
  });
  list.backward("SinkhornAssignments", with_micro_batches(), [](Net& net, const Batch& b) {
    const Tensor logits = net->logits(b.x);
    Tensor plan = (2 * logits.detach()).exp();
    for (int round = 0; round < 3; ++round) {
      plan = plan / plan.sum(0);
      plan = plan / plan.sum(1, true);
    }
    return by_rows(-(plan * logits.log_softmax(1)).sum(1));
  });
  list.window("ListwiseRanking", {}, [](Net& net, const Batch& b) {
    const Tensor target = b.y.select(1, 0).softmax(0);
    const Tensor scores = net->logits(b.x).select(1, 0);
    return dp::from_mean(-(target * scores.log_softmax(0)).sum(), b.x.size(0));
  });
  list.evaluate("CorrelationAsAMetric", {}, [](Net& net, const Batch& b) {
    const Tensor products = standardised(net->logits(b.x), own) * standardised(b.y, own);
    return dp::from_mean(products.mean(), b.x.size(0));
  });
  list.forward("MinibatchDeviation", {}, [](NetImpl& net, const Tensor& x) {
    const Tensor h = net.hidden(x);
    const Tensor deviation = ((h - h.mean(0)).square().mean(0) + 1e-8).sqrt().mean();
    return net.head(torch::cat({h.narrow(1, 1, kWidth - 1), deviation.expand({h.size(0), 1})}, 1));
  });
  list.forward("HandWrittenBatchNorm", with_dropout(), [](NetImpl& net, const Tensor& x) {
    return net.head(standardised(net.hidden(x), own));
  });
  list.apply("ScaledByTheLargestOfTheBatch", {}, [](Net& net, const Batch& b) {
    const Tensor h = net->hidden(b.x);
    return net->head(h / h.detach().abs().max());
  });
}

void add_rows_that_meet(Programs& list) {
  list.backward("InBatchNegatives", {}, [](Net& net, const Batch& b) {
    const Tensor queries = unit(net->hidden(b.x));
    const Tensor keys = unit(net->hidden(b.frames.select(1, 0)));
    return by_rows(entropies(queries.matmul(keys.t()) / 0.2, row_numbers(b)));
  });
  list.backward("MixupWithAPermutation", {}, [](Net& net, const Batch& b) {
    return mixup(net, b, torch::randperm(b.x.size(0), b.label.options()));
  });
  list.window("MixupWithTheFlippedBatch", with_dropout(),
              [](Net& net, const Batch& b) { return mixup(net, b, row_numbers(b).flip(0)); });
  list.backward("HardestPixels", {}, [](Net& net, const Batch& b) {
    const Tensor images = b.frames * b.weight.view({-1, 1, 1});
    const Tensor errors = (net->decoder(net->hidden(images)) - images).abs().flatten();
    return by_rows(std::get<0>(errors.topk(errors.size(0) / 4)));
  });
  list.backward("ExpertsChooseTheirRows", {}, [](Net& net, const Batch& b) {
    const Tensor h = net->through_experts(net->hidden(b.x), [](const Tensor& shares, int64_t i) {
      const int64_t capacity = std::max<int64_t>(1, shares.size(0) / kExperts);
      return Tensor(std::get<1>(shares.select(1, i).topk(capacity)));
    });
    return by_rows(entropies(net->head(h), b.label));
  });
  list.backward("RankingOfAllPairs", {}, [](Net& net, const Batch& b) {
    const Tensor scores = net->logits(b.x).narrow(1, 0, 1);
    const Tensor grades = b.y.narrow(1, 0, 1);
    const Tensor better = grades > grades.t();
    return dp::Loss{(torch::softplus(scores.t() - scores) * better).sum(), better.sum()};
  });
  list.backward("RiskSetsOfSurvival", {}, [](Net& net, const Batch& b) {
    const Tensor risks = net->logits(b.x).select(1, 0).index_select(0, b.weight.argsort());
    return by_rows(risks.exp().cumsum(0).log() - risks);
  });
  list.backward("HardestNegative", with_batch_norm(dp::BatchNorm::kPerShard),
                [](Net& net, const Batch& b) {
                  const Tensor z = unit(net->hidden(b.x));
                  const Tensor alike = b.label.unsqueeze(1) == b.label;
                  return by_rows(torch::softplus(z.matmul(z.t()).masked_fill(alike, -1).amax(1)));
                });
  list.backward("NextRowAsTheNextState", {}, [](Net& net, const Batch& b) {
    const Tensor values = net->logits(b.x);
    const Tensor next = torch::cat({values.slice(0, 1), torch::zeros_like(values.slice(0, 0, 1))});
    return by_rows((b.y + 0.99 * next.detach() - values).square().mean(1));
  });
  list.forward("AttentionAcrossRows", {}, [](NetImpl& net, const Tensor& x) {
    const Tensor h = net.hidden(x);
    return net.head(h.matmul(h.t()).softmax(1).matmul(h));
  });
  list.predict("RankWithinTheBatch", {}, [](Net& net, const Batch& b) {
    return net->logits(b.x).select(1, 0).argsort().argsort();
  });
}

void add_wrong_counts(Programs& list) {
  list.backward("MeanAsTheSum", {}, [](Net& net, const Batch& b) {
    return dp::Loss{row_errors(net, b).mean(), b.x.size(0)};
  });
  list.backward("MeanWithACountOfOne", with_dropout(), [](Net& net, const Batch& b) {
    return dp::Loss{(net->logits(b.x) - b.y).square().mean(), 1};
  });
  list.backward("SumDividedByHand", with_micro_batches(), [](Net& net, const Batch& b) {
    return dp::Loss{row_errors(net, b).sum() / b.x.size(0), b.x.size(0)};
  });
  list.backward("SumGivenAsAMean", with_batch_norm(dp::BatchNorm::kPerShard),
                [](Net& net, const Batch& b) {
                  return dp::from_mean(row_errors(net, b).sum(), b.x.size(0));
                });
  list.backward("ConfiguredBatchSizeAsTheCount", {},
                [](Net& net, const Batch& b) { return dp::Loss{row_errors(net, b).sum(), 32}; });
  list.backward("PenaltyInsideTheSum", {}, [](Net& net, const Batch& b) {
    return dp::Loss{row_errors(net, b).sum() + weight_decay(net), b.x.size(0)};
  });
  list.backward("ClassWeightsCountedByRows", {}, [](Net& net, const Batch& b) {
    const Tensor logits = net->logits(b.x);
    return dp::from_mean(F::cross_entropy(logits, b.label, class_weights(logits)), b.x.size(0));
  });
  list.backward("MeanOfTokensCountedByRows", {}, [](Net& net, const Batch& b) {
    const Tensor mask = unpadded(b.lengths, kTime);
    return dp::from_mean((token_errors(net, b.tokens) * mask).sum() / mask.sum(), b.x.size(0));
  });
  list.window("ImportanceWeightsCountedByRows", {}, [](Net& net, const Batch& b) {
    return dp::from_mean((row_errors(net, b) * b.weight).sum() / b.weight.sum(), b.x.size(0));
  });
  list.evaluate("MeanErrorAsTheSum", {}, [](Net& net, const Batch& b) {
    return dp::Loss{(net->logits(b.x) - b.y).abs().mean(), b.y.numel()};
  });
}

// Under backward() the ranks divide the rows themselves, so only replicas cut the time.
void add_wrong_axes(Programs& list) {
  list.add("TimeFirstGru", {.parts = {.recurrent = true}, .needs_replicas = true}, [](Job& job) {
    job.keep(job.parallel.backward(SequenceFn(recurrent_loss), job.time_major()));
  });
  list.add("ReturnsOfRollouts", {.parts = {.dropout = 0.2}, .needs_replicas = true}, [](Job& job) {
    const auto fn = [](Net& net, const Tensor& states) {
      const Tensor returns = states.select(2, 0).flip(0).cumsum(0).flip(0);
      const Tensor errors = net->logits(states).select(2, 0) - returns;
      return dp::Loss{errors.square().sum(), errors.numel()};
    };
    job.keep(job.parallel.backward(SequenceFn(fn), job.time_major()));
  });
  const auto attend = [](NetImpl& net, const Tensor& frames) {
    const Tensor h = net.hidden(frames).transpose(0, 1);
    return net.head(h.matmul(h.transpose(1, 2)).softmax(2).matmul(h)).transpose(0, 1);
  };
  list.add("TimeFirstAttention", {.parts = {.layers = attend}, .same_batch = true},
           [](Job& job) { job.forward(job.time_major()); });
}

void add_stale_members(Programs& list) {
  list.add("TemperatureSetOnTheMaster", {.needs_replicas = true}, [](Job& job) {
    job.parallel.module()->temperature = 0.5;
    job.backward(tempered);
  });
  list.add("TemperatureAnnealedOnTheMaster", {.parts = {.dropout = 0.2}, .needs_replicas = true},
           [](Job& job) {
             job.window(tempered);
             job.parallel.module()->temperature *= 0.7;
           });
  list.add("TemperatureSetForValidation", {.needs_replicas = true}, [](Job& job) {
    job.parallel.module()->temperature = 0.25;
    job.evaluate(tempered);
  });
  list.add("DepthGrownOnTheMaster", {.same_batch = true, .needs_replicas = true}, [](Job& job) {
    job.parallel.module()->depth = 2;
    job.apply(deepened);
  });
  list.add("SlopeOfALayerSetOnTheMaster", {.same_batch = true, .needs_replicas = true},
           [](Job& job) {
             job.parallel.module()->activation->options.negative_slope(0.3);
             job.forward(job.batch().x);
           });
  list.add("TermSwitchedOnLater", {.needs_replicas = true, .sound_steps = 6}, [](Job& job) {
    job.parallel.module()->reconstructs = job.steps_taken() >= 6;
    job.backward([](Net& net, const Batch& b) {
      const Tensor h = net->hidden(b.x);
      const Tensor errors = entropies(net->head(h), b.label);
      if (!net->reconstructs) return by_rows(errors);
      return by_rows(errors + (net->decoder(h) - b.x).square().mean(1));
    });
  });
}

void add_buffers_from_rows(Programs& list) {
  list.backward("RunningCentre", with_dropout(),
                [](Net& net, const Batch& b) { return centred(net, b, own); });
  list.window("UsageOfCodes", {}, [](Net& net, const Batch& b) { return quantised(net, b, own); });
  list.backward("QueueOfKeys", with_batch_norm(dp::BatchNorm::kPerShard),
                [](Net& net, const Batch& b) {
                  const Tensor h = net->hidden(b.x);
                  net->codes.copy_(torch::cat({net->codes, h.detach()}).slice(0, -kCodes));
                  return by_rows(entropies(net->head(h), b.label));
                });
  list.forward("ObservedRange", {}, [](NetImpl& net, const Tensor& x) {
    const Tensor h = net.hidden(x);
    net.centre.copy_(torch::maximum(net.centre, h.detach().abs().amax(0)));
    return net.head(h);
  });
  list.evaluate("TotalOfActivations", {}, [](Net& net, const Batch& b) {
    net->centre.add_(net->hidden(b.x).sum(0));
    return classify(net, b);
  });
}

void add_unmarked_results(Programs& list) {
  list.predict("SummedLoss", {}, [](Net& net, const Batch& b) { return row_errors(net, b).sum(); });
  list.predict("RowsOfEachClass", {}, [](Net& net, const Batch& b) {
    return torch::one_hot(net->logits(b.x).argmax(1), kClasses).sum(0);
  });
  list.apply("MeanEmbedding", with_dropout(),
             [](Net& net, const Batch& b) { return net->hidden(b.x).mean(0); });
  list.add("WrongRowsBesideTheLoss", {}, [](Job& job) {
    const auto fn = [](Net& net, const Batch& b) {
      const Tensor logits = net->logits(b.x);
      return std::tuple(by_rows(entropies(logits, b.label)), logits.argmax(1).ne(b.label).sum());
    };
    job.keep(std::get<1>(job.parallel.backward(fn, job.batch())));
  });
  list.add("NumberOfRows", {}, [](Job& job) {
    job.calls +=
        job.parallel.evaluate([](Net&, const Batch& b) { return b.x.size(0); }, job.batch());
  });
}

void add_changed_gradients(Programs& list) {
  list.backward("HookThatNormalises", {},
                [](Net& net, const Batch& b) { return with_hook(net, b, Change::kNormalise); });
  list.backward("FunctionThatNormalises", with_dropout(),
                [](Net& net, const Batch& b) { return with_function(net, b, Change::kNormalise); });
  // In these two the gradient has not yet been divided by the count.
  const auto clamps = [](Net& net, const Batch& b) {
    return with_function(net, b, Change::kClamp);
  };
  list.window("FunctionThatClampsInAWindow", {}, clamps);
  list.backward("FunctionThatClampsMicroBatches", with_micro_batches(), clamps);
}

}  // namespace

std::vector<Program> mistakes() {
  Programs list;
  list.cause = "The rows are coupled";
  add_statistics_of_the_batch(list);
  add_rows_that_meet(list);
  list.cause = "The count of the loss is wrong";
  add_wrong_counts(list);
  list.cause = "The batch is on another axis";
  add_wrong_axes(list);
  list.cause = "A member differs between the replicas";
  add_stale_members(list);
  list.cause = "A buffer is written from the rows";
  add_buffers_from_rows(list);
  // The call itself refuses these where its own shards disagree.
  list.cause = "as dp::sum";
  add_unmarked_results(list);
  list.cause = "The gradient is changed";
  add_changed_gradients(list);
  return list.all;
}

}  // namespace tutti::corpus
