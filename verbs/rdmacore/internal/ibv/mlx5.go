//nolint:gocritic // cgo's own pointer checks compare 0 with 0
package ibv

// #include "shim.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/iserctl/iserctl/pi"
)

// SignatureEntries is the most entries of a send queue that one Configure takes:
// its own, and one for each domain with a signature.
const SignatureEntries = 3

// MaxSignatureRequests is the most requests of a QP with signature keys. Its entries take 768
// bytes each, for their inline data, of the 2 MiB that an adapter allows a send queue.
const MaxSignatureRequests = 2 << 20 / 768 / SignatureEntries

// OpenForSignatures is Open for a Context that has SignatureKeys. It fails if
// the device cannot do T10 protection information for both block sizes.
func (id *ID) OpenForSignatures() (*Context, error) {
	if err := LoadMLX5(); err != nil {
		return nil, err
	}
	device := id.id.verbs.device
	if !C.call_mlx5dv_is_supported(device) {
		return nil, errors.New("it is not an mlx5 adapter")
	}
	opened, errno := C.call_mlx5dv_open_device(device, &C.struct_mlx5dv_context_attr{flags: C.MLX5DV_CONTEXT_FLAGS_DEVX})
	if opened == nil {
		return nil, failed("mlx5dv_open_device", errno)
	}
	c, err := newContext(opened)
	if err != nil {
		return nil, err
	}
	c.mlx5 = true
	if err := c.checkSignatures(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Context) checkSignatures() error {
	const sizes = C.MLX5DV_BLOCK_SIZE_CAP_512 | C.MLX5DV_BLOCK_SIZE_CAP_4096
	caps := C.struct_mlx5dv_context{comp_mask: C.MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD}
	result, errno := C.call_mlx5dv_query_device(c.context, &caps)
	if err := check("mlx5dv_query_device", result, errno); err != nil {
		return err
	}
	if caps.comp_mask&C.MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD == 0 || caps.block_size&sizes != sizes ||
		caps.block_prot&C.MLX5DV_SIG_PROT_CAP_T10DIF == 0 || caps.t10dif_bg&C.MLX5DV_SIG_T10DIF_BG_CAP_CRC == 0 {
		return errors.New("it has no T10-DIF offload with a CRC guard for blocks of 512 and 4096 bytes")
	}
	return nil
}

func (c *Context) createSignatureQP(plain *C.struct_ibv_qp_init_attr) (*C.struct_ibv_qp, error) {
	attr := C.struct_ibv_qp_init_attr_ex{
		send_cq: plain.send_cq, recv_cq: plain.recv_cq, cap: plain.cap, qp_type: plain.qp_type,
		comp_mask: C.IBV_QP_INIT_ATTR_PD | C.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, pd: c.pd,
		send_ops_flags: C.IBV_QP_EX_WITH_SEND | C.IBV_QP_EX_WITH_SEND_WITH_INV | C.IBV_QP_EX_WITH_LOCAL_INV |
			C.IBV_QP_EX_WITH_RDMA_WRITE | C.IBV_QP_EX_WITH_RDMA_READ,
	}
	attr.cap.max_send_wr *= SignatureEntries
	attr.cap.max_inline_data = 512 // a key's layout and signature travel inline
	qp, errno := C.call_mlx5dv_create_qp(c.context, &attr, &C.struct_mlx5dv_qp_init_attr{
		comp_mask:      C.MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | C.MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
		create_flags:   C.MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE, // see mlx5dv_create_mkey(3)
		send_ops_flags: C.MLX5DV_QP_EX_WITH_MKEY_CONFIGURE,
	})
	if qp == nil {
		return nil, failed("mlx5dv_create_qp", errno)
	}
	return qp, nil
}

// SignatureKey is an indirect key that can check and make tuples. Its addresses start at 0.
type SignatureKey struct {
	mkey    *C.struct_mlx5dv_mkey
	verdict *C.struct_mlx5dv_mkey_err // kept here so that Check allocates nothing
}

// NewSignatureKey returns a key that is free.
func (c *Context) NewSignatureKey() (*SignatureKey, error) {
	mkey, errno := C.call_mlx5dv_create_mkey(&C.struct_mlx5dv_mkey_init_attr{
		pd:          c.pd,
		max_entries: 3, // blocks, tuples and the header of their pattern
		create_flags: C.MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | C.MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE |
			C.MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG | C.MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE,
	})
	if mkey == nil {
		return nil, failed("mlx5dv_create_mkey", errno)
	}
	return &SignatureKey{mkey, new(C.struct_mlx5dv_mkey_err)}, nil
}

// Key returns the key of the last Configure that was posted, or the first one.
func (k *SignatureKey) Key() uint32 { return uint32(k.mkey.rkey) }

// Close frees k, valid or not.
func (k *SignatureKey) Close() error {
	return check("mlx5dv_destroy_mkey", C.call_mlx5dv_destroy_mkey(k.mkey), nil)
}

// Check returns and clears the first failure since the last Check: the field,
// or 0, and the offset of its block in the transfer.
func (k *SignatureKey) Check() (pi.Field, uint64, error) {
	result := C.call__mlx5dv_mkey_check(k.mkey, k.verdict, C.size_t(unsafe.Sizeof(*k.verdict)))
	if err := check("mlx5dv_mkey_check", result, nil); err != nil {
		return 0, 0, err
	}
	offset := uint64(k.verdict.offset)
	switch k.verdict.err_type {
	case 0:
		return 0, 0, nil
	case C.MLX5DV_MKEY_SIG_BLOCK_BAD_APPTAG:
		return pi.FieldAppTag, offset, nil
	case C.MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG:
		return pi.FieldRefTag, offset, nil
	}
	return pi.FieldGuard, offset, nil
}

// Configure gathers a request that points a free key at data. With a p, the wire
// has a tuple behind each block. Those are checked and pass to or from tuples, or
// if that is empty they are made. p.AppMask must consist of whole bytes.
func (q *QP) Configure(id uint64, k *SignatureKey, key uint32, access Access, data, tuples Range, p *pi.Params) {
	r := q.gather(id, C.IBV_WR_DRIVER1, data)
	r.mkey, r.wr.mw_rkey, r.wr.mw_access_flags = k.mkey, C.uint32_t(key), C.uint(access)
	if p == nil {
		return
	}
	r.block_size, r.tuples = C.uint32_t(p.BlockSize), tuples.sge()
	r.dif = C.struct_mlx5dv_sig_t10dif{
		bg_type: C.MLX5DV_SIG_T10DIF_CRC, app_tag: C.uint16_t(p.AppTag), ref_tag: C.uint32_t(p.RefTag),
		flags: C.MLX5DV_SIG_T10DIF_FLAG_REF_REMAP | C.MLX5DV_SIG_T10DIF_FLAG_APP_ESCAPE,
	}
	if p.Type == pi.Type3 {
		r.dif.flags = C.MLX5DV_SIG_T10DIF_FLAG_APP_REF_ESCAPE
	}
	if p.Check&pi.FieldGuard != 0 {
		r.check_mask |= C.MLX5DV_SIG_MASK_T10DIF_GUARD
	}
	if p.Check&pi.FieldAppTag != 0 { // one bit for each byte
		r.check_mask |= C.uint8_t(p.AppMask>>3) & C.MLX5DV_SIG_MASK_T10DIF_APPTAG
	}
	if p.Check&pi.FieldRefTag != 0 && p.Type != pi.Type3 {
		r.check_mask |= C.MLX5DV_SIG_MASK_T10DIF_REFTAG
	}
}
