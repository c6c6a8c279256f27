#include "go_asm.h"
#include "textflag.h"

// The kernel passes the signal in DI, its siginfo in SI and the context in DX.
// It restores every register afterwards.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	CMPL const_infoCodeAt(SI), $const_noPage
	JNE  pass
	MOVQ const_infoAddrAt(SI), R8
	LEAQ ·table(SB), R9
	MOVQ $const_slots, R10

search:
	MOVQ  (R9), CX
	TESTQ CX, CX
	JEQ   next
	CMPQ  R8, area_start(CX)
	JCS   next
	CMPQ  R8, area_end(CX)
	JCS   found

next:
	ADDQ $8, R9
	DECQ R10
	JNE  search

pass:
	MOVQ ·previous(SB), AX
	JMP  AX

found:
	MOVQ  DI, BX
	MOVQ  SI, R12
	MOVQ  DX, R13
	MOVQ  area_faults(CX), R9
	MOVL  $1, AX
	LOCK
	XADDL AX, (R9)
	MOVQ  area_page(CX), SI
	MOVQ  SI, DI
	NEGQ  DI
	ANDQ  R8, DI
	CMPL  AX, $const_singly
	JCS   replace
	MOVQ  area_end(CX), SI
	SUBQ  DI, SI

replace:
	MOVQ $const_protection, DX
	MOVQ $const_flags, R10
	MOVQ $-1, R8
	MOVQ $0, R9
	MOVQ $const_sysMmap, AX
	SYSCALL
	CMPQ AX, DI
	JNE  failed
	RET

failed:
	MOVQ BX, DI
	MOVQ R12, SI
	MOVQ R13, DX
	JMP  pass

// func handlerAddress() uintptr
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	LEAQ handler<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
