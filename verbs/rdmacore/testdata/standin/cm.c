// The stand-in's connection manager. Every address is local. It picks the device at
// this end, and only its port picks the peer.
#include <netinet/in.h>

#include "standin.h"

struct event {
	struct rdma_cm_event cm;
	char private[256];
	struct event *next;
};

struct event_channel {
	struct rdma_event_channel cm;
	struct event *first;
};

struct id {
	struct rdma_cm_id cm;
	struct id *peer, *next_listener;
	uint32_t qp_num;
	int ird, ord; // what the manager would give the QP
	int unacknowledged;
	bool connected;
};

static struct id *listeners;

// The port is in the same place in both families.
static in_port_t *port(struct sockaddr_storage *addr) { return &((struct sockaddr_in *)addr)->sin_port; }

static struct ibv_context *device_at(struct sockaddr_storage *addr)
{
	uint8_t *ip = (uint8_t *)&((struct sockaddr_in *)addr)->sin_addr;
	return shared_context(addr->ss_family == AF_INET && ip[0] == 127 && ip[1] < num_profiles ? ip[1] : 0);
}

static const struct profile *profile(struct id *id) { return PROFILE(id->cm.verbs); }
static int least(int a, int b) { return a < b ? a : b; }

// InfiniBand's messages have room for so much, and arrive padded (core/cm.c, core/cma.c).
enum { REQUEST_PRIVATE = 56, REPLY_PRIVATE = 196 };

static void report(struct id *id, unsigned type, int status, struct rdma_conn_param *param)
{
	struct event_channel *channel = (struct event_channel *)id->cm.channel;
	struct event *e = calloc(1, sizeof *e), **end = &channel->first;
	e->cm = (struct rdma_cm_event){.id = &id->cm, .event = type, .status = status};
	if (param) {
		memcpy(e->private, param->private_data, param->private_data_len);
		e->cm.conn = *param, e->cm.conn.private_data = e->private;
		if (!profile(id)->iwarp)
			e->cm.conn.private_data_len = type == RDMA_CM_EVENT_CONNECT_REQUEST ? REQUEST_PRIVATE : REPLY_PRIVATE;
	}
	while (*end)
		end = &(*end)->next;
	*end = e;
	eventfd_write(channel->cm.fd, 1);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	FAILS(NULL);
	struct event_channel *channel = make("event channel", sizeof *channel);
	channel->cm.fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	return &channel->cm;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	LOCKED;
	close(channel->fd);
	discard("event channel", channel);
}

int rdma_get_cm_event(struct rdma_event_channel *cm, struct rdma_cm_event **event)
{
	LOCKED;
	struct event_channel *channel = (struct event_channel *)cm;
	eventfd_t one;
	if (eventfd_read(cm->fd, &one))
		return -1;
	*event = &channel->first->cm;
	channel->first = channel->first->next;
	((struct id *)(*event)->id)->unacknowledged++;
	return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	LOCKED;
	((struct id *)event->id)->unacknowledged--;
	memset(event, 0, sizeof(struct event));
	free(event);
	return 0;
}

const char *rdma_event_str(unsigned type) { return "an event"; }

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *user, unsigned space)
{
	FAILS(-1);
	*id = make("id", sizeof(struct id));
	(*id)->channel = channel;
	return 0;
}

int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	LOCKED;
	rule(!((struct id *)id)->unacknowledged, "events are acknowledged before their ID moves");
	id->channel = channel;
	return 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	FAILS(-1);
	static in_port_t last = 1024;
	memcpy(&id->src, addr, sizeof id->src);
	if (!*port(&id->src))
		*port(&id->src) = htons(++last);
	id->verbs = device_at(&id->src), id->port_num = 1;
	return 0;
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *from, struct sockaddr *to, int timeout)
{
	FAILS(-1);
	memcpy(&id->dst, to, sizeof id->dst);
	struct sockaddr_storage source = id->dst;
	if (from)
		memcpy(&source, from, from->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6));
	*port(&source) = 0;
	rdma_bind_addr(id, (struct sockaddr *)&source);
	if (fault("no route"))
		report((struct id *)id, RDMA_CM_EVENT_ADDR_RESOLVED + 1, -ENODEV, NULL);
	else if (!fault("silence"))
		report((struct id *)id, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL);
	return 0;
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout)
{
	FAILS(-1);
	report((struct id *)id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL);
	return 0;
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	FAILS(-1);
	((struct id *)id)->next_listener = listeners;
	listeners = (struct id *)id;
	return 0;
}

