/* Tutti: collective communication for GPUs and hosts.
 *
 *   tutti_team_t* team;
 *   tutti_team_create(NULL, &team);
 *   tutti_allgather(team, in, out, count, TUTTI_FLOAT32, TUTTI_NO_STREAM);
 *   tutti_team_destroy(team);
 *
 * Every function is thread-safe. Structs that begin with `struct_size` may grow at their end:
 * make them with the inline functions beside them. docs/api.md is the manual.
 */
#ifndef TUTTI_TUTTI_H
#define TUTTI_TUTTI_H

/* NOLINTBEGIN(modernize-*, performance-no-int-to-ptr, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define TUTTI_VERSION_MAJOR 0
#define TUTTI_VERSION_MINOR 1
#define TUTTI_VERSION_PATCH 0

#define TUTTI_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define TUTTI_ENUM(name) enum name : int32_t
extern "C" {
#else
#define TUTTI_ENUM(name) enum name
#endif

/* ---- Statuses ---- */

typedef TUTTI_ENUM(tutti_status){
    TUTTI_OK = 0,
    TUTTI_IN_PROGRESS = 1,        /* from tutti_test alone */
    TUTTI_ERROR_ARGUMENT = -1,    /* nothing was started and no buffer was touched */
    TUTTI_ERROR_SETTING = -2,     /* a bad variable, tune string or file */
    TUTTI_ERROR_UNSUPPORTED = -3, /* no transport can run this; the same on all ranks */
    TUTTI_ERROR_TIMEOUT = -4,     /* a deadline passed */
    TUTTI_ERROR_MISMATCH = -5,    /* ranks disagree on a call or a setting */
    TUTTI_ERROR_PEER = -6,        /* another rank died, left or aborted */
    TUTTI_ERROR_ABORTED = -7,     /* tutti_team_abort was called on this rank */
    TUTTI_ERROR_SYSTEM = -8,      /* the operating system or CUDA refused */
} tutti_status_t;

/* The sentence for this thread's latest error; valid until its next one. */
TUTTI_API const char* tutti_last_error(void);
TUTTI_API const char* tutti_status_name(tutti_status_t status);
/* The loaded library's version, as "0.1.0". */
TUTTI_API const char* tutti_version(void);

/* ---- Vocabulary. Each list counts from 0 without gaps; past its end the name is NULL. ---- */

/* TUTTI_SEND and TUTTI_RECV are messages: they involve only this rank and the call's `peer`. */
typedef TUTTI_ENUM(tutti_collective){
    TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_ALLREDUCE,      TUTTI_ALLTOALL,
    TUTTI_ALLTOALLV, TUTTI_BARRIER,    TUTTI_BCAST,          TUTTI_GATHER,
    TUTTI_GATHERV,   TUTTI_REDUCE,     TUTTI_REDUCE_SCATTER, TUTTI_REDUCE_SCATTERV,
    TUTTI_SCATTER,   TUTTI_SCATTERV,   TUTTI_SEND,           TUTTI_RECV,
} tutti_collective_t;

typedef TUTTI_ENUM(tutti_type){
    TUTTI_UINT8,   TUTTI_INT8,    TUTTI_UINT16,      TUTTI_INT16,       TUTTI_UINT32,
    TUTTI_INT32,   TUTTI_UINT64,  TUTTI_INT64,       TUTTI_FLOAT16,     TUTTI_BFLOAT16,
    TUTTI_FLOAT32, TUTTI_FLOAT64, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2,
} tutti_type_t;

/* TUTTI_SCALED_SUM is the sum of each input times the call's `scale`. */
typedef TUTTI_ENUM(tutti_op){
    TUTTI_SUM, TUTTI_PROD, TUTTI_MIN,  TUTTI_MAX, TUTTI_AVG,  TUTTI_LAND,
    TUTTI_LOR, TUTTI_LXOR, TUTTI_BAND, TUTTI_BOR, TUTTI_BXOR, TUTTI_SCALED_SUM,
} tutti_op_t;

