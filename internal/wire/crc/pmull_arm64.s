#include "textflag.h"

// A block is taken in rows of 128 bytes, each of eight 16-byte lanes. A lane's sum
// is multiplied by x^1024 mod P, which moves it on by a row, and the next row is
// added. The lanes do not depend on each other, which hides the multiplier's latency.
//
//	R0 sums    R1 blocks left    R2 size    R3 src    R4 gap in src
//	R5 dst     R6 gap in dst     R7 bytes left in the block
//	V0-V7 the sums    V8-V15 the next row    V16-V27 struct vectors

#define FOLD       V24
#define RECIPROCAL V25
#define GENERATOR  V26
#define REVERSE    V27

#define LOAD_CONSTANTS(from) \
	VLD1.P 64(from), [V16.D2, V17.D2, V18.D2, V19.D2]; \
	VLD1.P 64(from), [V20.D2, V21.D2, V22.D2, V23.D2]; \
	VLD1   (from), [V24.D2, V25.D2, V26.D2, V27.D2]

#define LOAD_ROW \
	VLD1.P 64(R3), [V8.B16, V9.B16, V10.B16, V11.B16]; \
	VLD1.P 64(R3), [V12.B16, V13.B16, V14.B16, V15.B16]

#define STORE_ROW \
	VST1.P [V8.B16, V9.B16, V10.B16, V11.B16], 64(R5); \
	VST1.P [V12.B16, V13.B16, V14.B16, V15.B16], 64(R5)

#define EACH_LANE(step) \
	step(V0, V8, V16);  \
	step(V1, V9, V17);  \
	step(V2, V10, V18); \
	step(V3, V11, V19); \
	step(V4, V12, V20); \
	step(V5, V13, V21); \
	step(V6, V14, V22); \
	step(V7, V15, V23)

// TIMES multiplies each half of sum by that half of by, and adds the products.
#define TIMES(sum, by) \
	VPMULL  by.D1, sum.D1, V28.Q1; \
	VPMULL2 by.D2, sum.D2, sum.Q1; \
	VEOR    V28.B16, sum.B16, sum.B16

// The first byte holds the highest powers, so the bytes of a lane are reversed.
#define BEGIN(sum, data, weight) \
	VTBL REVERSE.B16, [data.B16], sum.B16

#define CONTINUE(sum, data, weight) \
	VTBL REVERSE.B16, [data.B16], data.B16; \
	TIMES(sum, FOLD);                       \
	VEOR data.B16, sum.B16, sum.B16

#define WEIGH(sum, data, weight) \
	TIMES(sum, weight)

// STORE_CRC adds up the weighed lanes and takes the remainder by Barrett's method.
// The weights carry a factor of x^48, so that the quotient fills the high half of
// V1, and the remainder ends up in the top 16 bits of the low half.
#define STORE_CRC \
	EACH_LANE(WEIGH);                    \
	VEOR    V1.B16, V0.B16, V0.B16;      \
	VEOR    V3.B16, V2.B16, V2.B16;      \
	VEOR    V5.B16, V4.B16, V4.B16;      \
	VEOR    V7.B16, V6.B16, V6.B16;      \
	VEOR    V2.B16, V0.B16, V0.B16;      \
	VEOR    V6.B16, V4.B16, V4.B16;      \
	VEOR    V4.B16, V0.B16, V0.B16;      \
	VPMULL2 RECIPROCAL.D2, V0.D2, V1.Q1; \
	VEOR    V0.B16, V1.B16, V1.B16;      \
	VPMULL2 GENERATOR.D2, V1.D2, V1.Q1;  \
	VEOR    V0.B16, V1.B16, V1.B16;      \
	VMOV    V1.H[3], R8;                 \
	MOVH.P  R8, 2(R0)

// func sumPMULL(c *vectors, sums *uint16, n, size int, src *byte, srcStride int)
TEXT ·sumPMULL(SB), NOSPLIT, $0-48
	MOVD c+0(FP), R8
	MOVD sums+8(FP), R0
	MOVD n+16(FP), R1
	MOVD size+24(FP), R2
	MOVD src+32(FP), R3
	MOVD srcStride+40(FP), R4
	SUB  R2, R4
	LOAD_CONSTANTS(R8)

block:
	LOAD_ROW
	EACH_LANE(BEGIN)
	SUB $128, R2, R7

row:
	LOAD_ROW
	EACH_LANE(CONTINUE)
	SUB  $128, R7
	CBNZ R7, row

	STORE_CRC
	ADD  R4, R3
	SUB  $1, R1
	CBNZ R1, block
	RET

// func copyPMULL(c *vectors, sums *uint16, n, size int, src *byte, srcStride int, dst *byte, dstStride int)
TEXT ·copyPMULL(SB), NOSPLIT, $0-64
	MOVD c+0(FP), R8
	MOVD sums+8(FP), R0
	MOVD n+16(FP), R1
	MOVD size+24(FP), R2
	MOVD src+32(FP), R3
	MOVD srcStride+40(FP), R4
	MOVD dst+48(FP), R5
	MOVD dstStride+56(FP), R6
	SUB  R2, R4
	SUB  R2, R6
	LOAD_CONSTANTS(R8)

block:
	LOAD_ROW
	STORE_ROW
	EACH_LANE(BEGIN)
	SUB $128, R2, R7

row:
	LOAD_ROW
	STORE_ROW
	EACH_LANE(CONTINUE)
	SUB  $128, R7
	CBNZ R7, row

	STORE_CRC
	ADD  R4, R3
	ADD  R6, R5
	SUB  $1, R1
	CBNZ R1, block
	RET
