#include "bootstrap/id_server.h"

#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>

#include "bootstrap/interfaces.h"
#include "bootstrap/listener.h"
#include "support/error.h"
#include "support/resources.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

struct Address {
  char magic[12] = "tutti-id-3";
  char secret[24]{};
  PackedAddress endpoints[5];

  Secret whole_secret() const { return derive_secret({}, {secret, sizeof secret}); }
};
static_assert(sizeof(Address) <= sizeof(tutti_id_t));

constexpr int32_t kServer = -1;  // in a handshake, in place of a rank

// A message is a number and a text. A rank sends the team's size and its part. The answer is
// TUTTI_OK and all parts, TUTTI_IN_PROGRESS and the rank that is awaited, or an error and its
// cause.
std::string pack(int32_t number, std::string_view text) {
  return std::string(reinterpret_cast<const char*>(&number), sizeof number).append(text);
}

int32_t take_number(std::string& message) {
  int32_t number = 0;
  message.erase(0, message.copy(reinterpret_cast<char*>(&number), sizeof number));
  return number;
}

class Server {
 public:
  explicit Server(std::span<const IpAddress> addresses) : listener_(addresses) {
    std::memcpy(address_.secret, random_secret().data(), sizeof address_.secret);
    std::ranges::transform(listener_.endpoints(), address_.endpoints,
                           [](const IpAddress& each) { return PackedAddress(each); });
  }

  const Address& address() const { return address_; }

  void run() {
    pthread_setname_np(pthread_self(), "tutti-id");
    while (!is_done()) {
      sleep();
      accept();
      for (auto& [number, rank] : ranks_) listen_to(number, rank);
      answer();
    }
  }

 private:
  struct Rank {
    Connection connection;
    std::optional<std::string> part;
    bool ended() const { return connection.ended(); }
  };

  // Where the first ranks have given up, it stays a while to tell the others why.
  bool is_done() const {
    if (ranks_.empty() || !std::ranges::all_of(ranks_ | std::views::values, &Rank::ended))
      return false;
    return (expected_ > 0 && std::ssize(ranks_) >= expected_) || Clock::now() > news_at_ + 60s;
  }

  // A handshake that is yet to come wakes nothing, so the naps are short after any news.
  void sleep() {
    std::vector<pollfd> states;
    for (const int socket : listener_.sockets()) states.push_back({socket, POLLIN});
    for (const Rank& each : ranks_ | std::views::values) {
      states.push_back({each.connection.socket(),
                        static_cast<short>(each.connection.flushed() ? POLLIN : POLLIN | POLLOUT)});
    }
    if (poll(states.data(), states.size(), Clock::now() < news_at_ + 1s ? 1 : 200) != 0)
      news_at_ = Clock::now();
  }

  void accept() {
    for (Listener::Incoming& each : listener_.take(0, kServer)) {
      Connection connection(std::move(each.socket), *each.handshake, address_.whole_secret());
      if (connection.ended()) continue;
      const int32_t number = each.handshake->from;
      if (ranks_.contains(number))
        give_up(TUTTI_ERROR_MISMATCH,
                fmt::format("rank {} is claimed twice; an id serves one team", number));
      Rank& rank = ranks_.emplace(number, Rank{std::move(connection)})->second;
      if (!failure_.empty()) rank.connection.send(failure_);
    }
  }

  void listen_to(int32_t number, Rank& rank) {
    rank.connection.pump();
    if (std::optional<std::string> message = rank.connection.receive()) {
      const int32_t size = take_number(*message);
      if (size_ == 0) size_ = std::clamp(size, 1, kMaxRanks);
      expected_ = std::max(expected_, size);
      if (size != size_ || number < 0 || number >= size_) {
        give_up(TUTTI_ERROR_MISMATCH,
                fmt::format("rank {} expects a team of {} ranks, and another rank one of {}",
                            number, size, size_));
      }
      rank.part = std::move(message);
    }
  }

  void answer() {
    const auto has_part = [&](int32_t number) {
      const auto found = ranks_.find(number);
      return found != ranks_.end() && found->second.part;
    };
    if (!failure_.empty() || std::ranges::none_of(ranks_ | std::views::keys, has_part)) return;
    for (const auto& [number, rank] : ranks_) {
      if (!rank.ended()) continue;
      return give_up(TUTTI_ERROR_PEER,
                     fmt::format("rank {} has left before the team formed", number));
    }
    int32_t awaited = 0;
    while (awaited < size_ && has_part(awaited)) ++awaited;
    if (awaited == size_) {
      std::string all;
      for (Rank& each : ranks_ | std::views::values) all += *std::exchange(each.part, {});
      told_of_ = -1;
      send_to_all(pack(TUTTI_OK, all));
    } else if (awaited != told_of_ && Clock::now() > told_at_ + 100ms) {
      told_of_ = awaited;
      told_at_ = Clock::now();
      send_to_all(pack(TUTTI_IN_PROGRESS, fmt::format("rank {}, which has not joined", awaited)));
    }
  }

