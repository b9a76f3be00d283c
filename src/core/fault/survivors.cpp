#include "core/fault/survivors.h"

namespace tutti {

Survivors::Survivors(int rank, int size, Oob& oob, bool has_failed, double patience)
    : rank_(rank), size_(size), oob_(oob), has_failed_(has_failed), patience_(patience) {
  for (int each = 0; each < size_; ++each) {
    if (each != rank_) oob_.ask_about(each);
  }
}

void Survivors::check_not_left_behind(Oob& oob) {
  oob.announced_failure();  // reads all that has come
  if (const std::optional<int> other = oob.left_behind_by())
    fail(TUTTI_ERROR_PEER, "rank {} has gone on without this rank, which was cut off from it",
         *other);
}

std::optional<std::vector<int>> Survivors::poll() {
  // A rank that by then has not answered, nor left, nor is on a silent host, is only stopped.
  constexpr std::chrono::seconds kTimeToAnswer{3};
  check_not_left_behind(oob_);
  std::vector<int> reached;
  std::vector<int> cut_off;
  bool is_certain = true;
  for (int rank = 0; rank < size_; ++rank) {
    if (rank != rank_ && oob_.has_left(rank)) {
      if (oob_.left_in_silence(rank)) cut_off.push_back(rank);
      continue;
    }
    const double silence = oob_.silence_of(rank);
    if (silence > 0 && has_failed_) {
      cut_off.push_back(rank);
      is_certain &= silence >= patience_;
      continue;
    }
    reached.push_back(rank);
    const bool is_closing = rank != rank_ && oob_.has_left(rank, {});
    const bool may_answer = oob_.answer_about(rank).owed_since && silence == 0 &&
                            Clock::now() < asked_at_ + kTimeToAnswer;
    is_certain &= !is_closing && !may_answer;
  }
  if (!is_certain) return std::nullopt;
  if (has_failed_ && !cut_off.empty()) claim_job(reached, cut_off);
  return reached;
}

// Each side of a partition has at least the other side's ranks on its list of those that are cut
// off. So only one side can outnumber that list, or equal it and have the lowest rank.
void Survivors::claim_job(const std::vector<int>& reached, const std::vector<int>& cut_off) {
  if (reached.size() < cut_off.size() ||
      (reached.size() == cut_off.size() && cut_off.front() < reached.front())) {
    fail(TUTTI_ERROR_PEER,
         "rank {} is on a side of {} ranks, and is cut off from {}, such as rank {}; those may go "
         "on "
         "as the job, so this side must not",
         rank_, reached.size(), cut_off.size(), cut_off.front());
  }
  for (const int rank : cut_off) oob_.leave_behind(rank);
}

}  // namespace tutti
