package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	tupleLen = 8
	// wireAhead is how far the wire's side is prefetched. It is in the second-level cache.
	wireAhead = 1024
)

// streams has the bounds of the three parts of a chunk whose CRC32Cs run side by side.
// The first is the shortest, since it alone waits for the chunk before.
var streams = [4]int{0, 160, 336, chunk}

// pass is a kernel that copies between memory and a buffer of the wire, and takes the
// wire's CRC32C and each block's guard as it goes.
//
// Both sums read only the wire's side, which nobody else can change. On the way out, the
// copy runs a chunk ahead of them, so that they need not wait for its stores.
//
// The guard keeps the multiplier busy, so the CRC32C is left to the CRC32 instruction on
// the integer side. That takes a word in each cycle but needs three for it, hence three
// streams. Two multiplications join them at the end of each chunk.
type pass struct {
	kernel // its src is the wire
	out    bool

	mem  reg.Register
	sums [3]reg.GPVirtual // of the streams; between chunks, the first is the whole
	join vec
}

func (p *pass) verb() string {
	if p.out {
		return "send"
	}
	return "receive"
}

// arg returns the place of an argument.
func arg(name string) Mem {
	b, err := Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return b.Addr
}

func (p *pass) begin() {
	Pragma("noescape")
	p.sums = [3]reg.GPVirtual{GP64(), GP64(), GP64()}
	Load(Param("sum"), p.sums[0].As32())
	NOTL(p.sums[0].As32())
	p.src, p.mem = Load(Param("wire"), GP64()), Load(Param("mem"), GP64())
	p.join = XMM()
	VMOVDQU(p.joins, p.join)
	if p.out {
		p.copyChunk(p.src, 0)
	}
}

func (p *pass) end() {
	NOTL(p.sums[0].As32())
	Store(p.sums[0].As32(), ReturnIndex(0))
	p.leave()
	RET()
}

func (p *pass) emitPlain() {
	TEXT(p.verb()+"Plain", NOSPLIT, "func(sum uint32, wire, mem *byte, n int) uint32")
	Doc(p.verb() + "Plain copies n > 0 chunks, and continues the CRC32C sum over them.")
	p.begin()
	n := Load(Param("n"), GP64())
	Label("chunk")
	if p.out {
		CMPQ(n, U8(1))
		JEQ(LabelRef("sum"))
		ADDQ(U32(chunk), p.mem)
		p.copyChunk(p.src, chunk)
		Label("sum")
	}
	for step := range chunk / line {
		p.share(step, chunk/line)
	}
	p.endChunk()
	DECQ(n)
	JNE(LabelRef("chunk"))
	p.end()
}

func (p *pass) emitBlocks() {
	TEXT(p.verb()+p.name(), NOSPLIT, "func(sum uint32, wire, mem *byte, n, size, gap int, tuples *byte, tupleStride int, "+
		"app uint64, ref, step uint32, compared, escape uint64) (newSum uint32, escaped int, wrong uint64)")
	Doc(p.verb() + p.name() + " moves a Run of n > 0 blocks, which lie gap bytes apart in memory.")
	p.begin()
	first, end := p.rows(Load(Param("size"), GP64()))
	escaped, wrong := GP64(), GP64()
	XORL(escaped.As32(), escaped.As32())
	XORL(wrong.As32(), wrong.As32())
	tuples, ref := Load(Param("tuples"), GP64()), GP64()
	Load(Param("ref"), ref.As32())
	p.beginBlock(first)

	Label("chunk")
	if p.out {
		Comment("Copy the next chunk, which may be the first of another block.")
		to, row := GP64(), GP64()
		MOVQ(p.src, to)
		ADDQ(U32(chunk), p.mem)
		LEAQ(Mem{Base: p.weight, Disp: tail}, row)
		CMPQ(row, end)
		JNE(LabelRef("copy"))
		CMPQ(arg("n"), U8(1))
		JEQ(LabelRef("sum"))
		ADDQ(arg("gap"), p.mem)
		ADDQ(U8(tupleLen), to)
		Label("copy")
		p.copyChunk(to, chunk)
		Label("sum")
	}
	p.between = p.share
	p.chunk()
	p.endChunk()
	ADDQ(U32(tail), p.weight)
	CMPQ(p.weight, end)
	JNE(LabelRef("chunk"))

	Comment("Make the tuple that the block should have.")
	want := GP64()
	p.xor(p.low, p.high)
	p.reduce(want.As32(), p.low, p.load(p.barrett))
	SHLQ(U8(48), want)
	ORQ(arg("app"), want)
	ORQ(ref, want)
	ADDL(arg("step"), ref.As32())
	p.tuple(want, tuples, escaped, wrong)

	Label("next")
	ADDQ(U8(tupleLen), p.src)
	if !p.out {
		ADDQ(arg("gap"), p.mem)
	}
	DECQ(arg("n"))
	JNE(LabelRef("block"))
	Store(escaped, Return("escaped"))
	Store(wrong, Return("wrong"))
	p.end()
}

