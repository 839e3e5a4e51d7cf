#include "tutti/internal/io/safetensors.h"

#include <ATen/ops/empty.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <exception>
#include <fstream>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json.h"

namespace tutti::io {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr uint64_t kMaxHeaderBytes = 16 << 20;
constexpr size_t kMaxAxes = 16;
constexpr const char* kChecksumKey = "tutti_crc32";

constexpr auto kTypes = std::to_array<std::pair<std::string_view, at::ScalarType>>({
    {"F64", at::kDouble},
    {"F32", at::kFloat},
    {"F16", at::kHalf},
    {"BF16", at::kBFloat16},
    {"I64", at::kLong},
    {"I32", at::kInt},
    {"I16", at::kShort},
    {"I8", at::kChar},
    {"U8", at::kByte},
    {"BOOL", at::kBool},
    {"U16", at::kUInt16},
    {"U32", at::kUInt32},
    {"U64", at::kUInt64},
    {"F8_E4M3", at::kFloat8_e4m3fn},
    {"F8_E5M2", at::kFloat8_e5m2},
    {"C64", at::kComplexFloat},
});

std::string_view type_name(const std::string& name, const at::Tensor& tensor) {
  for (const auto& [text, type] : kTypes) {
    if (type == tensor.scalar_type() && tensor.layout() == at::kStrided) return text;
  }
  throw std::invalid_argument("safetensors cannot hold '" + name + "', a " + tensor.toString());
}

// Of each name, type and contents, in the order of the names.
std::string checksum_of(const NamedTensors& tensors) {
  uLong crc = 0;
  const auto add = [&](const void* bytes, size_t size) {
    // zlib starts over at a null pointer.
    if (size > 0) crc = crc32_z(crc, static_cast<const Bytef*>(bytes), size);
  };
  for (const auto& [name, tensor] : tensors) {
    const std::string label = name + std::string(type_name(name, tensor));
    add(label.data(), label.size());
    add(tensor.const_data_ptr(), tensor.nbytes());
  }
  return std::to_string(crc);
}

struct Entry {
  std::string name;
  at::ScalarType type = at::kFloat;
  std::vector<int64_t> shape;
  int64_t begin = 0;
  int64_t end = 0;
};

std::vector<int64_t> sizes(const std::string& name, const Json& list) {
  const auto is_size = [](const Json& v) {
    return v.is_number_unsigned() && v.get<int64_t>() >= 0;
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size)) {
    throw std::runtime_error("'" + name + "' has a malformed shape or offset");
  }
  return list.get<std::vector<int64_t>>();
}

Entry parse_entry(const std::string& name, const Json& fields) {
  const auto dtype = fields.at("dtype").get<std::string>();
  const auto type = std::ranges::find_if(kTypes, [&](const auto& t) { return t.first == dtype; });
  if (type == kTypes.end()) {
    throw std::runtime_error("'" + name + "' has the unsupported type " + dtype);
  }
  const std::vector<int64_t> shape = sizes(name, fields.at("shape"));
  const std::vector<int64_t> offsets = sizes(name, fields.at("data_offsets"));
  if (shape.size() > kMaxAxes) throw std::runtime_error("'" + name + "' has too many axes");
  auto bytes = static_cast<int64_t>(c10::elementSize(type->second));
  // The strides of a tensor with no elements must not overflow either.
  bool overflow = false;
  for (const int64_t size : shape) {
    overflow |= __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes);
  }
  if (std::ranges::count(shape, 0) > 0) bytes = 0;
  if (overflow || offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
    throw std::runtime_error("the shape of '" + name + "' does not match its offsets");
  }
  return {name, type->second, shape, offsets[0], offsets[1]};
}

// The entries in the order of their data, which they must cover exactly.
std::vector<Entry> parse_header(const Json& header, int64_t data_bytes) {
  if (!header.is_object()) throw std::runtime_error("the header is not a JSON object");
  std::vector<Entry> entries;
  for (const auto& [name, fields] : header.items()) {
    if (name != "__metadata__") entries.push_back(parse_entry(name, fields));
  }
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end) throw std::runtime_error("a gap or overlap at '" + entry.name + "'");
    end = entry.end;
  }
  if (end > data_bytes) throw std::runtime_error("it is truncated");
  if (end < data_bytes) throw std::runtime_error("bytes follow the last tensor");
  return entries;
}

NamedTensors read_tensors(std::ifstream& file, uint64_t file_bytes, Checksum checksum) {
  const auto read = [&](void* into, uint64_t bytes) {
    if (!file.read(static_cast<char*>(into), static_cast<std::streamsize>(bytes))) {
      throw std::runtime_error("it is truncated");
    }
  };
  uint64_t header_bytes = 0;
  read(&header_bytes, sizeof header_bytes);
  const std::string_view start(reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes);
  if (start == "version ") throw std::runtime_error("it is a Git LFS pointer: run git lfs pull");
  if (start.starts_with("PK\3\4"))
    throw std::runtime_error("it is a zip archive, as from torch.save");
  if (header_bytes > kMaxHeaderBytes) throw std::runtime_error("its header would exceed 16 MiB");
  if (header_bytes > file_bytes) throw std::runtime_error("it is truncated");
  std::string text(header_bytes, '\0');
  read(text.data(), header_bytes);
  const Json header = parse_json(text);

  NamedTensors tensors;
  for (const Entry& entry : parse_header(header, file_bytes - sizeof header_bytes - header_bytes)) {
    const at::Tensor tensor = at::empty(entry.shape, entry.type);
    read(tensor.data_ptr(), tensor.nbytes());
    // Operators assume that a bool is 0 or 1.
    tensors.emplace(entry.name, entry.type == at::kBool ? tensor.view(at::kByte).ne(0) : tensor);
  }
  const Json metadata = header.value("__metadata__", Json());
  if (metadata.contains(kChecksumKey) ? metadata[kChecksumKey] != checksum_of(tensors)
                                      : checksum == Checksum::kRequired) {
    throw std::runtime_error("it is corrupt: the checksum does not match the contents");
  }
  return tensors;
}

}  // namespace

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  // Wide types first, so that every tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, at::Tensor>> ordered(tensors.begin(), tensors.end());
  std::stable_sort(ordered.begin(), ordered.end(), [](const auto& a, const auto& b) {
    return a.second.element_size() > b.second.element_size();
  });
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  uint64_t offset = 0;
  for (auto& [name, tensor] : ordered) {
    const std::string_view type = type_name(name, tensor);
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
    header[name] = {{"dtype", type},
                    {"shape", tensor.sizes().vec()},
                    {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
  }
  header["__metadata__"][kChecksumKey] = checksum_of({ordered.begin(), ordered.end()});
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const auto size = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});

  std::vector<std::string_view> parts = {{size.data(), size.size()}, text};
  for (const auto& [name, tensor] : ordered) {
    parts.emplace_back(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
  }
  write_file(path, parts);
}

NamedTensors read_safetensors(const std::filesystem::path& path, Checksum checksum) {
  std::ifstream file = open_file(path);
  const std::string prefix = path.string() + " is not a usable safetensors file: ";
  try {
    return read_tensors(file, std::filesystem::file_size(path), checksum);
  } catch (const Json::exception& error) {
    throw std::runtime_error(prefix + json_reason(error));
  } catch (const std::exception& error) {
    throw std::runtime_error(prefix + error.what());
  }
}

}  // namespace tutti::io
