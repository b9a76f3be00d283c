// Rank 0 of two forms its team at a master on loopback, and the bytes are all that rank 1 says. As
// rank 1 has a connection already, nothing in them makes rank 0 open another.
#include <cstring>

#include "bootstrap/listener.h"
#include "core/team.h"
#include "tests/fuzz/targets.h"

namespace tutti::test {
namespace {

class Meeting {
 public:
  Meeting() {
    const linger at_once{1, 0};  // or closed connections would use up the ports
    line.pump();
    setsockopt(line.socket(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    team_.enqueue().start(*forming_, TUTTI_NO_STREAM);  // NOLINT(*-int-to-ptr)
  }
  Meeting(const Meeting&) = delete;
  Meeting& operator=(const Meeting&) = delete;
  ~Meeting() {
    team_.status().fail({TUTTI_ERROR_ABORTED, "the bytes have ended"});
    team_.close([] {});
  }

  // Once formed, it waits for rank 1, which makes it ask after that rank, compare their calls
  // and describe it.
  bool has_formed() try {
    if (!team_.enqueue().test(*forming_)) return false;
    team_.status().check_wait({"barrier", 1, 0.01}, 1, 1);
    return true;
  } catch (const Error& error) {
    return std::string_view(error.what()).starts_with("barrier");
  }

 private:
  static const IpAddress& master() {
    static const IpAddress at = Listener(std::array{*parse_address("127.0.0.1", 0)}).endpoints()[0];
    static const std::shared_ptr<Listener> kept = Listener::open(at);
    return at;
  }

  TeamOptions options() const {
    TeamOptions made;
    made.membership.size = 2;
    made.membership.key = key_;
    made.membership.master = Master{"127.0.0.1", master().port()};
    made.settings = read_settings();
    made.settings.interface = "lo";
    made.settings.log_level = LogLevel::off;
    made.tuning = read_tuning(default_platform().traits(), std::nullopt, std::nullopt);
    return made;
  }

  uint64_t key_ = random_word();
  Team team_{default_platform(), options()};
  OwnedRequest forming_ = team_.enqueue().new_team_op(CollOp::Kind::form);

 public:
  Connection line{master(), {.key = key_, .from = 1}, derive_secret({}, "")};
};

bool takes_messages(const std::string& bytes) {
  Meeting meeting;
  // Each has its length in front. Bytes that are not sealed would get no further than the
  // connection.
  for (std::string_view rest = bytes; rest.size() >= sizeof(uint32_t);) {
    uint32_t length = 0;
    std::memcpy(&length, rest.data(), sizeof length);
    const std::string_view message = rest.substr(sizeof length, length);
    meeting.line.send(message);
    rest.remove_prefix(sizeof length + message.size());
  }
  bool formed = false;
  for (int look = 0; look < 4; ++look) formed |= meeting.has_formed();
  return formed;
}

// A contact on another host, then rank 0's own words as if they were rank 1's, and rank 1's diary.
std::vector<std::string> conversation() {
  constexpr std::string_view kStep = "contacts";
  const std::array<uint32_t, 6> envelope = {0x74757474, 1, 2, 0, kStep.size(), 0};
  Meeting meeting;
  std::string said;
  const auto say = [&](std::string message) {
    std::memcpy(&message[sizeof envelope[0]], &envelope[1], sizeof envelope[1]);
    said += OobMessage::of<uint32_t>(message.size()).body + message;
    meeting.line.send(message);
  };
  const PeerAddress contact{.host = 1, .endpoint = *parse_address("127.0.0.1", 1)};
  say(OobMessage::of(envelope).body.append(kStep) + OobMessage::of(contact).body);
  for (int looks = 0, tries = 0; looks < 4 && tries < 1'000'000; ++tries) {
    looks += meeting.has_formed();
    meeting.line.pump();
    while (const auto message = meeting.line.receive()) say(*message);
  }
  const std::array<uint32_t, 6> answer = {envelope[0], 1, 2, 3, 0, 1};
  say(OobMessage::of(answer).body +
      OobMessage::of(RankRecord{.state = RankRecord::kPresent, .first = 1, .last = 2}).body);
  return {said};
}

}  // namespace

const FuzzTarget kRendezvousTarget{"rendezvous", takes_messages, conversation};

}  // namespace tutti::test