typedef TUTTI_ENUM(tutti_memory){
    TUTTI_MEMORY_DETECT, /* ask the driver */
    TUTTI_MEMORY_HOST,
    TUTTI_MEMORY_CUDA, /* anything that the team's GPU can address */
    TUTTI_MEMORY_CUDA_MANAGED,
} tutti_memory_t;

TUTTI_API const char* tutti_collective_name(tutti_collective_t collective);
TUTTI_API const char* tutti_type_name(tutti_type_t type);
TUTTI_API const char* tutti_op_name(tutti_op_t op);
TUTTI_API const char* tutti_memory_name(tutti_memory_t memory);
/* Bytes in one element; 0 for an unknown type. */
TUTTI_API size_t tutti_type_size(tutti_type_t type);

/* A cudaStream_t. NULL is CUDA's default stream, so "no stream" has a value of its own. */
typedef struct CUstream_st* tutti_stream_t;
#define TUTTI_NO_STREAM ((tutti_stream_t)(intptr_t)-1)

/* In place of a buffer's address: that side of the call lies within the other buffer. */
#define TUTTI_IN_PLACE ((void*)(intptr_t)-1)

/* In place of a timeout in seconds: wait for ever. A timeout of 0 takes the default. */
#define TUTTI_NO_TIMEOUT (-1.0)

/* ---- Teams ---- */

typedef struct tutti_team tutti_team_t;
typedef struct tutti_request tutti_request_t;

/* In this release. A later one may allow more, so size arrays by tutti_team_size. */
#define TUTTI_MOST_RANKS 1024

/* Names one team. One rank makes it and hands it to the others, which are on its host. */
typedef struct tutti_id {
  unsigned char bytes[128];
} tutti_id_t;

TUTTI_API tutti_status_t tutti_id_create(tutti_id_t* id);

/* The caller's own allgather, used only while the team forms, one at a time, and only on a thread
 * that is inside a Tutti function. `start` begins to gather `bytes` from each rank into `all`.
 * `test` returns TUTTI_IN_PROGRESS until that has ended, and is NULL if `start` blocks. Neither may
 * call Tutti on the same team. `context` has to last until the team has formed or is destroyed. */
typedef struct tutti_bootstrap {
  tutti_status_t (*start)(void* context, const void* mine, void* all, size_t bytes);
  tutti_status_t (*test)(void* context);
  void* context;
} tutti_bootstrap_t;

/* Admit only reductions whose bits do not depend on the message's size. */
#define TUTTI_TEAM_REPRODUCIBLE UINT64_C(1)
/* Ranks may pass host and device buffers to one call. Calls then take no stream. */
#define TUTTI_TEAM_MIXED_MEMORY UINT64_C(2)
/* Calls have no deadline unless an option or TUTTI_TIMEOUT gives one. */
#define TUTTI_TEAM_NO_DEFAULT_TIMEOUT UINT64_C(4)

typedef struct tutti_team_options {
  size_t struct_size;
  uint64_t flags; /* TUTTI_TEAM_*; the same on all ranks */

  /* Who is in the team: at most one of `id`, `bootstrap` and `parent`. With none of them, the
   * launcher's environment says. */
  const tutti_id_t* id;        /* with `rank` and `size` */
  tutti_bootstrap_t bootstrap; /* with `rank` and `size` */
  tutti_team_t* parent;        /* with `members` and `size`; only the members call */
  const int32_t* members;      /* the parent's ranks, in their new order */
  uint64_t tag;                /* tells apart teams of the same members that form at once */
  int32_t rank;
  int32_t size;

  int32_t device;         /* a CUDA ordinal, or -1 for the GPU of the first device call */
  int32_t max_sms;        /* 0 for TUTTI_MAX_SMS */
  double timeout;         /* seconds; 0 for TUTTI_TIMEOUT */
  const char* name;       /* for messages */
  const char* transports; /* in place of TUTTI_TLS */
  const char* tune;       /* over the environment's, as "cuda=allgather:@ring; shm=0" */
  const char* ucc_prefix; /* as "OMPI": OMPI_UCC_TLS is read ahead of UCC_TLS, and so on */

  /* Called again and again while a Tutti function waits on the caller's thread. It may use other
   * teams. */
  void (*progress)(void* context);
  void* progress_context;

  /* Called once, on any thread, when the team fails: after the peers have been told, and before any
   * stream gets past one of the team's calls or any function reports the failure. So a program that
   * ends itself here sees nothing that a failed call has left. Of the team's functions it may call
   * only tutti_team_record. */
  void (*on_failure)(void* context, tutti_status_t status, const char* message);
  void* failure_context;
} tutti_team_options_t;

