target_sources(tutti_internal PRIVATE
  ancestry.cpp connection.cpp id_server.cpp ip_address.cpp launcher.cpp listener.cpp membership.cpp
  network.cpp oob.cpp oob_endpoint.cpp pmix.cpp private_socket.cpp duplicate_rank.cpp
  unix_socket.cpp)
