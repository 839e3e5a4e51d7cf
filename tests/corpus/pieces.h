#pragma once

#include "tutti/tests/corpus/job.h"

// What a mistake and its valid twin have in common.
namespace tutti::corpus {

Settings with_dropout();
Settings with_batch_norm(dp::BatchNorm statistics);
Settings with_micro_batches();

// The mean of one value for each row.
dp::Loss by_rows(const Tensor& each);
// The cross-entropy of each row.
Tensor entropies(const Tensor& logits, const Tensor& labels);
Tensor row_errors(Net& net, const Batch& b);
dp::Loss classify(Net& net, const Batch& b);
// [rows, time] -> the cross-entropy of each token.
Tensor token_errors(Net& net, const Tensor& tokens);
// [rows, time], true before each row's length.
Tensor unpadded(const Tensor& lengths, int64_t time);
Tensor weight_decay(Net& net);
Tensor unit(const Tensor& vectors);
// With a graph.
Tensor gradient_of(const Tensor& total, const Tensor& input);
torch::nn::functional::CrossEntropyFuncOptions class_weights(const Tensor& logits);

// These read plain members.
dp::Loss tempered(Net& net, const Batch& b);
Tensor deepened(Net& net, const Batch& b);
// A GRU's loss on [time, rows, kFeatures].
dp::Loss recurrent_loss(Net& net, const Tensor& frames);

// Turns a sum over the shard into what a piece takes for the batch's: `own` is the mistake, and
// dp::all_reduce its remedy.
using Total = Tensor (*)(const Tensor&);
inline Tensor own(const Tensor& sum) { return sum; }

Tensor mean_of(const Tensor& rows, Total total);
Tensor standardised(const Tensor& rows, Total total);
dp::Loss policy_gradient(Net& net, const Batch& b, Total total);
dp::Loss dice(Net& net, const Batch& b, Total total);
dp::Loss balanced_experts(Net& net, const Batch& b, Total total);
dp::Loss after_inner_step(Net& net, const Batch& b, Total total);
// These two write a buffer, after its last use.
dp::Loss centred(Net& net, const Batch& b, Total total);
dp::Loss quantised(Net& net, const Batch& b, Total total);

enum class Change { kReverse, kClamp, kNormalise };
Tensor changed(const Tensor& gradient, Change change);
// The classifier's loss, with its hidden gradient changed by a hook or by an autograd function.
dp::Loss with_hook(Net& net, const Batch& b, Change change);
dp::Loss with_function(Net& net, const Batch& b, Change change);

}  // namespace tutti::corpus
