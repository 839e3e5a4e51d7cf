#include "tutti/tests/corpus/pieces.h"

namespace tutti::corpus {
namespace {

struct ChangeGradient : torch::autograd::Function<ChangeGradient> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x,
                        int64_t change) {
    context->saved_data["change"] = change;
    return x.clone();
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 torch::autograd::variable_list gradients) {
    const auto change = static_cast<Change>(context->saved_data["change"].toInt());
    return {changed(gradients[0], change), Tensor()};
  }
};

Tensor row_count(const Tensor& rows, Total total) {
  return total(torch::full({}, rows.size(0), rows.options()));
}

}  // namespace

Settings with_dropout() { return {.parts = {.dropout = 0.2}}; }

Settings with_batch_norm(dp::BatchNorm statistics) {
  return {.parts = {.batch_norm = true}, .statistics = statistics};
}

Settings with_micro_batches() { return {.micro_batch_rows = 3}; }

dp::Loss by_rows(const Tensor& each) { return {each.sum(), each.size(0)}; }

Tensor entropies(const Tensor& logits, const Tensor& labels) {
  return torch::cross_entropy_loss(logits, labels, std::nullopt, at::Reduction::None);
}

Tensor row_errors(Net& net, const Batch& b) { return entropies(net->logits(b.x), b.label); }

dp::Loss classify(Net& net, const Batch& b) { return by_rows(row_errors(net, b)); }

Tensor token_errors(Net& net, const Tensor& tokens) {
  const Tensor flat = tokens.flatten();
  return entropies(net->logits(net->embedding(flat)), flat.remainder(kClasses)).view_as(tokens);
}

Tensor unpadded(const Tensor& lengths, int64_t time) {
  return torch::arange(time, lengths.options()) < lengths.unsqueeze(1);
}

Tensor weight_decay(Net& net) {
  std::vector<Tensor> squares;
  for (const Tensor& weight : net->parameters()) squares.push_back(weight.square().sum());
  return 0.01 * torch::stack(squares).sum();
}

Tensor unit(const Tensor& vectors) {
  return vectors * (vectors.square().sum(-1, true) + 1e-6).rsqrt();
}

Tensor gradient_of(const Tensor& total, const Tensor& input) {
  return torch::autograd::grad({total}, {input}, {}, /*retain_graph=*/true,
                               /*create_graph=*/true)[0];
}

torch::nn::functional::CrossEntropyFuncOptions class_weights(const Tensor& logits) {
  return torch::nn::functional::CrossEntropyFuncOptions().weight(
      torch::arange(kClasses, logits.options()).add(1).square());
}

dp::Loss tempered(Net& net, const Batch& b) {
  return by_rows(entropies(net->logits(b.x) / net->temperature, b.label));
}

Tensor deepened(Net& net, const Batch& b) {
  Tensor h = net->hidden(b.x);
  for (int64_t i = 0; i < net->depth; ++i) h = h + net->experts[i](h).tanh();
  return net->head(h);
}

dp::Loss recurrent_loss(Net& net, const Tensor& frames) {
  const Tensor errors = net->decoder(std::get<0>(net->gru(frames))) - frames;
  return {errors.square().sum(), errors.numel()};
}

Tensor mean_of(const Tensor& rows, Total total) {
  const Tensor sum = total(rows.sum(0));
  return sum / row_count(rows, total);
}

Tensor standardised(const Tensor& rows, Total total) {
  const Tensor deviations = rows - mean_of(rows, total);
  return deviations * (mean_of(deviations.square(), total) + 1e-5).rsqrt();
}

dp::Loss policy_gradient(Net& net, const Batch& b, Total total) {
  return by_rows(standardised(b.y.select(1, 0), total) * row_errors(net, b));
}

dp::Loss dice(Net& net, const Batch& b, Total total) {
  const Tensor predicted = net->logits(b.x).sigmoid();
  const Tensor mask = b.y > 0.5;
  const Tensor overlap = total((predicted * mask).sum(0));
  const Tensor area = total((predicted + mask).sum(0));
  return dp::from_mean(1 - ((2 * overlap + 1) / (area + 1)).mean(), b.x.size(0));
}

dp::Loss balanced_experts(Net& net, const Batch& b, Total total) {
  const Tensor h = net->hidden(b.x);
  const Tensor shares = net->gate(h).softmax(1);
  const Tensor chosen = torch::one_hot(shares.argmax(1), kExperts).to(shares.scalar_type());
  const Tensor load = mean_of(chosen, total);
  const Tensor balance = (load * mean_of(shares, total)).sum() * kExperts;
  const dp::Loss task = by_rows(entropies(net->head(h), b.label));
  return task + 0.01 * dp::Loss{balance.to(task.sum.scalar_type()), 1};
}

dp::Loss after_inner_step(Net& net, const Batch& b, Total total) {
  const Tensor& weight = net->head->weight;
  const Tensor slope = total(gradient_of(row_errors(net, b).sum(), weight));
  const Tensor adapted = weight - 0.5 * slope / row_count(b.x, total);
  const Tensor query = net->hidden(b.frames.select(1, 0));
  return by_rows(entropies(torch::linear(query, adapted, net->head->bias), b.label));
}

dp::Loss centred(Net& net, const Batch& b, Total total) {
  const Tensor h = net->hidden(b.x);
  const Tensor logits = net->head(h - net->centre);
  net->centre.mul_(0.9).add_(mean_of(h.detach(), total), 0.1);
  return by_rows(entropies(logits, b.label));
}

dp::Loss quantised(Net& net, const Batch& b, Total total) {
  const Tensor h = net->hidden(b.x);
  const Tensor nearest = net->nearest_code(h);
  const Tensor offset = net->codes.index_select(0, nearest) - h;
  const Tensor errors = net->decoder(h + offset.detach()) - b.x;
  net->usage.mul_(0.99).add_(total(torch::one_hot(nearest, kCodes).sum(0)), 0.01);
  return by_rows(errors.square().mean(1) + 0.25 * offset.square().mean(1));
}

Tensor changed(const Tensor& gradient, Change change) {
  if (change == Change::kReverse) return -0.5 * gradient;
  if (change == Change::kClamp) return gradient.clamp(-0.003, 0.003);
  return gradient * (gradient.square().sum() + 1e-12).rsqrt();
}

dp::Loss with_hook(Net& net, const Batch& b, Change change) {
  const Tensor h = net->hidden(b.x);
  h.register_hook([change](const Tensor& gradient) { return changed(gradient, change); });
  return by_rows(entropies(net->head(h), b.label));
}

dp::Loss with_function(Net& net, const Batch& b, Change change) {
  const Tensor h = ChangeGradient::apply(net->hidden(b.x), static_cast<int64_t>(change));
  return by_rows(entropies(net->head(h), b.label));
}

}  // namespace tutti::corpus
