// Fine-tunes GPT-2, built of stock layers, on replicas or ranks. Run it again to resume.
//
//   gpt2 MODEL TOKENS OUT [--steps=100 ...]
//
// MODEL is a folder from Hugging Face, such as distilbert/distilgpt2. TOKENS is a text file of
// token ids with white space between them. OUT gets checkpoints, and a model that transformers
// loads. docs/train.md explains the flags.

#include <torch/torch.h>

#include <chrono>
#include <cmath>
#include <filesystem>
#include <iostream>

#include "tutti/dp/clip.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/examples/gpt2_inputs.h"
#include "tutti/kernels/stock.h"
#include "tutti/train/autocast.h"
#include "tutti/train/checkpoints.h"
#include "tutti/train/loader.h"
#include "tutti/train/optimizers.h"
#include "tutti/train/weights.h"

namespace dp = tutti::dp;
namespace fs = std::filesystem;
namespace nn = torch::nn;
namespace train = tutti::train;
using torch::Tensor;

struct Block : nn::Module {
  explicit Block(const Config& c) : config(c) {
    const auto norm = nn::LayerNormOptions({c.width}).eps(c.epsilon);
    ln_1 = register_module("ln_1", nn::LayerNorm(norm));
    const auto attn = register_module("attn", std::make_shared<nn::Module>());
    qkv = attn->register_module("c_attn", nn::Linear(c.width, 3 * c.width));
    merge = attn->register_module("c_proj", nn::Linear(c.width, c.width));
    ln_2 = register_module("ln_2", nn::LayerNorm(norm));
    const auto mlp = register_module("mlp", std::make_shared<nn::Module>());
    expand = mlp->register_module("c_fc", nn::Linear(c.width, 4 * c.width));
    contract = mlp->register_module("c_proj", nn::Linear(4 * c.width, c.width));
    drop = register_module("drop", nn::Dropout(c.residual_dropout));
  }

  // [rows, length, width] in and out.
  Tensor forward(Tensor x) {
    const auto parts = qkv(ln_1(x)).unflatten(2, {3, config.heads, -1}).transpose(1, 3).unbind(2);
    const Tensor heard = torch::scaled_dot_product_attention(
        parts[0], parts[1], parts[2], {}, is_training() ? config.attention_dropout : 0,
        /*is_causal=*/true);
    x = x + drop(merge(heard.transpose(1, 2).flatten(2)));
    return x + drop(contract(torch::gelu(expand(ln_2(x)), "tanh")));
  }

  Config config;
  nn::LayerNorm ln_1{nullptr}, ln_2{nullptr};
  nn::Linear qkv{nullptr}, merge{nullptr}, expand{nullptr}, contract{nullptr};
  nn::Dropout drop{nullptr};
};

struct Gpt2Impl : nn::Module {
  explicit Gpt2Impl(const Config& c)
      : wte(register_module("wte", nn::Embedding(c.vocabulary, c.width))),
        wpe(register_module("wpe", nn::Embedding(c.positions, c.width))),
        drop(register_module("drop", nn::Dropout(c.embedding_dropout))),
        blocks(register_module("h", nn::ModuleList())),
        ln_f(register_module("ln_f",
                             nn::LayerNorm(nn::LayerNormOptions({c.width}).eps(c.epsilon)))) {
    for (int64_t i = 0; i < c.layers; ++i) blocks->push_back(std::make_shared<Block>(c));
    for (const Tensor& table : {wte->weight, wpe->weight}) table.detach().mul_(0.02);
  }

  // Ids [rows, length] to logits [rows, length, vocabulary]. The output layer is the embedding.
  Tensor forward(const Tensor& ids) {
    Tensor x = drop(wte(ids) + wpe(torch::arange(ids.size(1), ids.options())));
    for (const auto& block : *blocks) x = block->as<Block>()->forward(x);
    return torch::linear(ln_f(x), wte->weight);
  }

  nn::Embedding wte, wpe;
  nn::Dropout drop;
  nn::ModuleList blocks;
  nn::LayerNorm ln_f;
};
TORCH_MODULE(Gpt2);

// GPT-2 stores its linear layers transposed, and older files hold the attention mask.
train::WeightOptions as_published(const std::string& prefix) {
  return {.rename = [prefix](const std::string& name) { return prefix + name; },
          .transpose = {"h.*.c_*.weight"},
          .ignore = {"*.attn.bias", "*.attn.masked_bias"}};
}