static inline tutti_team_options_t tutti_team_defaults(void) {
  tutti_team_options_t options;
  memset(&options, 0, sizeof options);
  options.struct_size = sizeof options;
  options.device = -1;
  return options;
}

/* Waits for all ranks. `options` may be NULL. */
TUTTI_API tutti_status_t tutti_team_create(const tutti_team_options_t* options,
                                           tutti_team_t** team);
/* Returns at once. The team takes calls straight away, and `formed` ends when all ranks came. */
TUTTI_API tutti_status_t tutti_team_create_async(const tutti_team_options_t* options,
                                                 tutti_team_t** team, tutti_request_t** formed);
/* Collective over `parent`. Ranks of one `color` form a team, ordered by `key` and then by rank. A
 * negative color gives NULL. `options` may be NULL, and does not say who is in the team. */
TUTTI_API tutti_status_t tutti_team_split(tutti_team_t* parent, int32_t color, int32_t key,
                                          const tutti_team_options_t* options, tutti_team_t** team);
/* Collective. Sets up now what calls on `memory` would set up at first use, as capture needs. */
TUTTI_API tutti_status_t tutti_team_prepare(tutti_team_t* team, tutti_memory_t memory);
/* Waits for the calls issued so far and for the threads that are in them, then frees the team
 * whatever it returns. Abort first to end those calls. New calls are refused. NULL is harmless. */
TUTTI_API tutti_status_t tutti_team_destroy(tutti_team_t* team);
/* Fails the team on all ranks: its calls end and its streams drain. */
TUTTI_API tutti_status_t tutti_team_abort(tutti_team_t* team);
/* TUTTI_OK, or the error that failed the team. Never waits. */
TUTTI_API tutti_status_t tutti_team_status(const tutti_team_t* team);
/* The ranks that have neither died nor destroyed the team, in order, as `options.members` takes
 * them. `ranks` has room for the team's size. Across hosts it may wait for some seconds. */
TUTTI_API tutti_status_t tutti_team_survivors(const tutti_team_t* team, int32_t* ranks,
                                              int32_t* count);
/* Writes this rank's last calls as JSON into `folder`, or with NULL into TUTTI_RECORD_DIR. Works
 * while another thread waits, and after a failure. */
TUTTI_API tutti_status_t tutti_team_record(const tutti_team_t* team, const char* folder);
/* -1 for a NULL team. */
TUTTI_API int32_t tutti_team_rank(const tutti_team_t* team);
TUTTI_API int32_t tutti_team_size(const tutti_team_t* team);
/* What the latest call was given to, as "cuda/packet"; "" before the first. Lives with the team. */
TUTTI_API const char* tutti_team_last_choice(const tutti_team_t* team);

/* ---- Calls ---- */

typedef struct tutti_buffer {
  void* data;
  int64_t count;                /* elements in the whole buffer; unused beside `counts` */
  const int64_t* counts;        /* on the uneven side of a v-collective: elements for each rank */
  const int64_t* displacements; /* in elements from `data`; NULL packs the blocks in rank order */
  tutti_type_t type;
  tutti_memory_t memory; /* a hint, which is trusted */
} tutti_buffer_t;

/* For alltoallv on a GPU: `counts` and `displacements` are in device memory, and are read each time
 * the call runs. Each buffer's `count` is then the most that it holds. Counts that do not fit fail
 * the team, with TUTTI_ERROR_MISMATCH. The same on all ranks. */
#define TUTTI_CALL_DEVICE_COUNTS 1U

