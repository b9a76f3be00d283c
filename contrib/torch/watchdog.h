// Ends the process when a group's CUDA calls fail, before the host can see what they left. It has
// no thread: Tutti calls it on whichever one finds the failure, and holds the streams meanwhile.
#pragma once

#include <c10/core/Stream.h>
#include <dlfcn.h>
#include <sys/stat.h>
#include <tutti/tutti.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "recorder.h"

namespace tutti_torch {

// By way of the driver, as this module is built without CUDA's headers.
inline bool is_capturing(tutti_stream_t stream) {
  static const auto ask = [] {
    void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<int (*)(tutti_stream_t, int*)>(
        driver ? dlsym(driver, "cuStreamIsCapturing") : nullptr);
  }();
  int status = 0;
  return !ask || ask(stream, &status) != 0 || status != 0;
}

class Watchdog {
 public:
  Watchdog(std::string name, bool armed) : name_(std::move(name)), armed_(armed) {}

  const std::string& name() const { return name_; }  // the team's

  // Before a team is made, and after.
  void subscribe(tutti_team_options_t& options) {
    options.failure_context = this;
    options.on_failure = [](void* self, tutti_status_t /*status*/, const char* message) {
      static_cast<Watchdog*>(self)->on_failure(message);
    };
  }
  void watch(const tutti_team_t* team) { team_ = team; }

  // For where the program brings the failure about, or is sure to be told.
  void disarm() { armed_ = false; }
  bool has_seen_failure() const { return failed_; }

  // Comes before each call on `stream`, whose handle is `handle`.
  void note_call(c10::Stream stream, tutti_stream_t handle) {
    if (handle && !untraceable_ && is_capturing(handle)) untraceable_ = true;
    if (stream.hash() == latest_stream_) return;
    // An external stream's id is its handle. PyTorch's own are never destroyed.
    if (handle && stream.id() == reinterpret_cast<intptr_t>(handle)) {
      untraceable_ = true;
      return;
    }
    const std::scoped_lock lock(mutex_);
    if (std::ranges::find(streams_, stream) == streams_.end()) streams_.push_back(stream);
    latest_stream_ = stream.hash();
  }

 private:
  void on_failure(const char* message) {
    failed_ = true;
    const bool ends_process = armed_ && (untraceable_ || !streams_are_idle());
    Recorder::instance().on_failure(this);
    if (!ends_process) return;
    const std::string text = c10::str(
        reworded(message, name_), "\nTutti: rank ", tutti_team_rank(team_),
        " ends its process, as a CUDA call's result may be wrong; a program that recovers by itself"
        " sets TUTTI_TORCH_ON_ERROR=raise\nTutti: ",
        write_record(), "\n");
    std::fputs(text.c_str(), stderr);
    std::abort();
  }

  // Then every call so far has ended well, and every later one raises. Another thread asks, because
  // CUDA may not answer while one of the program's waits for the GPU.
  bool streams_are_idle() try {
    const std::scoped_lock lock(mutex_);
    if (streams_.empty()) return true;
    std::packaged_task<bool()> ask(
        [streams = streams_] { return std::ranges::all_of(streams, &c10::Stream::query); });
    std::future<bool> answer = ask.get_future();
    std::thread(std::move(ask)).detach();
    return answer.wait_for(std::chrono::seconds(1)) == std::future_status::ready && answer.get();
  } catch (const std::exception&) {
    return false;
  }

  std::string write_record() const {
    const char* const named = variable("TUTTI_RECORD_DIR");
    const std::string folder = named ? named : temporary_folder();
    if (tutti_team_record(team_, named ? nullptr : folder.c_str()) != TUTTI_OK)
      return c10::str("it has no record: ", tutti_last_error());
    return c10::str("to read its record, run tutti_info --records ", folder);
  }

  // One for each user, so that a host's ranks write to the same, unless someone else has the name.
  static std::string temporary_folder() {
    const char* const base = variable("TMPDIR");
    std::string folder = c10::str(base ? base : "/tmp", "/tutti-records-", geteuid());
    mkdir(folder.c_str(), S_IRWXU);
    struct stat found{};
    if (lstat(folder.c_str(), &found) == 0 && S_ISDIR(found.st_mode) && found.st_uid == geteuid())
      return folder;
    folder += "-XXXXXX";
    return mkdtemp(folder.data()) ? folder : ".";
  }

  // A blank one counts as unset, as in the library.
  static const char* variable(const char* name) {
    const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return value && std::string_view(value).find_first_not_of(" \t") != std::string_view::npos
               ? value
               : nullptr;
  }

  std::string name_;
  const tutti_team_t* team_ = nullptr;
  std::atomic<bool> armed_;
  std::atomic<bool> failed_ = false;
  // A graph holds a call, and may be replayed at any time; or a stream may be gone.
  std::atomic<bool> untraceable_ = false;
  std::atomic<uint64_t> latest_stream_ = 0;  // its hash
  std::mutex mutex_;
  std::vector<c10::Stream> streams_;  // that have had a call
};

}  // namespace tutti_torch