  void give_up(tutti_status_t status, std::string_view why) {
    if (failure_.empty()) send_to_all(failure_ = pack(status, why));
  }

  void send_to_all(std::string_view message) {
    for (Rank& each : ranks_ | std::views::values) each.connection.send(message);
  }

  Listener listener_;
  Address address_;
  std::multimap<int32_t, Rank> ranks_;
  int32_t size_ = 0;      // as the first rank has it
  int32_t expected_ = 0;  // the most that any rank has
  std::string failure_;
  Clock::time_point news_at_;
  int32_t told_of_ = -1;
  Clock::time_point told_at_;
};

// One rank's end. Its errors pass through the bootstrap's callbacks as exceptions.
class Client {
 public:
  Client(const Address& server, const Membership& membership, double timeout)
      : secret_(server.whole_secret()),
        probe_(unpack(server.endpoints), timeout, /*is_other_host=*/false),
        rank_(membership.rank),
        size_(membership.size) {}

  std::string awaited() const { return awaited_.empty() ? where_ : awaited_; }

  tutti_status_t start(const void* mine, void* all, size_t bytes) {
    all_ = {static_cast<char*>(all), bytes * size_};
    unsent_ = pack(size_, {static_cast<const char*>(mine), bytes});
    return TUTTI_OK;
  }

  tutti_status_t test() {
    if (!connection_ && !connect()) return TUTTI_IN_PROGRESS;
    if (!unsent_.empty()) connection_->send(std::exchange(unsent_, ""));
    connection_->pump();
    while (std::optional<std::string> message = connection_->receive()) {
      const auto status = static_cast<tutti_status_t>(take_number(*message));
      if (status < 0) throw Error(status, *message);
      if (status == TUTTI_IN_PROGRESS) {
        awaited_ = std::move(*message);
        continue;
      }
      if (message->size() != all_.size())
        fail(TUTTI_ERROR_MISMATCH, "the ranks of one id differ in Tutti's version");
      message->copy(all_.data(), all_.size());
      return TUTTI_OK;
    }
    if (!connection_->ended()) return TUTTI_IN_PROGRESS;
    give_up(fmt::format("{} ({})", where_, connection_->last_error()));
  }

 private:
  [[noreturn]] static void give_up(std::string_view where) {
    fail(TUTTI_ERROR_PEER,
         "cannot reach {}; it has to run until the team has formed, and an id serves one team",
         where);
  }

  bool connect() {
    if (!probe_.is_over()) return false;
    const std::vector<int>& results = probe_.results();
    const auto opened = std::ranges::find(results, 0);
    if (opened == results.end())
      give_up(where_ + ", at " + describe_failures(probe_.addresses(), results));
    const IpAddress& server = probe_.addresses()[opened - results.begin()];
    where_ += ", at " + server.text();
    connection_.emplace(server, Handshake{.from = rank_, .to = kServer}, secret_);
    return true;
  }

  Secret secret_;
  AddressProbe probe_;
  std::optional<Connection> connection_;
  std::string where_ = "the process that made the id";
  std::string unsent_;
  int32_t rank_;
  int32_t size_;
  std::span<char> all_;
  std::string awaited_;
};

}  // namespace

tutti_id_t make_id_for_hosts(const std::string& interface) {
  std::vector<IpAddress> addresses = find_candidates(interface).addresses;
  if (addresses.empty()) addresses = find_candidates("lo").addresses;
  addresses.resize(std::min(addresses.size(), std::size(Address{}.endpoints)));
  const auto server = std::make_shared<Server>(addresses);
  const Address address = server->address();
  start_thread([server] {
    try {
      server->run();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the ranks find it gone
    }
  }).detach();
  tutti_id_t id{};
  std::memcpy(id.bytes, &address, sizeof address);
  return id;
}

bool spans_hosts(const tutti_id_t& id) {
  return std::memcmp(id.bytes, Address{}.magic, sizeof Address::magic) == 0;
}

void meet_at(const tutti_id_t& id, Membership& membership, double timeout) {
  Address server;
  std::memcpy(static_cast<void*>(&server), id.bytes, sizeof server);
  const auto client = std::make_shared<Client>(server, membership, timeout);
  membership.bootstrap = {[](void* context, const void* mine, void* all, size_t bytes) {
                            return static_cast<Client*>(context)->start(mine, all, bytes);
                          },
                          [](void* context) { return static_cast<Client*>(context)->test(); },
                          client.get()};
  membership.bootstrap_context = client;
  membership.bootstrap_awaits = [raw = client.get()] { return raw->awaited(); };
}

}  // namespace tutti