typedef struct tutti_call_spec {
  size_t struct_size;
  tutti_collective_t collective;
  tutti_op_t op;
  int32_t root;
  int32_t peer;   /* to which `input` is sent, or from which `output` is received */
  int32_t tag;    /* of a message; not negative */
  uint32_t flags; /* TUTTI_CALL_* */
  double scale;   /* for TUTTI_SCALED_SUM; the same on all ranks */
  double timeout; /* seconds; 0 for the team's */
  tutti_buffer_t input;
  tutti_buffer_t output;
} tutti_call_t;

static inline tutti_call_t tutti_call_of(tutti_collective_t collective) {
  tutti_call_t call;
  memset(&call, 0, sizeof call);
  call.struct_size = sizeof call;
  call.collective = collective;
  return call;
}

/* With TUTTI_NO_STREAM, returns when the result is in place; it waits for no stream, so the
 * buffers have to be ready. With a stream, returns when the call is queued on it; if it
 * fails later, it fills what it would have received with all-ones bytes. */
TUTTI_API tutti_status_t tutti_call(tutti_team_t* team, const tutti_call_t* call,
                                    tutti_stream_t stream);

/* Checks `count` calls and keeps a copy of them, host arrays included, for each start. They are
 * collectives, which run in order, or messages, which run together and so cannot deadlock. Involves
 * no other rank. */
TUTTI_API tutti_status_t tutti_prepare(tutti_team_t* team, const tutti_call_t* calls, size_t count,
                                       tutti_request_t** request);
/* Starts a request that is new or has ended. With TUTTI_NO_STREAM it waits for no peer, but for
 * set-up once the team has calls in a graph. */
TUTTI_API tutti_status_t tutti_start(tutti_request_t* request, tutti_stream_t stream);
/* TUTTI_IN_PROGRESS, TUTTI_OK or an error. */
TUTTI_API tutti_status_t tutti_test(tutti_request_t* request);
TUTTI_API tutti_status_t tutti_wait(tutti_request_t* request);
/* A running request still runs to its end. May follow its team's destruction. NULL is harmless. */
TUTTI_API void tutti_request_free(tutti_request_t* request);

/* Shorthands for tutti_call. `count` is the elements in one rank's input, or in the message. */
TUTTI_API tutti_status_t tutti_allgather(tutti_team_t* team, const void* input, void* output,
                                         int64_t count, tutti_type_t type, tutti_stream_t stream);
TUTTI_API tutti_status_t tutti_allreduce(tutti_team_t* team, const void* input, void* output,
                                         int64_t count, tutti_type_t type, tutti_op_t op,
                                         tutti_stream_t stream);
TUTTI_API tutti_status_t tutti_alltoallv(tutti_team_t* team, const void* input,
                                         const int64_t* input_counts,
                                         const int64_t* input_displacements, void* output,
                                         const int64_t* output_counts,
                                         const int64_t* output_displacements, tutti_type_t type,
                                         tutti_stream_t stream);
TUTTI_API tutti_status_t tutti_barrier(tutti_team_t* team, tutti_stream_t stream);
/* A send may wait for its receive, which has the same count, type and tag. */
TUTTI_API tutti_status_t tutti_send(tutti_team_t* team, const void* input, int64_t count,
                                    tutti_type_t type, int32_t peer, int32_t tag,
                                    tutti_stream_t stream);
TUTTI_API tutti_status_t tutti_recv(tutti_team_t* team, void* output, int64_t count,
                                    tutti_type_t type, int32_t peer, int32_t tag,
                                    tutti_stream_t stream);

/* ---- For front ends that have no CUDA of their own ---- */

/* Pinned memory counts as the host's. Starts neither CUDA nor a context. */
TUTTI_API tutti_memory_t tutti_memory_of(const void* data);

typedef struct tutti_piece {
  void* to;
  const void* from; /* does not overlap `to` */
  size_t bytes;
} tutti_piece_t;

/* Copies between any kinds of memory, in order. Waits for the copies, and for no other stream. */
TUTTI_API tutti_status_t tutti_copy(const tutti_piece_t* pieces, size_t count);