// After cm_init_qp_init_attr and its like in core/cm.c, and iw_cm_init_qp_attr in core/iwcm.c.
int rdma_init_qp_attr(struct rdma_cm_id *cm, struct ibv_qp_attr *attr, int *mask)
{
	FAILS(-1);
	struct id *id = (struct id *)cm;
	*mask = IBV_QP_STATE;
	if (profile(id)->iwarp) {
		if (id->peer && attr->qp_state == IBV_QPS_RTS)
			*mask = 0;
	} else if (attr->qp_state == IBV_QPS_INIT) {
		*mask |= QP_ACCESS_FLAGS;
		attr->qp_access_flags = !id->peer ? 0 : IBV_ACCESS_REMOTE_WRITE | (id->ird ? IBV_ACCESS_REMOTE_READ : 0);
	} else if (attr->qp_state == IBV_QPS_RTR) {
		*mask |= QP_MAX_DEST_RD_ATOMIC, attr->max_dest_rd_atomic = id->ird;
	} else {
		*mask |= QP_MAX_RD_ATOMIC, attr->max_rd_atomic = id->ord;
	}
	return 0;
}

// take_limits follows ucma_valid_param in librdmacm/cma.c, which has the device's limits in
// 8 bits. 255 asks for the limit, and when accepting for no more than the peer has asked.
static bool take_limits(struct id *id, struct rdma_conn_param *param, bool accepts)
{
	uint8_t max_ird = profile(id)->max_ird, max_ord = reported_ord(profile(id));
	uint8_t ird = param->responder_resources, ord = param->initiator_depth;
	if ((ird != 255 && ird > max_ird) || (ord != 255 && ord > max_ord))
		return false;
	id->ird = ird != 255 ? ird : accepts ? least(id->ird, max_ird) : max_ird;
	id->ord = ord != 255 ? ord : accepts ? least(id->ord, max_ord) : max_ord;
	return profile(id)->iwarp || param->private_data_len <= (accepts ? REPLY_PRIVATE : REQUEST_PRIVATE);
}

static void tell(struct id *id, unsigned type, struct rdma_conn_param param, int responder_resources, int initiator_depth)
{
	param.responder_resources = responder_resources, param.initiator_depth = initiator_depth;
	report(id, type, 0, &param);
}

int rdma_connect(struct rdma_cm_id *cm, struct rdma_conn_param *param)
{
	FAILS(-1);
	struct id *id = (struct id *)cm, *listener = listeners;
	if (!take_limits(id, param, false))
		return errno = EINVAL, -1;
	while (listener && (*port(&listener->cm.src) != *port(&cm->dst) || profile(listener)->iwarp != profile(id)->iwarp))
		listener = listener->next_listener;
	if (!listener) {
		report(id, RDMA_CM_EVENT_REJECTED, profile(id)->iwarp ? -profile(id)->no_listener : 8, NULL);
		return 0;
	}
	if (profile(id)->ready_message && !id->ord)
		id->ord = 1; // the message is a Read (hw/cxgb4/cm.c, c4iw_connect; hw/irdma/cm.c, irdma_record_ird_ord)
	struct id *request = make("id", sizeof *request);
	request->cm = listener->cm, request->cm.dst = cm->src;
	request->peer = id, id->peer = request, id->qp_num = param->qp_num;
	const struct profile *p = profile(request);
	request->ird = id->ord, request->ord = id->ird;
	if (p->request != REQUEST_HAS_PEERS) // the drivers put their IRD where the peer's belongs
		request->ird = p->request == REQUEST_HAS_OWN_LIMITS ? p->max_ord : 0, request->ord = p->max_ird;
	tell(request, RDMA_CM_EVENT_CONNECT_REQUEST, *param, request->ird, request->ord);
	return 0;
}

static bool ready(struct id *id) { return rule(find_qp(id->qp_num)->state == IBV_QPS_RTS, "a QP is in RTS before the peer hears so"); }

static void join(struct id *id)
{
	struct qp *ours = find_qp(id->qp_num), *theirs = find_qp(id->peer->qp_num);
	ours->peer = theirs, theirs->peer = ours;
	id->connected = id->peer->connected = true;
	report(id, RDMA_CM_EVENT_ESTABLISHED, 0, NULL);
}