// tuple emits the move of a block's tuple, and its check against want.
func (p *pass) tuple(want, tuples, escaped, wrong reg.Register) {
	from, to := Mem{Base: p.src}, Mem{Base: tuples}
	if p.out {
		from, to = to, from
		TESTQ(tuples, tuples)
		JNE(LabelRef("stored"))
		BSWAPQ(want)
		MOVQ(want, to)
		CRC32Q(want, p.sums[0])
		JMP(LabelRef("next"))
		Label("stored")
	}
	got := GP64()
	MOVQ(from, got)
	MOVQ(got, to)
	ADDQ(arg("tupleStride"), tuples)
	CRC32Q(got, p.sums[0])
	BSWAPQ(got)
	XORQ(got, want)
	NOTQ(got)
	TESTQ(got, arg("escape"))
	JNE(LabelRef("compare"))
	INCQ(escaped)
	JMP(LabelRef("next"))
	Label("compare")
	ANDQ(arg("compared"), want)
	ORQ(want, wrong)
}

// copyChunk emits the copy of a chunk of memory to the wire, at an offset from to.
func (p *pass) copyChunk(to reg.Register, offset int) {
	for at := 0; at < chunk; at += p.width() {
		p.store(Mem{Base: to, Disp: offset + at}, p.load(Mem{Base: p.mem, Disp: at}))
	}
}

// share emits one of so many equal parts of a chunk's CRC32C, prefetches and copy to memory.
func (p *pass) share(step, steps int) {
	part := func(n int) (from, to int) { return n * step / steps, n * (step + 1) / steps }
	if step == 0 {
		XORL(p.sums[1].As32(), p.sums[1].As32())
		XORL(p.sums[2].As32(), p.sums[2].As32())
	}
	for i, to := part(chunk / line); i < to; i++ {
		PREFETCHT0(Mem{Base: p.mem, Disp: ahead + i*line})
		PREFETCHT0(p.source(wireAhead + i*line))
	}
	for i, to := part(chunk / p.width()); i < to && !p.out; i++ {
		p.store(Mem{Base: p.mem, Disp: i * p.width()}, p.load(p.source(i*p.width())))
	}
	for i, to := part((chunk - streams[2]) / 8); i < to; i++ {
		for s, sum := range p.sums {
			// The last word of the chunk is left for the join.
			if at := streams[s] + 8*i; at < min(streams[s+1], chunk-8) {
				CRC32Q(p.source(at), sum)
			}
		}
	}
}

// endChunk joins the streams, and moves on.
func (p *pass) endChunk() {
	Comment("Join the streams.")
	a, b, word := XMM(), XMM(), GP64()
	VMOVQ(p.sums[0], a)
	VMOVQ(p.sums[1], b)
	VPCLMULQDQ(U8(0x00), p.join, a, a)
	VPCLMULQDQ(U8(0x10), p.join, b, b)
	VPXOR(a, b, b)
	VMOVQ(b, word)
	XORQ(p.source(chunk-8), word)
	MOVQ(p.sums[2], p.sums[0])
	CRC32Q(word, p.sums[0])
	ADDQ(U32(chunk), p.src)
	if !p.out {
		ADDQ(U32(chunk), p.mem)
	}
}