void fine_tune(const fs::path& model, const fs::path& text, const fs::path& out,
               const Json& flags) {
  const Config config = read_config(model / "config.json", flags["dropout"]);
  const Tensor tokens = read_tokens(text, config.vocabulary);
  const int64_t steps = flags["steps"], length = flags["length"], every = flags["save_every"];
  check(length > 0 && length <= config.positions, "--length must be from 1 to ", config.positions);
  check(tokens.size(0) > length, text.string(), " needs more than --length=", length, " tokens");
  check(!fs::exists(out) || !fs::equivalent(out, model), "OUT must not be the model's own folder");
  const fs::path logits = flags["logits"].get<std::string>();
  check_new_file(logits);
  const bool has_model = fs::exists(out / "config.json") || fs::exists(out / "model.safetensors");

  torch::manual_seed(0);
  const auto group = dp::ProcessGroup::from_environment();
  dp::DataParallel parallel([&] { return Gpt2(config); },
                            tutti::device::select(flags["devices"].get<std::string>()),
                            {.group = group, .shards = flags["shards"]});
  Gpt2& net = parallel.module();
  if (flags["pretrained"]) train::load_weights(*net, model, as_published(flags["prefix"]));
  train::AdamW optimizer(net->parameters(), flags["learning_rate"].get<double>());

  train::Checkpoints checkpoints(out, group);
  checkpoints.add("model", *net).add("optimizer", optimizer);
  for (const char* name : {"batch_size", "length", "learning_rate", "dropout", "shuffle"})
    checkpoints.require_same(std::string("--") + name, flags[name].dump());
  checkpoints.require_same("TOKENS",
                           c10::str(tokens.size(0), " ids, checksum ",
                                    tokens.cumsum(0).remainder(65521).sum().item<int64_t>()));
  checkpoints.require_same(
      "MODEL",
      describe_model(config, flags["pretrained"] ? net->parameters() : std::vector<Tensor>()));
  check(!fs::exists(out / "config.json") ||
            describe_model(read_config(out / "config.json", flags["dropout"]), {}) ==
                describe_model(config, {}),
        out.string(), " has a model of another configuration: choose another OUT");
  train::Position at = checkpoints.resume();
  check(at.step > 0 || !has_model, out.string(),
        " has a model, but no run to resume: choose another OUT");
  check(at.step <= steps, out.string(), " has reached step ", at.step,
        ": give at least that as --steps");

  const auto precision = flags["bf16"] ? torch::kBFloat16 : torch::kFloat;
  const auto next_token_loss = [&](Gpt2& replica, const Tensor& windows) {
    const train::Autocast autocast(windows.device().type(), precision);
    const Tensor scores = replica(windows.slice(1, 0, -1)).flatten(0, 1);
    return dp::from_mean(nn::functional::cross_entropy(scores, windows.slice(1, 1).flatten()),
                         scores.size(0));
  };
  const auto window = [&](int64_t item) { return tokens.narrow(0, item * length, length + 1); };
  const dp::Sampler sampler(
      (tokens.size(0) - 1) / length,
      {.batch_size = flags["batch_size"], .shuffle = flags["shuffle"], .shards = flags["shards"]},
      group);
  for (; at.step < steps; at = {.epoch = at.epoch + 1, .step = at.step}) {
    for (const Tensor& windows :
         train::load_batches(sampler, at.epoch, window,
                             {.first_batch = at.batch, .pin_for = parallel.devices()[0]})) {
      const auto start = std::chrono::steady_clock::now();
      optimizer.zero_grad();
      const Tensor loss = parallel.backward(next_token_loss, windows);
      const Tensor norm = dp::clip_grad_norm(net->parameters(), 1.0);
      const auto value = loss.item<double>();
      ++at.batch, ++at.step;
      check(std::isfinite(value + norm.item<double>()),
            "the loss or its gradient is not finite in step ", at.step,
            ": check MODEL's weights, or try a lower --learning_rate");
      optimizer.step();
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      if (group.rank() == 0)
        std::cout << "Step " << at.step << ": loss " << value << " in " << time.count() << " s\n"
                  << std::flush;
      if (at.step == steps || (every > 0 && at.step % every == 0)) checkpoints.save(at);
      if (at.step == steps) break;
    }
  }

  if (group.rank() != 0) return;
  train::save_weights(*net, out, as_published("transformer."));
  fs::remove(out / "config.json");
  fs::copy_file(model / "config.json", out / "config.json");
  if (logits.empty()) return;
  net->eval();
  const torch::NoGradGuard no_grad;
  nn::Module result;
  result.register_buffer("logits",
                         net(tokens.narrow(0, 0, length).unsqueeze(0).to(parallel.devices()[0])));
  train::save_weights(result, logits);
}

int main(int argc, char** argv) try {
  tutti::kernels::accelerate_stock_layers();
  check(argc >= 4, "usage: gpt2 MODEL TOKENS OUT [--NAME=VALUE...] with the defaults ",
        default_flags().dump());
  fine_tune(argv[1], argv[2], argv[3], read_flags(default_flags(), {argv + 4, argv + argc}));
} catch (const std::exception& error) {
  return report(error);
}
