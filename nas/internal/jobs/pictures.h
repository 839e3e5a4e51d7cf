#pragma once

#include <filesystem>
#include <string>

#include "tutti/internal/io/json.h"
#include "tutti/nas/genotype.h"
#include "tutti/nas/space.h"

// SVG documents.
namespace tutti::nas::internal {

std::string draw_cells(const Genotype& genotype);

// Writes genotype.json and its picture, cells.svg.
void save_genotype(const std::filesystem::path& folder, const Genotype& genotype);
// Writes the genotype.json of the macro space.
void save_genotype(const std::filesystem::path& folder, const Choices& layers);

// A chart for each edge. Each epoch of `records` has "op_weights", [2, edges, ops], or lacks it.
std::string draw_op_weights(const SearchSpace& space, const io::Json& records);

std::string draw_curves(const io::Json& history, const std::string& accuracy_title);

}  // namespace tutti::nas::internal
