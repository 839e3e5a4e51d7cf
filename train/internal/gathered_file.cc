#include "tutti/train/internal/gathered_file.h"

#include <ATen/Functions.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "tutti/internal/io/json.h"
#include "tutti/internal/job/ranks.h"

namespace tutti::train::internal {
namespace {

// Every rank receives what is gathered, so this bounds the memory that they need.
constexpr size_t kBytesInRound = 4 << 20;

struct Piece {
  std::string name;
  // A meta tensor, except on the rank that keeps it.
  at::Tensor values;
  int keeper;
};

struct Layout {
  io::NamedTensors outline;
  // In the file's order, and alike on every rank.
  std::vector<std::vector<Piece>> rounds;
};

Layout agree_on_layout(const dp::ProcessGroup& group, const io::NamedTensors& own) {
  std::string listing;
  job::on_every_rank(group, [&] {
    io::Json json = io::Json::object();
    for (const auto& [name, tensor] : own) {
      if (tensor.layout() != at::kStrided)
        throw std::runtime_error("'" + name + "' cannot be saved, since it is sparse");
      json[name] = io::Json::array({tensor.scalar_type(), tensor.sizes().vec()});
    }
    listing = json.dump();
  });
  const std::vector<std::string> listings = group.all_gather(listing);
  Layout layout;
  std::map<std::string, int> keepers;
  for (int rank = 0; rank < group.size(); ++rank) {
    const io::Json json = io::parse_json(listings[rank]);
    for (const auto& [name, form] : json.items()) {
      if (!keepers.emplace(name, rank).second) continue;
      layout.outline[name] =
          rank == group.rank()
              ? own.at(name).detach()
              : at::empty(form[1].get<std::vector<int64_t>>(),
                          at::dtype(form[0].get<at::ScalarType>()).device(at::kMeta));
    }
  }
  size_t bytes = kBytesInRound;
  for (const auto& [name, tensor] : layout.outline) {
    for (const at::Tensor& piece : io::pieces_of(tensor)) {
      if (bytes >= kBytesInRound) {
        layout.rounds.emplace_back();
        bytes = 0;
      }
      layout.rounds.back().push_back({name, piece, keepers[name]});
      if (keepers[name] != 0) bytes += piece.nbytes();
    }
  }
  return layout;
}

bool is_finite(const at::Tensor& values) {
  if (!values.is_complex() && (!values.is_floating_point() || values.element_size() == 1))
    return true;
  // The sum is quicker, but may overflow.
  return values.sum().isfinite().item<bool>() || values.isfinite().all().item<bool>();
}

at::Tensor checked_on_host(const Piece& piece, const OwnTensors& own) {
  at::Tensor values = io::on_host(piece.values);
  if (!own.finite.contains(piece.name) || is_finite(values)) return values;
  throw std::runtime_error(
      "'" + piece.name +
      "' has values that are not finite, so nothing was saved and the earlier checkpoints stay. "
      "Resume from those, with a lower learning rate or a loop that skips such steps");
}

}  // namespace

void write_gathered(const dp::ProcessGroup& group, const std::filesystem::path& path,
                    const OwnTensors& own, const std::function<void()>& confirm) {
  const Layout layout = agree_on_layout(group, own.tensors);
  std::optional<io::SafetensorsWriter> writer;
  job::on_first_rank(group, [&] { writer.emplace(path, layout.outline); });
  for (const std::vector<Piece>& round : layout.rounds) {
    std::string sent;
    job::on_every_rank(group, [&] {
      for (const Piece& piece : round) {
        if (piece.keeper != 0 && piece.keeper == group.rank())
          sent += io::bytes_of(checked_on_host(piece, own));
      }
    });
    const std::vector<std::string> received = group.all_gather(sent);
    job::on_first_rank(group, [&] {
      std::vector<std::string_view> left(received.begin(), received.end());
      for (const Piece& piece : round) {
        if (piece.keeper == 0) {
          writer->append(piece.name, io::bytes_of(checked_on_host(piece, own)));
          continue;
        }
        writer->append(piece.name, left[piece.keeper].substr(0, piece.values.nbytes()));
        left[piece.keeper].remove_prefix(piece.values.nbytes());
      }
    });
  }
  job::on_every_rank(group, confirm);
  job::on_first_rank(group, [&] { writer->finish(); });
}

}  // namespace tutti::train::internal