/* Whether TUTTI_STATS is on. */
TUTTI_API int tutti_statistics_wanted(void);

/* ---- Registered buffers: optional. A large call whose buffers all ranks have registered moves
 * straight between them. ---- */

typedef struct tutti_registration tutti_registration_t;

/* Device memory that can be registered, and that stays valid for the peers if its owner dies. A
 * `device` of -1 is the current one. */
TUTTI_API tutti_status_t tutti_alloc(int32_t device, size_t bytes, void** data);
/* No GPU work may still use it. NULL is harmless. */
TUTTI_API tutti_status_t tutti_free(void* data);

/* Collective. Each rank gives a range inside one block from cudaMalloc or tutti_alloc. If any
 * rank's cannot be shared, all get TUTTI_ERROR_UNSUPPORTED, and calls on the buffers work as
 * before. */
TUTTI_API tutti_status_t tutti_register(tutti_team_t* team, void* data, size_t bytes,
                                        tutti_registration_t** registration);
/* Collective. Comes before the memory is freed. Destroying the team ends its registrations too. */
TUTTI_API tutti_status_t tutti_deregister(tutti_team_t* team, tutti_registration_t* registration);
/* Where this rank's own kernels find the range of `rank`; NULL if they have no link to it. */
TUTTI_API void* tutti_peer_pointer(const tutti_registration_t* registration, int32_t rank);

/* ---- Reports ---- */

typedef TUTTI_ENUM(tutti_topic){
    TUTTI_TOPIC_TOPOLOGY,      /* for people */
    TUTTI_TOPIC_TOPOLOGY_FILE, /* the JSON that TUTTI_TOPOLOGY_FILE loads */
    TUTTI_TOPIC_SETTINGS,
    TUTTI_TOPIC_SCORE_MAP, /* what wins where, and why each other candidate lost */
    TUTTI_TOPIC_RECORDS,   /* which rank diverged, and where */
    /* For programs: each "transport/algorithm" that can run the query's call with some type and op,
     * one a line, best first. Empty if none can, as on device memory before the team has used a
     * GPU. */
    TUTTI_TOPIC_CANDIDATES,
    /* The head of a file for TUTTI_TUNE_FILE: its version, and the team's topology. Lines of the
     * form "transport = tune string" may follow it. */
    TUTTI_TOPIC_TUNE_FILE,
    TUTTI_TOPIC_CHOICE, /* for people: what would run the query's call, and why not the others */
    TUTTI_TOPIC_ADVICE, /* for people: what is costing the team speed, and what to do */
} tutti_topic_t;

typedef struct tutti_query {
  size_t struct_size;
  tutti_topic_t topic;
  /* A report on a team is on `team`, or else on an imagined one: `ranks` processes (0 for one a
   * GPU) dealt over the topology's GPUs, under MPS if `mps` is not 0. */
  int32_t ranks;
  tutti_team_t* team;
  const char* topology_file; /* NULL for TUTTI_TOPOLOGY_FILE, or else this machine */
  int32_t mps;
  int32_t reserved;           /* must be 0 */
  const char* const* records; /* files of tutti_team_record, or their folders; NULL ends the list */

  /* The call that TUTTI_TOPIC_CANDIDATES and TUTTI_TOPIC_CHOICE ask about. */
  tutti_collective_t collective;
  tutti_memory_t memory; /* not TUTTI_MEMORY_DETECT */
  uint64_t bytes;        /* its size as tune strings count it: see docs/tuning.md */
} tutti_query_t;

static inline tutti_query_t tutti_query_of(tutti_topic_t topic) {
  tutti_query_t query;
  memset(&query, 0, sizeof query);
  query.struct_size = sizeof query;
  query.topic = topic;
  return query;
}

/* `*text` is valid until this thread's next report. Involves no other rank. */
TUTTI_API tutti_status_t tutti_report(const tutti_query_t* query, const char** text);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-no-int-to-ptr, readability-identifier-naming) */

#endif
