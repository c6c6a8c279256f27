package target

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/pi"
)

func TestAGoodReadEndsWithItsStatusInTheDataIn(t *testing.T) {
	for _, piType := range []pi.Type{pi.None, pi.Type1} {
		p, data := newRig(t, setup{piType: piType}).tcpSession(), pattern(1, 1024)
		p.mustMove(p.writeCommand(0, 3, data, 1024), data)
		before := p.ping()
		p.send(p.readCommand(0, 3, 1024))
		a := p.expect(0x25, p.tag)
		want := bhs{0x25, 0x81, 6: 4, 20: 0xff, 0xff, 0xff, 0xff}
		want.put(16, p.tag)
		want.put(24, before.statSN()+1)
		want.put(28, p.cmdSN)
		want.put(32, p.cmdSN+127)
		equal(t, "header", a.bhs, want)
		equal(t, "data", bytes.Equal(a.data, data), true)
		after := p.ping()
		equal(t, "next StatSN", after.statSN(), before.statSN()+2)
	}
}

func TestDataInKeepsToTheSegmentAndBurstLengths(t *testing.T) {
	p := newRig(t, setup{}).tcpSession("MaxRecvDataSegmentLength=1000", "MaxBurstLength=2048")
	p.send(p.readCommand(0, 0, 4608))
	for sn, want := range [][3]int{ // flags, offset, length
		{0, 0, 1000}, {0, 1000, 1000}, {0x80, 2000, 48}, {0, 2048, 1000}, {0, 3048, 1000}, {0x80, 4048, 48}, {0x81, 4096, 512},
	} {
		a := p.expect(0x25, p.tag)
		equal(t, "PDU", [3]int{int(a.bhs[1]), int(a.u32(40)), len(a.data)}, want)
		equal(t, "DataSN", a.u32(36), uint32(sn))
		equal(t, "ExpCmdSN", a.expCmdSN(), p.cmdSN)
	}
}

func TestReadsOfThousandsOfBurstsFitTheSendQueue(t *testing.T) {
	p, data := newRig(t, setup{}).tcpSession("MaxBurstLength=512"), pattern(1, 1<<20)
	p.mustMove(p.writeCommand(0, 0, data, 0), data)
	p.send(p.readCommand(0, 0, len(data)), p.readCommand(0, 0, len(data)))
	next := make(map[uint32]uint32)
	for range 2 * 2048 {
		a, _ := p.next()
		sn := next[a.itt()]
		if a.u32(36) != sn || a.u32(40) != sn*512 || !bytes.Equal(a.data, data[sn*512:][:512]) || (a.bhs[1] == 0x81) != (sn == 2047) {
			t.Fatalf("Data-In %d is %x", sn, a.bhs)
		}
		next[a.itt()]++
	}
}

func TestResidualsRideOnTheLastDataIn(t *testing.T) {
	p, cdb := newRig(t, setup{}).tcpSession("MaxRecvDataSegmentLength=512"), cdb10(0x28, 0, 0, 2)
	for expected, want := range map[int][4]int{ // opcode, flags, residual, bytes
		0: {0x21, 0x84, 1024, 0}, 200: {0x25, 0x85, 824, 200}, 512: {0x25, 0x85, 512, 512}, 1500: {0x25, 0x83, 476, 1024},
	} {
		p.send(p.command(dataIn, expected, cdb[:]...))
		res := p.finish(p.tag, make([]byte, 1024), 0)
		equal(t, fmt.Sprint("expecting ", expected), [4]int{int(res.bhs[0]), int(res.bhs[1]), int(res.u32(44)), res.filled}, want)
	}
}

func TestAProtectedReadIsCutAnywhere(t *testing.T) {
	r, data := newRig(t, setup{piType: pi.Type1}), pattern(1, 40*blockSize)
	for _, cut := range []int{512, 513, 516, 519, 520, 777} {
		p := r.tcpSession(fmt.Sprint("MaxRecvDataSegmentLength=", cut), fmt.Sprint("MaxBurstLength=", 2*cut+1), "DataDigest=CRC32C")
		p.mustMove(p.writeCommand(0, 9, data, 0), data)
		want := protected(data, 9)
		got := make([]byte, len(want))
		p.mustMove(p.readCommand(1, 9, len(got)), got)
		equal(t, fmt.Sprint("the stream in PDUs of ", cut), bytes.Equal(got, want), true)
	}
}

func TestADamagedBlockIsSentOnlyIfItsChecksAreOff(t *testing.T) {
	r := newRig(t, setup{piType: pi.Type1})
	p, data := r.tcpSession(), pattern(1, 4*blockSize)
	p.mustMove(p.writeCommand(0, 8, data, 0), data)
	f, err := os.OpenFile(r.image, os.O_WRONLY, 0)
	check(t, err)
	defer f.Close()
	_, err = f.WriteAt([]byte{^data[2*blockSize]}, 10*blockSize)
	check(t, err)

	for protect := range byte(2) {
		p.send(p.readCommand(protect, 8, 4*stride(protect)))
		p.expectSense(p.tag, [3]byte{0x0b, 0x10, 1})
	}
	r.expectLog("op=read lba=10 field=guard")
	want := protected(data, 8)
	want[2*520] ^= 0xff
	got := make([]byte, len(want))
	p.mustMove(p.readCommand(3, 8, len(got)), got)
	equal(t, "the stream has the stored tuples", bytes.Equal(got, want), true)
}

func TestA32ByteCDBComesInAnAdditionalHeader(t *testing.T) {
	r := newRig(t, setup{piType: pi.Type2})
	p, data := r.tcpSession(bothDigests...), pattern(1, 2*blockSize)
	wire := protected(data, 0x01020304)
	long := func(flags, action byte) request {
		c := p.command(flags, len(wire), 0x7f, 0, 0, 0, 0, 0, 0, 0x18, 0, action, 1<<5)
		c.ahs = slices.Concat([]byte{0, 17, 1, 0}, []byte{0, 0, 0, 5}, []byte{1, 2, 3, 4}, []byte{0, 0, 0, 0}, []byte{0, 0, 0, 2})
		return c
	}
	write := long(dataOut, 0x0b)
	write.data = wire[:517]
	p.mustMove(write, wire)
	r.expectStored(5, data)
	back := make([]byte, len(wire))
	p.mustMove(long(dataIn, 0x09), back)
	equal(t, "the stream", bytes.Equal(back, wire), true)
}

func TestNothingOfAnEndedReadFollowsTheAnswer(t *testing.T) {
	for name, end := range enders {
		t.Run(name, func(t *testing.T) {
			p := newRig(t, setup{}).tcpSession("MaxBurstLength=512")
			var reads []request
			for range 64 { // more than the sockets hold
				reads = append(reads, p.readCommand(0, 0, 1<<20))
			}
			victim := reads[len(reads)-1]
			ender := end(p, victim)
			p.send(reads...)
			a, _ := p.next()
			for p.send(ender); a.bhs[0] == 0x25; a, _ = p.next() {
				if a.bhs[1]&0x01 != 0 && a.itt() == victim.itt() {
					t.Fatal("the read got its status")
				}
			}
			equal(t, "answer", [2]byte{a.bhs[0], a.bhs[2]}, [2]byte{ender.bhs[0]&0x3f | 0x20, 0})
			p.send(p.nop(nil))
			for a, _ = p.next(); a.bhs[0] == 0x25; a, _ = p.next() {
				if name != "ABORT TASK" || a.itt() == victim.itt() {
					t.Fatal("data followed the answer")
				}
			}
		})
	}
}
