// The stand-in's connection manager. Every address is local, and only ports count.
#include <netinet/in.h>

#include "standin.h"

struct event {
	struct rdma_cm_event cm;
	char private[56];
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
	int unacknowledged;
	bool connected;
};

static struct ibv_device device = {.name = "standin0", .dev_path = "/"};
static struct ibv_context shared = {.device = &device};
static struct id *listeners;

// The port is in the same place in both families.
static in_port_t *port(struct sockaddr_storage *addr) { return &((struct sockaddr_in *)addr)->sin_port; }

static void report(struct id *id, unsigned type, int status, struct rdma_conn_param *param)
{
	struct event_channel *channel = (struct event_channel *)id->cm.channel;
	struct event *e = calloc(1, sizeof *e), **end = &channel->first;
	e->cm = (struct rdma_cm_event){.id = &id->cm, .event = type, .status = status};
	if (param) {
		memcpy(e->private, param->private_data, param->private_data_len);
		e->cm.conn = (struct rdma_conn_param){
			.private_data = e->private, .private_data_len = sizeof e->private,
			.responder_resources = param->initiator_depth, .initiator_depth = param->responder_resources,
		};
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
	id->verbs = &shared, id->port_num = 1;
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

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask)
{
	FAILS(-1);
	*mask = IBV_QP_STATE;
	return 0;
}

int rdma_connect(struct rdma_cm_id *cm, struct rdma_conn_param *param)
{
	FAILS(-1);
	struct id *id = (struct id *)cm, *listener = listeners;
	while (listener && *port(&listener->cm.src) != *port(&cm->dst))
		listener = listener->next_listener;
	if (!listener) {
		report(id, RDMA_CM_EVENT_REJECTED, 8, NULL);
		return 0;
	}
	struct id *request = make("id", sizeof *request);
	request->cm = listener->cm, request->cm.dst = cm->src;
	request->peer = id, id->peer = request, id->qp_num = param->qp_num;
	report(request, RDMA_CM_EVENT_CONNECT_REQUEST, 0, param);
	return 0;
}

static bool ready(struct id *id) { return rule(find_qp(id->qp_num)->state == IBV_QPS_RTS, "a QP is in RTS before the peer hears so"); }

int rdma_accept(struct rdma_cm_id *cm, struct rdma_conn_param *param)
{
	FAILS(-1);
	struct id *id = (struct id *)cm;
	id->qp_num = param->qp_num;
	if (!id->peer || !ready(id))
		return errno = EINVAL, -1;
	report(id->peer, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, param);
	return 0;
}

int rdma_establish(struct rdma_cm_id *cm)
{
	FAILS(-1);
	struct id *id = (struct id *)cm;
	if (!id->peer || !find_qp(id->peer->qp_num) || !ready(id))
		return errno = EINVAL, -1;
	struct qp *ours = find_qp(id->qp_num), *theirs = find_qp(id->peer->qp_num);
	ours->peer = theirs, theirs->peer = ours;
	id->connected = id->peer->connected = true;
	report(id->peer, RDMA_CM_EVENT_ESTABLISHED, 0, NULL);
	return 0;
}

int rdma_disconnect(struct rdma_cm_id *cm)
{
	LOCKED;
	struct id *id = (struct id *)cm, *peer = id->peer;
	if (!peer)
		return 0;
	// A request that is still in its listener's queue has no one to tell.
	if (peer->qp_num || id->qp_num == 0 || id->connected)
		report(peer, id->connected ? RDMA_CM_EVENT_DISCONNECTED : RDMA_CM_EVENT_REJECTED, id->connected ? 0 : 28, NULL);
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
