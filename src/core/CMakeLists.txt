target_sources(tutti_internal PRIVATE
  enqueue/arg_check.cpp enqueue/coll_enqueue.cpp enqueue/memory_type_vote.cpp enqueue/nvtx.cpp
  enqueue/p2p_connection.cpp enqueue/p2p_enqueue.cpp fault/exit_notice.cpp fault/flight_recorder.cpp
  fault/hang_report.cpp fault/parent_team.cpp fault/team_status.cpp ops/args.cpp ops/mismatch.cpp
  progress/block_budget.cpp progress/completion_event.cpp progress/graph_order.cpp
  progress/progress_thread.cpp transport/device.cpp route/selector.cpp route/sub_team.cpp
  team.cpp team_requests.cpp transport/epilogue.cpp transport/host_staging.cpp
  transport/host_staging_p2p.cpp transport/p2p_op.cpp transport/recv_queue.cpp
  transport/tag_matcher.cpp transport/team_topology.cpp)
