#include "bootstrap/watch_socket.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "support/clock.h"
#include "support/signal_mask.h"
#include "support/text.h"
#include "support/text_file.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

// In place of a team's key. Processes take even numbers in place of a rank, and watchers odd ones.
constexpr uint64_t kWatchKey = 0;
constexpr size_t kMaxAnswerBytes = 256 << 20;

int random_even_number() { return static_cast<int>(random_word() & (INT32_MAX - 1)); }

// The lowest numbers are taken first, so this takes none to find out.
uint64_t key_unless_short_of_descriptors() {
  constexpr int kSpare = 32;
  const auto limit = static_cast<int>(sysconf(_SC_OPEN_MAX));
  for (int number = limit - kSpare; number < limit; ++number) {
    if (fcntl(number, F_GETFD) >= 0) fail(TUTTI_ERROR_SYSTEM, "the job may need all descriptors");
  }
  return kWatchKey;
}

}  // namespace

WatchSocket::WatchSocket()
    : number_(random_even_number()), socket_(key_unless_short_of_descriptors(), number_) {}

void WatchSocket::serve(const std::function<std::string()>& answer) const {
  std::optional<std::string> text;
  while (const auto query = socket_.try_receive()) {
    const std::optional<int> watcher = parse_number<int>(query->bytes);
    if (!watcher) continue;
    if (query->descriptor) {
      if (!text) text = answer();
      const WriteSignalsDropped dropped;
      if (pwrite(query->descriptor.number(), text->data(), text->size(), 0) < 0) continue;
    }
    socket_.try_send(*watcher, std::to_string(number_));
  }
}

std::vector<std::optional<std::string>> ask_watch_sockets(double seconds) {
  struct Query {
    Clock::time_point next_call;  // a full socket drops a reply, so it is called again
    Descriptor file;
    std::optional<std::string> answer;
  };
  const int own = random_even_number() + 1;
  const UnixSocket socket(kWatchKey, own);
  std::map<int, Query> queries;
  for (const auto& [number, user] : socket.all_of_key()) {
    if (number % 2 == 0 && user == socket.user()) queries[number];
  }
  const auto is_open = [](const auto& each) { return !each.second.answer; };
  for (const auto end = Clock::now() + Seconds(seconds);
       std::ranges::any_of(queries, is_open) && Clock::now() < end;
       std::this_thread::sleep_for(1ms)) {
    for (auto& [number, query] : queries) {
      if (query.answer || Clock::now() < query.next_call) continue;
      if (socket.try_send(number, std::to_string(own))) query.next_call = Clock::now() + 250ms;
    }
    while (const auto reply = socket.try_receive()) {
      const auto found = queries.find(parse_number<int>(reply->bytes).value_or(-1));
      if (found == queries.end() || found->second.answer) continue;
      auto& [number, query] = *found;
      if (!query.file) {
        query.file = Descriptor(memfd_create("tutti", MFD_CLOEXEC));
        if (!socket.try_send(number, std::to_string(own), query.file)) query.file = {};
      } else if (lseek(query.file.number(), 0, SEEK_END) > 0) {
        const Descriptor file = std::move(query.file);
        query.answer =
            read_text_file(fmt::format("/proc/self/fd/{}", file.number()), kMaxAnswerBytes);
      }
    }
    std::erase_if(queries,
                  [&](const auto& each) { return is_open(each) && !socket.is_open(each.first); });
  }
  std::vector<std::optional<std::string>> answers;
  answers.reserve(queries.size());
  for (auto& [number, query] : queries) answers.push_back(std::move(query.answer));
  return answers;
}

}  // namespace tutti