static void start_iwarp(struct id *id)
{
	struct qp *qp = find_qp(id->qp_num);
	qp->state = IBV_QPS_RTS, qp->access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE, qp->ird = id->ird, qp->ord = id->ord;
}

// On iWARP the drivers start both QPs, and there is no third message (core/cma.c, cma_iw_handler).
static int accept_iwarp(struct id *id, struct rdma_conn_param *param)
{
	struct id *peer = id->peer;
	const struct profile *p = profile(peer);
	if (!find_qp(peer->qp_num))
		return errno = ECONNRESET, -1;
	if (profile(id)->lowers_ord)
		id->ord = least(id->ord, peer->ird);
	// cxgb4 could go on up to its firmware's limit, which we take to be the one that it reports.
	if (id->ord > peer->ird && (p->insists_on_ird || id->ord > p->max_ird)) {
		report(peer, RDMA_CM_EVENT_REJECTED, -ECONNRESET, NULL);
		report(id, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
		peer->peer = id->peer = NULL;
		return 0;
	}
	if (id->ord > peer->ird)
		peer->ird = id->ord; // hw/cxgb4/cm.c, process_mpa_reply; sw/siw/siw_cm.c, siw_proc_mpareply
	peer->ord = least(peer->ord, id->ird);
	start_iwarp(id);
	start_iwarp(peer);
	find_qp(id->qp_num)->must_listen = !p->ready_message || !profile(id)->ready_message;
	join(id);
	if (p->reply == REPLY_HAS_NONE)
		tell(peer, RDMA_CM_EVENT_ESTABLISHED, *param, 0, 0);
	else if (p->reply == REPLY_SWAPPED)
		tell(peer, RDMA_CM_EVENT_ESTABLISHED, *param, peer->ord, peer->ird);
	else
		tell(peer, RDMA_CM_EVENT_ESTABLISHED, *param, peer->ird, peer->ord);
	return 0;
}

int rdma_accept(struct rdma_cm_id *cm, struct rdma_conn_param *param)
{
	FAILS(-1);
	struct id *id = (struct id *)cm, *peer = id->peer;
	if (!take_limits(id, param, true) || !peer)
		return errno = EINVAL, -1;
	id->qp_num = param->qp_num;
	if (profile(id)->iwarp)
		return accept_iwarp(id, param);
	if (!ready(id))
		return errno = EINVAL, -1;
	peer->ird = id->ord, peer->ord = id->ird; // core/cm.c, cm_rep_handler
	tell(peer, RDMA_CM_EVENT_CONNECT_RESPONSE, *param, peer->ird, peer->ord);
	return 0;
}

int rdma_establish(struct rdma_cm_id *cm)
{
	FAILS(-1);
	struct id *id = (struct id *)cm;
	if (profile(id)->iwarp || !id->peer || !find_qp(id->peer->qp_num) || !ready(id))
		return errno = EINVAL, -1;
	join(id->peer);
	return 0;
}

int rdma_disconnect(struct rdma_cm_id *cm)
{
	LOCKED;
	struct id *id = (struct id *)cm, *peer = id->peer;
	if (!peer)
		return 0;
	int rejected = profile(peer)->iwarp ? -profile(peer)->rejected : 28;
	// A request that is still in its listener's queue has no one to tell.
	if (peer->qp_num || id->qp_num == 0 || id->connected)
		report(peer, id->connected ? RDMA_CM_EVENT_DISCONNECTED : RDMA_CM_EVENT_REJECTED, id->connected ? 0 : rejected, NULL);
	peer->peer = id->peer = NULL;
	return 0;
}

int rdma_reject(struct rdma_cm_id *id, const void *private, uint8_t length) { return rdma_disconnect(id); }

int rdma_destroy_id(struct rdma_cm_id *cm)
{
	LOCKED;
	struct id *id = (struct id *)cm;
	rule(!id->unacknowledged, "every event is acknowledged");
	rdma_disconnect(cm);
	for (struct id **l = &listeners; *l; l = &(*l)->next_listener)
		if (*l == id) {
			*l = id->next_listener;
			for (struct event *e = ((struct event_channel *)cm->channel)->first; e; e = e->next)
				rdma_destroy_id(e->cm.id);
			break;
		}
	discard("id", id);
	return 0;
}
