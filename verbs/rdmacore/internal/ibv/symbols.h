// The functions that are looked up at run time, as X(result, name, parameters,
// arguments). abi_test.go compares their types with rdma-core's headers.
#ifndef ISERCTL_SYMBOLS_H
#define ISERCTL_SYMBOLS_H

struct _compat_ibv_port_attr;

#define VERBS_SYMBOLS(X) \
	X(struct ibv_device **, ibv_get_device_list, (int *a), (a)) \
	X(void, ibv_free_device_list, (struct ibv_device **a), (a)) \
	X(struct ibv_context *, ibv_open_device, (struct ibv_device *a), (a)) \
	X(int, ibv_close_device, (struct ibv_context *a), (a)) \
	X(int, ibv_query_device, (struct ibv_context *a, struct ibv_device_attr *b), (a, b)) \
	X(int, ibv_query_port, (struct ibv_context *a, uint8_t b, struct _compat_ibv_port_attr *c), (a, b, c)) \
	X(int, ibv_get_async_event, (struct ibv_context *a, struct ibv_async_event *b), (a, b)) \
	X(void, ibv_ack_async_event, (struct ibv_async_event *a), (a)) \
	X(const char *, ibv_event_type_str, (unsigned a), (a)) \
	X(struct ibv_pd *, ibv_alloc_pd, (struct ibv_context *a), (a)) \
	X(int, ibv_dealloc_pd, (struct ibv_pd *a), (a)) \
	X(struct ibv_mr *, ibv_reg_mr, (struct ibv_pd *a, void *b, size_t c, int d), (a, b, c, d)) \
	X(struct ibv_mr *, ibv_reg_mr_iova, (struct ibv_pd *a, void *b, size_t c, uint64_t d, int e), (a, b, c, d, e)) \
	X(int, ibv_dereg_mr, (struct ibv_mr *a), (a)) \
	X(struct ibv_comp_channel *, ibv_create_comp_channel, (struct ibv_context *a), (a)) \
	X(int, ibv_destroy_comp_channel, (struct ibv_comp_channel *a), (a)) \
	X(struct ibv_cq *, ibv_create_cq, (struct ibv_context *a, int b, void *c, struct ibv_comp_channel *d, int e), (a, b, c, d, e)) \
	X(int, ibv_destroy_cq, (struct ibv_cq *a), (a)) \
	X(int, ibv_get_cq_event, (struct ibv_comp_channel *a, struct ibv_cq **b, void **c), (a, b, c)) \
	X(void, ibv_ack_cq_events, (struct ibv_cq *a, unsigned b), (a, b)) \
	X(const char *, ibv_wc_status_str, (unsigned a), (a)) \
	X(struct ibv_qp *, ibv_create_qp, (struct ibv_pd *a, struct ibv_qp_init_attr *b), (a, b)) \
	X(int, ibv_modify_qp, (struct ibv_qp *a, struct ibv_qp_attr *b, int c), (a, b, c)) \
	X(int, ibv_destroy_qp, (struct ibv_qp *a), (a))

#define CM_SYMBOLS(X) \
	X(struct rdma_event_channel *, rdma_create_event_channel, (void), ()) \
	X(void, rdma_destroy_event_channel, (struct rdma_event_channel *a), (a)) \
	X(int, rdma_get_cm_event, (struct rdma_event_channel *a, struct rdma_cm_event **b), (a, b)) \
	X(int, rdma_ack_cm_event, (struct rdma_cm_event *a), (a)) \
	X(const char *, rdma_event_str, (unsigned a), (a)) \
	X(int, rdma_create_id, (struct rdma_event_channel *a, struct rdma_cm_id **b, void *c, unsigned d), (a, b, c, d)) \
	X(int, rdma_migrate_id, (struct rdma_cm_id *a, struct rdma_event_channel *b), (a, b)) \
	X(int, rdma_destroy_id, (struct rdma_cm_id *a), (a)) \
	X(int, rdma_resolve_addr, (struct rdma_cm_id *a, struct sockaddr *b, struct sockaddr *c, int d), (a, b, c, d)) \
	X(int, rdma_resolve_route, (struct rdma_cm_id *a, int b), (a, b)) \
	X(int, rdma_bind_addr, (struct rdma_cm_id *a, struct sockaddr *b), (a, b)) \
	X(int, rdma_listen, (struct rdma_cm_id *a, int b), (a, b)) \
	X(int, rdma_init_qp_attr, (struct rdma_cm_id *a, struct ibv_qp_attr *b, int *c), (a, b, c)) \
	X(int, rdma_connect, (struct rdma_cm_id *a, struct rdma_conn_param *b), (a, b)) \
	X(int, rdma_establish, (struct rdma_cm_id *a), (a)) \
	X(int, rdma_accept, (struct rdma_cm_id *a, struct rdma_conn_param *b), (a, b)) \
	X(int, rdma_reject, (struct rdma_cm_id *a, const void *b, uint8_t c), (a, b, c)) \
	X(int, rdma_disconnect, (struct rdma_cm_id *a), (a))

#define MLX5_SYMBOLS(X) \
	X(bool, mlx5dv_is_supported, (struct ibv_device *a), (a)) \
	X(struct ibv_context *, mlx5dv_open_device, (struct ibv_device *a, struct mlx5dv_context_attr *b), (a, b)) \
	X(int, mlx5dv_query_device, (struct ibv_context *a, struct mlx5dv_context *b), (a, b)) \
	X(struct ibv_qp *, mlx5dv_create_qp, (struct ibv_context *a, struct ibv_qp_init_attr_ex *b, struct mlx5dv_qp_init_attr *c), (a, b, c)) \
	X(struct ibv_qp_ex *, ibv_qp_to_qp_ex, (struct ibv_qp *a), (a)) \
	X(struct mlx5dv_qp_ex *, mlx5dv_qp_ex_from_ibv_qp_ex, (struct ibv_qp_ex *a), (a)) \
	X(struct mlx5dv_mkey *, mlx5dv_create_mkey, (struct mlx5dv_mkey_init_attr *a), (a)) \
	X(int, mlx5dv_destroy_mkey, (struct mlx5dv_mkey *a), (a)) \
	X(int, _mlx5dv_mkey_check, (struct mlx5dv_mkey *a, struct mlx5dv_mkey_err *b, size_t c), (a, b, c))

#endif
