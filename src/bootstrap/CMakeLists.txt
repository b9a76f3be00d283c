target_sources(tutti_internal PRIVATE
  allgather.cpp ancestry.cpp connection.cpp dial.cpp duplicate_rank.cpp id_server.cpp interfaces.cpp
  ip_address.cpp launcher.cpp listener.cpp master.cpp membership.cpp network.cpp oob.cpp
  oob_endpoint.cpp pmi.cpp pmix.cpp private_socket.cpp secret.cpp unix_socket.cpp watch_socket.cpp)
target_link_libraries(tutti_internal PRIVATE tutti_nettle)
