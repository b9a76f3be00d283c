// Contexts and teams.
#include "handles.h"

using namespace tutti::ucc;

namespace {

// MPI lets ranks mix kinds of memory, and be late for as long as they like. The others use streams.
tutti_team_options_t options_for(const ucc_context& context) {
  tutti_team_options_t options = tutti_team_defaults();
  options.ucc_prefix = context.prefix.c_str();
  options.name = "ucc";
  options.flags = TUTTI_TEAM_RUN_AHEAD | TUTTI_TEAM_LAZY_CONNECT;
  if (context.serves_mpi())
    options.flags |= TUTTI_TEAM_MIXED_MEMORY | TUTTI_TEAM_NO_DEFAULT_TIMEOUT;
  return options;
}

void meet_through(OutOfBand& out_of_band, tutti_team_options_t& options) {
  options.bootstrap = out_of_band.bootstrap();
  options.rank = static_cast<int32_t>(out_of_band.oob.oob_ep);
  options.size = static_cast<int32_t>(out_of_band.oob.n_oob_eps);
}

uint64_t rank_at(const ucc_ep_map_t& map, uint64_t place) {
  switch (map.type) {
    case UCC_EP_MAP_STRIDED: return map.strided.start + place * map.strided.stride;
    case UCC_EP_MAP_CB: return map.cb.cb(place, map.cb.cb_ctx);
    case UCC_EP_MAP_ARRAY:
      return map.array.elem_size == sizeof(uint64_t)
                 ? static_cast<const uint64_t*>(map.array.map)[place]
                 : static_cast<const uint32_t*>(map.array.map)[place];
    default: return place;
  }
}

// Tutti matches calls by the order of their posts, and would mix up their data.
bool posts_in_any_order(const ucc_team_params_t& params) {
  return (params.mask & UCC_TEAM_PARAM_FIELD_ORDERING) != 0 &&
         (params.ordering == UCC_COLLECTIVE_POST_UNORDERED ||
          params.ordering == UCC_COLLECTIVE_INIT_AND_POST_UNORDERED);
}

// Destroying waits for the peers to end set-up. A program that only makes and frees communicators
// would do that in each MPI_Comm_free, while Open MPI stands still.
void destroy_once_set_up(std::unique_ptr<ucc_team> team) {
  constexpr size_t kMaxUnused = 16;
  ucc_context& context = *team->context;
  std::unique_lock lock(context.mutex);
  context.unused.push_back(std::move(team));
  while (!context.unused.empty() &&
         (context.unused.size() > kMaxUnused ||
          tutti_test(context.unused.front()->prepared.get()) != TUTTI_IN_PROGRESS)) {
    std::unique_ptr<ucc_team> oldest = std::move(context.unused.front());
    context.unused.pop_front();
    lock.unlock();
    oldest.reset();
    lock.lock();
  }
}

}  // namespace

tutti_bootstrap_t OutOfBand::bootstrap() {
  const auto start = [](void* context, const void* mine, void* all, size_t bytes) {
    auto& [oob, request] = *static_cast<OutOfBand*>(context);
    const ucc_status_t status =
        oob.allgather(const_cast<void*>(mine), all, bytes, oob.coll_info, &request);
    return status < 0 ? TUTTI_ERROR_SYSTEM : TUTTI_OK;
  };
  const auto test = [](void* context) {
    auto& [oob, request] = *static_cast<OutOfBand*>(context);
    const ucc_status_t status = oob.req_test(request);
    if (status > 0) return TUTTI_IN_PROGRESS;
    return oob.req_free(request) < 0 || status < 0 ? TUTTI_ERROR_SYSTEM : TUTTI_OK;
  };
  return {start, test, this};
}

// PyTorch's teams have allgathers of their own, so they need no team of everyone.
ucc_status_t ucc_context_create(ucc_lib_h lib_handle, const ucc_context_params_t* params,
                                ucc_context_config_h /*config*/, ucc_context_h* context) {
  return guarded([&] {
    auto made = std::make_unique<ucc_context>();
    made->prefix = lib_handle->prefix;
    if ((params->mask & UCC_CONTEXT_PARAM_FIELD_OOB) != 0 && made->prefix != "TORCH") {
      made->out_of_band.oob = params->oob;
      tutti_team_options_t options = options_for(*made);
      meet_through(made->out_of_band, options);
      options.name = "ucc context";
      tutti_team_t* everyone = nullptr;
      const ucc_status_t status = status_of(tutti_team_create(&options, &everyone));
      if (status != UCC_OK) return status;
      made->everyone.reset(everyone);
    }
    *context = made.release();
    return UCC_OK;
  });
}

// Tutti uses no work buffer, but OpenSHMEM allocates one of the size that it is told.
ucc_status_t ucc_context_get_attr(ucc_context_h /*context*/, ucc_context_attr_t* context_attr) {
  const uint64_t mask = context_attr->mask;
  if (mask & UCC_CONTEXT_ATTR_FIELD_TYPE) context_attr->type = UCC_CONTEXT_SHARED;
  if (mask & UCC_CONTEXT_ATTR_FIELD_SYNC_TYPE) context_attr->sync_type = UCC_SYNC_COLLECTIVES;
  if (mask & UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE)
    context_attr->global_work_buffer_size = sizeof(uint64_t);
  return answered(mask, UCC_CONTEXT_ATTR_FIELD_TYPE | UCC_CONTEXT_ATTR_FIELD_SYNC_TYPE |
                            UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE);
}

