#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <stdexcept>
#include <string>

#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json_fields.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/internal/io/text.h"
#include "tutti/nas/genotype.h"
#include "tutti/nas/internal/formats/darts_text.h"
#include "tutti/nas/internal/formats/genotype_json.h"

namespace tutti::nas {
namespace {

constexpr io::Format kGenotypeFormat{"tutti_genotype", 1};

CellGenotype cell_from_json(const io::JsonFields& fields, const std::string& name) {
  CellGenotype cell;
  fields.require(fields[name].is_array(), name, "a list of [operation, source]");
  for (const io::Json& input : fields[name]) {
    const std::string where = absl::StrCat(name, "[", cell.inputs.size(), "]");
    if (!input.is_array() || input.size() != 2 || !input[0].is_string() ||
        !input[1].is_number_integer()) {
      throw std::invalid_argument(where + " must be [operation, source]");
    }
    try {
      cell.inputs.push_back({parse_op(input[0].get<std::string>()), input[1].get<int64_t>()});
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(where + ": " + error.what());
    }
  }
  const std::string concat = name + "_concat";
  fields.require(fields[concat].is_array(), concat, "a list of states");
  for (const io::Json& state : fields[concat]) {
    fields.require(state.is_number_integer(), concat, "a list of states");
    cell.concat.push_back(state.get<int64_t>());
  }
  return cell;
}

// The cell's inputs and its concat, each joined by commas.
std::pair<std::string, std::string> spell(const CellGenotype& cell, std::string_view open,
                                          std::string_view quote, std::string_view close) {
  const auto input = [&](std::string* out, const NodeInput& each) {
    absl::StrAppend(out, open, quote, op_name(each.op), quote, ", ", each.source, close);
  };
  return {absl::StrJoin(cell.inputs, ", ", input), absl::StrJoin(cell.concat, ", ")};
}

}  // namespace

io::Json internal::genotype_to_json(const Genotype& genotype) {
  return io::parse_json(to_json_text(genotype));
}

Genotype internal::genotype_from_json(const io::Json& json) {
  const io::JsonFields fields(json);
  kGenotypeFormat.check(json);
  return {cell_from_json(fields, "normal"), cell_from_json(fields, "reduce")};
}

std::string to_json_text(const Genotype& genotype) {
  const auto [normal, normal_concat] = spell(genotype.normal, "[", "\"", "]");
  const auto [reduce, reduce_concat] = spell(genotype.reduce, "[", "\"", "]");
  return absl::StrCat("{\n  \"model_type\": \"", kGenotypeFormat.type,
                      "\",\n  \"format_version\": ", kGenotypeFormat.version, ",\n  \"normal\": [",
                      normal, "],\n  \"normal_concat\": [", normal_concat, "],\n  \"reduce\": [",
                      reduce, "],\n  \"reduce_concat\": [", reduce_concat, "]\n}\n");
}

std::string to_darts_text(const Genotype& genotype) {
  const auto [normal, normal_concat] = spell(genotype.normal, "(", "'", ")");
  const auto [reduce, reduce_concat] = spell(genotype.reduce, "(", "'", ")");
  return absl::StrCat("Genotype(normal=[", normal, "], normal_concat=[", normal_concat,
                      "], reduce=[", reduce, "], reduce_concat=[", reduce_concat, "])");
}

Genotype parse_genotype(std::string_view text) {
  const std::string plain = io::plain_text(std::string(text));
  Genotype genotype;
  try {
    genotype = absl::StripLeadingAsciiWhitespace(plain).starts_with('{')
                   ? internal::genotype_from_json(io::parse_json(plain))
                   : internal::parse_darts_text(plain);
  } catch (const std::runtime_error& error) {
    throw std::invalid_argument(error.what());
  }
  genotype.check();
  return genotype;
}

Genotype read_genotype(const std::filesystem::path& path) {
  const std::string text = io::read_file(path, 16 << 20);
  try {
    return parse_genotype(text);
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
  }
}

}  // namespace tutti::nas
