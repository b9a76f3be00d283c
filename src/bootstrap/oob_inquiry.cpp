// How Oob finds whether a rank lives, and asks after one on another host.
#include <utility>

#include "bootstrap/oob.h"

namespace tutti {

Oob::Presence Oob::presence_of(int rank) {
  const std::scoped_lock lock(mutex_);
  const Peer& peer = peers_[rank];
  if (network_ && (hosts_ > 1 || (peer.spoke && peer.heard == 0))) {
    Connection& line = network_->line_to(rank);
    // Its last data may be on another connection, and need sending again.
    if (line.ended_before(std::chrono::seconds(1))) return Presence::gone;
    return line.is_silent() ? Presence::silent : Presence::there;
  }
  return unix_socket_ && peer.heard > 0 && !unix_socket_->is_open(rank) ? Presence::gone
                                                                        : Presence::there;
}

bool Oob::has_spoken(int rank) {
  const std::scoped_lock lock(mutex_);
  return peers_[rank].spoke;
}

bool Oob::is_absent(int rank) {
  const std::scoped_lock lock(mutex_);
  return hosts_ == 1 && unix_socket_ && rank != rank_ && !peers_[rank].spoke &&
         !unix_socket_->is_open(rank);
}

void Oob::say_awaited(int rank) {
  const std::scoped_lock lock(mutex_);
  if (!unix_socket_ || hosts_ > 1 || std::exchange(peers_[rank_].awaits, rank) == rank) return;
  const std::string message = pack(kAwaits, rank, "", "");
  for (int each = 0; each < size_; ++each) {
    if (peers_[each].heard > 0 && each != rank) unix_socket_->try_send(each, message);
  }
}

int Oob::awaited_by(int rank) {
  const std::scoped_lock lock(mutex_);
  return peers_[rank].awaits;
}

void Oob::answer_by(std::function<std::string(int)> answer) {
  const std::scoped_lock lock(mutex_);
  answer_ = std::move(answer);
}

// For a rank that is stopped, the next one on its host can answer.
void Oob::ask_about(int rank) {
  const std::scoped_lock lock(mutex_);
  if (!network_ || hosts_ == 1) return;
  const std::string question = pack(kQuestion, rank, "", "");
  network_->send(rank, question);
  const auto now = std::chrono::steady_clock::now();
  auto& owed_since = peers_[rank].answer.owed_since;
  if (!owed_since) owed_since = now;
  if (now - *owed_since < std::chrono::milliseconds(500)) return;
  for (int other = (rank + 1) % size_; other != rank; other = (other + 1) % size_) {
    if (other != rank_ && peers_[other].host == peers_[rank].host)
      return network_->send(other, question);
  }
}

void Oob::say_farewell() {
  if (hosts_ == 1) return;
  const std::scoped_lock lock(mutex_);
  if (network_ && answer_) network_->send_to_connected(pack(kFarewell, rank_, "", answer_(rank_)));
}

Oob::Answer Oob::answer_about(int rank) {
  const std::scoped_lock lock(mutex_);
  return peers_[rank].answer;
}

void Oob::file_inquiry(int kind, int from, uint32_t about, std::string body) {
  if (about >= peers_.size() || hosts_ == 1) return;
  if (kind == kQuestion) {
    const std::string answer = answer_ ? answer_(static_cast<int>(about)) : "";
    if (!answer.empty()) network_->send(from, pack(kAnswer, about, "", answer));
    return;
  }
  Answer& answer = peers_[about].answer;
  if (kind > kFarewell || answer.is_last) return;
  answer.body = std::move(body);
  answer.at = std::chrono::steady_clock::now();
  answer.is_last = kind == kFarewell;
  if (std::cmp_equal(from, about)) answer.owed_since.reset();
}

}  // namespace tutti
