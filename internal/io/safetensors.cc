#include "tutti/internal/io/safetensors.h"

#include <ATen/ops/empty.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <exception>
#include <fstream>
#include <functional>
#include <iterator>
#include <mutex>
#include <optional>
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
constexpr size_t kPieceBytes = 4 << 20;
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
class Crc {
 public:
  void add(std::string_view bytes) {
    // zlib starts over at a null pointer.
    if (!bytes.empty())
      crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }
  void start(const std::string& name, const at::Tensor& tensor) {
    add(name);
    add(type_name(name, tensor));
  }
  std::string text() const { return std::to_string(crc_); }

 private:
  uLong crc_ = 0;
};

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

// Returns `work()`, and words any failure.
template <class Work>
auto unless_unusable(const std::filesystem::path& path, const Work& work) {
  const std::string prefix = path.string() + " is not a usable safetensors file: ";
  try {
    return work();
  } catch (const Json::exception& error) {
    throw std::runtime_error(prefix + json_reason(error));
  } catch (const std::exception& error) {
    throw std::runtime_error(prefix + error.what());
  }
}

class Reader {
 public:
  explicit Reader(std::filesystem::path path) : path_(std::move(path)), file_(open_file(path_)) {
    unless_unusable(path_, [&] { read_header(std::filesystem::file_size(path_)); });
  }

  const std::map<std::string, Entry>& entries() const { return entries_; }

  // The values from byte `offset` of the tensor on.
  at::Tensor read(const std::string& name, at::IntArrayRef shape, uint64_t offset = 0) {
    const Entry& entry = entries_.at(name);
    at::Tensor tensor = at::empty(shape, entry.type);
    unless_unusable(path_, [&] {
      read(data_start_ + entry.begin + offset, tensor.data_ptr(), tensor.nbytes());
    });
    // Operators assume that a bool is 0 or 1.
    return entry.type == at::kBool ? tensor.view(at::kByte).ne(0) : tensor;
  }

  at::Tensor read(const std::string& name) { return read(name, entries_.at(name).shape); }

  // Calls `use` with each piece of `like`, and the stored values of that piece.
  template <class Use>
  void read_pieces(const std::string& name, const at::Tensor& like, const Use& use) {
    uint64_t offset = 0;
    for (const at::Tensor& piece : pieces_of(like)) {
      const at::Tensor values = read(name, piece.sizes(), offset);
      offset += values.nbytes();
      use(piece, values);
    }
  }

  void check(Checksum checksum, const std::function<std::string()>& actual) const {
    const bool wrong = metadata_.contains(kChecksumKey) ? metadata_[kChecksumKey] != actual()
                                                        : checksum == Checksum::kRequired;
    unless_unusable(path_, [&] {
      if (wrong)
        throw std::runtime_error("it is corrupt: the checksum does not match the contents");
    });
  }

 private:
  void read(uint64_t offset, void* into, uint64_t bytes) {
    const std::scoped_lock lock(mutex_);
    file_.seekg(static_cast<std::streamoff>(offset));
    if (!file_.read(static_cast<char*>(into), static_cast<std::streamsize>(bytes))) {
      throw std::runtime_error("it is truncated");
    }
  }

  void read_header(uint64_t file_bytes) {
    uint64_t header_bytes = 0;
    read(0, &header_bytes, sizeof header_bytes);
    const std::string_view start(reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes);
    if (start == "version ") throw std::runtime_error("it is a Git LFS pointer: run git lfs pull");
    if (start.starts_with("PK\3\4"))
      throw std::runtime_error("it is a zip archive, as from torch.save");
    if (header_bytes > kMaxHeaderBytes) throw std::runtime_error("its header would exceed 16 MiB");
    if (header_bytes > file_bytes) throw std::runtime_error("it is truncated");
    std::string text(header_bytes, '\0');
    read(sizeof header_bytes, text.data(), header_bytes);
    const Json header = parse_json(text);
    data_start_ = sizeof header_bytes + header_bytes;
    for (const Entry& entry : parse_header(header, file_bytes - data_start_)) {
      entries_.emplace(entry.name, entry);
    }
    metadata_ = header.value("__metadata__", Json());
  }

  std::filesystem::path path_;
  std::mutex mutex_;
  std::ifstream file_;
  uint64_t data_start_ = 0;
  std::map<std::string, Entry> entries_;
  Json metadata_;
};

}  // namespace

std::vector<at::Tensor> pieces_of(const at::Tensor& tensor) {
  if (tensor.nbytes() <= kPieceBytes) return {tensor};
  const auto rows = static_cast<int64_t>(kPieceBytes / (tensor.nbytes() / tensor.size(0)));
  if (rows > 0) return tensor.split(rows);
  std::vector<at::Tensor> pieces;
  for (const at::Tensor& row : tensor.unbind())
    std::ranges::move(pieces_of(row), std::back_inserter(pieces));
  return pieces;
}

