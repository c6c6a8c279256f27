#include "go_asm.h"
#include "textflag.h"

// The kernel passes the signal in R0, its siginfo in R1 and the context in R2.
// It restores every register afterwards.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVWU const_infoCodeAt(R1), R9
	CMP   $const_noPage, R9
	BNE   pass
	MOVD  const_infoAddrAt(R1), R6
	MOVD  $·table(SB), R9
	MOVD  $const_slots, R10

search:
	LDAR (R9), R7
	CBZ  R7, next
	MOVD area_start(R7), R11
	MOVD area_end(R7), R12
	CMP  R11, R6
	BLO  next
	CMP  R12, R6
	BLO  found

next:
	ADD  $8, R9
	SUB  $1, R10
	CBNZ R10, search

pass:
	MOVD ·previous(SB), R16
	B    (R16)

found:
	MOVD R0, R13
	MOVD R1, R14
	MOVD R2, R15
	MOVD area_faults(R7), R9

count:
	LDAXRW (R9), R10
	ADDW   $1, R10, R11
	STLXRW R11, (R9), R3
	CBNZW  R3, count
	MOVD   area_page(R7), R1
	NEG    R1, R0
	AND    R6, R0
	CMP    $const_singly, R10
	BLO    replace
	SUB    R0, R12, R1

replace:
	MOVD R0, R6
	MOVD $const_protection, R2
	MOVD $const_flags, R3
	MOVD $-1, R4
	MOVD $0, R5
	MOVD $const_sysMmap, R8
	SVC
	CMP  R0, R6
	BNE  failed
	RET

failed:
	MOVD R13, R0
	MOVD R14, R1
	MOVD R15, R2
	B    pass

// func handlerAddress() uintptr
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	MOVD $handler<>(SB), R0
	MOVD R0, ret+0(FP)
	RET
