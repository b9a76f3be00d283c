target_sources(tutti_internal PRIVATE
  enqueue/arg_check.cpp enqueue/coll_issuer.cpp enqueue/coll_launcher.cpp
  enqueue/coll_set_up.cpp enqueue/enqueue.cpp enqueue/launch_turn.cpp
  enqueue/memory_type_vote.cpp enqueue/p2p_connection.cpp enqueue/p2p_issuer.cpp
  enqueue/run_ahead.cpp
  fault/exit_notice.cpp fault/flight_recorder.cpp
  fault/hang_report.cpp fault/parent_team.cpp fault/survivors.cpp fault/team_status.cpp
  fault/wait_ledger.cpp fault/watchdog.cpp ops/args.cpp ops/even_call.cpp ops/fused_args.cpp
  ops/mismatch.cpp ops/scaled_call.cpp ops/uneven_call.cpp
  progress/block_budget.cpp progress/completion_event.cpp progress/graph_order.cpp
  progress/progress_thread.cpp route/routes.cpp route/selector.cpp route/start_vote.cpp
  route/shared_map.cpp route/sub_team.cpp team.cpp team_monitor.cpp
  transport/device.cpp transport/epilogue.cpp transport/host_staging.cpp
  transport/host_staging_p2p.cpp transport/nvtx.cpp transport/p2p_op.cpp transport/p2p_transport.cpp
  transport/piece_copier.cpp transport/piece_queue.cpp transport/pinned_slots.cpp
  transport/recv_queue.cpp transport/shared_stage.cpp transport/tag_matcher.cpp
  transport/team_topology.cpp)