ucc_status_t ucc_context_destroy(ucc_context_h context) {
  delete context;
  return UCC_OK;
}

ucc_status_t ucc_team_create_post(ucc_context_h* contexts, uint32_t num_contexts,
                                  const ucc_team_params_t* team_params, ucc_team_h* new_team) {
  if (num_contexts != 1) return UCC_ERR_NOT_SUPPORTED;
  if (posts_in_any_order(*team_params)) {
    std::fputs("tutti: error: a UCC team with unordered posts is not supported\n", stderr);
    return UCC_ERR_NOT_SUPPORTED;
  }
  return guarded([&] {
    const uint64_t mask = team_params->mask;
    auto made = std::make_unique<ucc_team>();
    made->context = contexts[0];
    tutti_team_options_t options = options_for(*made->context);
    std::vector<int32_t> members;
    if ((mask & UCC_TEAM_PARAM_FIELD_OOB) != 0) {
      made->out_of_band.oob = team_params->oob;
      meet_through(made->out_of_band, options);
    } else if ((mask & UCC_TEAM_PARAM_FIELD_EP_MAP) != 0 && made->context->everyone) {
      const ucc_ep_map_t& map = team_params->ep_map;
      if (map.ep_num > TUTTI_MOST_RANKS) return UCC_ERR_NOT_SUPPORTED;
      for (uint64_t place = 0; place < map.ep_num; ++place)
        members.push_back(static_cast<int32_t>(rank_at(map, place)));
      options.parent = made->context->everyone.get();
      options.members = members.data();
      options.size = static_cast<int32_t>(members.size());
      options.tag = (mask & UCC_TEAM_PARAM_FIELD_ID) != 0 ? team_params->id : 0;
    } else {
      return UCC_ERR_NOT_SUPPORTED;
    }
    tutti_team_t* team = nullptr;
    tutti_request_t* formed = nullptr;
    const ucc_status_t status = status_of(tutti_team_create_async(&options, &team, &formed));
    if (status != UCC_OK) return status;
    made->size = options.size;
    made->team.reset(team);
    made->formed.reset(formed);
    // A first call would do that only together with the peers', and so could not run ahead.
    tutti_request_t* prepared = nullptr;
    const ucc_status_t preparing =
        status_of(tutti_team_prepare_async(team, TUTTI_MEMORY_HOST, &prepared));
    made->prepared.reset(prepared);
    if (preparing != UCC_OK) return preparing;
    *new_team = made.release();
    return UCC_OK;
  });
}

// In UCC a team from a map needs no word from its peers. Open MPI counts on that: its threads make
// their teams one at a time, in an order that differs between ranks. Calls wait for such a team.
ucc_status_t ucc_team_create_test(ucc_team_h team) {
  const ucc_status_t status = status_of(tutti_test(team->formed.get()));
  return status == UCC_INPROGRESS && !team->out_of_band.oob.allgather ? UCC_OK : status;
}

// A failure was reported by the calls that it struck. While some still run, the caller has to go on
// with its own progress, which a peer may need before it can take part.
ucc_status_t ucc_team_destroy(ucc_team_h team) {
  if (team->running > 0) ucc_context_progress(team->context);
  if (team->running > 0) return UCC_INPROGRESS;
  std::unique_ptr<ucc_team> owned(team);
  if (team->has_calls || team->out_of_band.oob.allgather) return UCC_OK;
  return guarded([&] {
    destroy_once_set_up(std::move(owned));
    return UCC_OK;
  });
}

ucc_status_t ucc_team_get_attr(ucc_team_h team, ucc_team_attr_t* team_attr) {
  const uint64_t mask = team_attr->mask;
  if (mask & UCC_TEAM_ATTR_FIELD_EP) team_attr->ep = tutti_team_rank(team->team.get());
  if (mask & UCC_TEAM_ATTR_FIELD_SIZE) team_attr->size = team->size;
  if (mask & UCC_TEAM_ATTR_FIELD_POST_ORDERING) team_attr->ordering = UCC_COLLECTIVE_POST_ORDERED;
  if (mask & UCC_TEAM_ATTR_FIELD_EP_RANGE) team_attr->ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
  if (mask & UCC_TEAM_ATTR_FIELD_SYNC_TYPE) team_attr->sync_type = UCC_SYNC_COLLECTIVES;
  return answered(mask, UCC_TEAM_ATTR_FIELD_EP | UCC_TEAM_ATTR_FIELD_SIZE |
                            UCC_TEAM_ATTR_FIELD_POST_ORDERING | UCC_TEAM_ATTR_FIELD_EP_RANGE |
                            UCC_TEAM_ATTR_FIELD_SYNC_TYPE);
}
