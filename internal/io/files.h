#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// Every function here throws std::runtime_error with the path and the cause.
namespace tutti::io {

// Opens a file for binary reading.
std::ifstream open_file(const std::filesystem::path& path);

// The file's bytes. Stops reading and throws as soon as there are more than `max_bytes`.
std::string read_file(const std::filesystem::path& path, int64_t max_bytes);

// Ends the name of a file while it is written.
inline constexpr const char* kPartial = ".partial";

// Replaces a file in one step. After a failure or a crash, the path holds its old contents or its
// new ones in full. A second writer of the path waits for the first.
class NewFile {
 public:
  explicit NewFile(std::filesystem::path path);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  void write_at(uint64_t offset, std::string_view bytes);
  // Syncs it, and gives it its name.
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;
  int descriptor_;
  uint64_t size_ = 0;
};

// The same for the concatenated `parts`.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);

// Removes a partial file, unless somebody is writing it.
void remove_if_abandoned(const std::filesystem::path& partial);

// While the result lives, this throws in other processes. With a `file`, which it creates in the
// folder, the lock is on that, and so reaches other machines on NFS too.
[[nodiscard]] std::shared_ptr<const void> lock_folder(const std::filesystem::path& folder,
                                                      const char* file = nullptr);

// With its parents. False if it was there already.
bool create_folder(const std::filesystem::path& folder);

// Returns `work()`, and puts the path in front of any std::runtime_error from it.
template <class Work>
auto about_file(const std::filesystem::path& path, const Work& work) {
  try {
    return work();
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
  }
}

}  // namespace tutti::io