at::Tensor on_host(const at::Tensor& tensor) {
  return tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
}

std::string_view bytes_of(const at::Tensor& on_host) {
  return {static_cast<const char*>(on_host.const_data_ptr()), on_host.nbytes()};
}

struct SafetensorsWriter::Parts {
  NamedTensors outline;
  NewFile file;
  Json header = {};
  uint64_t header_bytes = 0;
  // Where each tensor's next bytes go, after the header.
  std::map<std::string, uint64_t> offsets = {};
  std::optional<std::string> current = {};
  Crc crc = {};
};

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, const NamedTensors& outline)
    : parts_(new Parts{outline, NewFile(path)}) {
  // Wide types first, so that every tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, at::Tensor>> ordered(outline.begin(), outline.end());
  std::stable_sort(ordered.begin(), ordered.end(), [](const auto& a, const auto& b) {
    return a.second.element_size() > b.second.element_size();
  });
  Json& header = parts_->header;
  header["__metadata__"] = {{"format", "pt"}, {kChecksumKey, std::to_string(UINT32_MAX)}};
  uint64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const std::string_view type = type_name(name, tensor);
    parts_->offsets[name] = offset;
    header[name] = {{"dtype", type},
                    {"shape", tensor.sizes().vec()},
                    {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
  }
  parts_->header_bytes = (header.dump().size() + 7) / 8 * 8;
  if (parts_->header_bytes > kMaxHeaderBytes)
    throw std::invalid_argument("there are too many tensors for one file: " + path.string());
}

SafetensorsWriter::~SafetensorsWriter() = default;

void SafetensorsWriter::append(const std::string& name, std::string_view bytes) {
  if (std::exchange(parts_->current, name) != name)
    parts_->crc.start(name, parts_->outline.at(name));
  parts_->crc.add(bytes);
  uint64_t& offset = parts_->offsets.at(name);
  parts_->file.write_at(sizeof(uint64_t) + parts_->header_bytes + offset, bytes);
  offset += bytes.size();
}

void SafetensorsWriter::finish() {
  parts_->header["__metadata__"][kChecksumKey] = parts_->crc.text();
  std::string text = parts_->header.dump();
  text.resize(parts_->header_bytes, ' ');
  const auto size = std::bit_cast<std::array<char, 8>>(parts_->header_bytes);
  parts_->file.write_at(0, {size.data(), size.size()});
  parts_->file.write_at(size.size(), text);
  parts_->file.commit();
}

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  SafetensorsWriter writer(path, tensors);
  for (const auto& [name, tensor] : tensors) {
    for (const at::Tensor& piece : pieces_of(tensor.detach()))
      writer.append(name, bytes_of(on_host(piece)));
  }
  writer.finish();
}

NamedTensors read_safetensors(const std::filesystem::path& path) {
  Reader reader(path);
  NamedTensors tensors;
  for (const auto& [name, entry] : reader.entries()) tensors.emplace(name, reader.read(name));
  reader.check(Checksum::kIfPresent, [&] {
    Crc crc;
    for (const auto& [name, tensor] : tensors) {
      crc.start(name, tensor);
      crc.add(bytes_of(tensor));
    }
    return crc.text();
  });
  return tensors;
}

struct SafetensorsFile::Opened : Reader {
  using Reader::Reader;
};

SafetensorsFile::SafetensorsFile(std::filesystem::path path, Checksum checksum)
    : opened_(std::make_shared<Opened>(std::move(path))) {
  opened_->check(checksum, [&] {
    Crc crc;
    for (const auto& [name, tensor] : outline()) {
      crc.start(name, tensor);
      opened_->read_pieces(name, tensor, [&](const at::Tensor&, const at::Tensor& values) {
        crc.add(bytes_of(values));
      });
    }
    return crc.text();
  });
}

NamedTensors SafetensorsFile::outline() const {
  NamedTensors tensors;
  for (const auto& [name, entry] : opened_->entries()) {
    tensors.emplace(name, at::empty(entry.shape, at::dtype(entry.type).device(at::kMeta)));
  }
  return tensors;
}

at::Tensor SafetensorsFile::read(const std::string& name) const { return opened_->read(name); }

void SafetensorsFile::read_into(const std::string& name, const at::Tensor& target) const {
  if (target.sizes() != at::IntArrayRef(opened_->entries().at(name).shape))
    throw std::logic_error("'" + name + "' cannot be read into a tensor of another shape");
  opened_->read_pieces(
      name, target.detach(),
      [](const at::Tensor& piece, const at::Tensor& values) { piece.copy_(values); });
}

}  // namespace tutti::io
