// What sets one kind of device apart. profiles.c has the values and their sources.
#include <stdbool.h>
#include <stdint.h>

struct profile {
	const char *name; // of the device too
	uint32_t vendor, part;

	// What ibv_query_device reports.
	unsigned window_flags;
	int max_mw, max_qp_wr, max_cqe, max_ird, max_ord;

	// Queues.
	uint32_t max_sge, max_inline;
	bool trims_queues; // a queue that is too long is made shorter, not refused
	uint32_t send_queue_bytes; // if entries have mlx5's sizes, the most that they take together
	bool refuses_after_error; // a post to a failed QP is refused, not flushed

	// Requests.
	unsigned lacks; // a bit for each opcode that ibv_post_send refuses
	int refusal; // what it then returns, which need not be a positive errno
	bool fences_only_sends;
	uint32_t copies_receives; // up to this length the library does, and takes the receive's address for a pointer
	bool hides_invalidation; // a completion does not tell of the key that a Send killed

	// Keys.
	enum { NO_WINDOW_CALLS, ONLY_TYPE_1, WINDOWS } windows;
	enum {
		ZERO_BASED_WORKS,
		ZERO_BASED_IGNORED, // the window has the address all the same
		ZERO_BASED_LOSES_OFFSET, // the window starts where its MR does
	} zero_based;
	enum {
		IOVA_WORKS,
		IOVA_IGNORED, // the MR has the process's address all the same
		IOVA_NEEDS_LOW_BITS, // those of the address, up to the largest page
	} iova;
	bool local_invalidation_is_void; // it succeeds, and the key lives on
	bool loose_windows; // access is checked against the MR's bounds, not the window's
	bool peer_invalidates_mrs;
	bool sleeps; // for a firmware command in each registration and deregistration
	bool signatures;

	// iWARP.
	bool iwarp;
	bool sink_needs_remote_write;
	bool ready_message; // of RFC 6581. Without it the accepting side may not speak first
	int no_listener, rejected; // the errno in each RDMA_CM_EVENT_REJECTED
	// The Read limits in a CONNECT_REQUEST event, and in the event that answers rdma_connect.
	enum { REQUEST_HAS_PEERS, REQUEST_HAS_OWN_IRD, REQUEST_HAS_OWN_LIMITS } request;
	enum { REPLY_AS_INFINIBAND, REPLY_SWAPPED, REPLY_HAS_NONE } reply;
	bool lowers_ord; // to the peer's IRD, as it accepts
	bool insists_on_ird; // it hangs up on a reply whose ORD is above its own IRD
};

extern const struct profile profiles[];
extern const int num_profiles;
