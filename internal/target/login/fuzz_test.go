package login

import (
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

func request(flags byte, text string) []byte {
	h := pdu.Header{0x43, flags, 6: byte(len(text) >> 8), 7: byte(len(text))}
	return append(h[:], text...)
}

// FuzzExchange feeds a login any series of PDUs. The rules themselves are tested
// on the wire, in package target.
func FuzzExchange(f *testing.F) {
	const names = "InitiatorName=iqn.a\x00TargetName=iqn.t\x00"
	const iser, immediate, secret = 1, 2, 4 // the bits of mode
	for mode := range uint8(8) {
		f.Add(mode, request(0x87, names+"RDMAExtensions=Yes\x00FirstBurstLength=4096\x00MaxBurstLength=0x200\x00X-a=b\x00"))
		f.Add(mode, append(request(0x81, names+"AuthMethod=CHAP,None\x00"), request(0x87, "RDMAExtensions=Yes\x00ImmediateData=No\x00")...))
		f.Add(mode, append(request(0x44, names+"RDMAExt"), request(0x87, "ensions=Yes\x00HeaderDigest=CRC32C\x00")...))
		f.Add(mode, slices.Concat(request(0x81, "InitiatorName=a\x00SessionType=Discovery\x00AuthMethod=CHAP\x00CHAP_A=7,5\x00"),
			request(0x81, "CHAP_N=a\x00CHAP_R=0x00\x00CHAP_I=1\x00CHAP_C=0bAA==\x00"), request(0x87, "MaxRecvDataSegmentLength=512\x00")))
	}

	f.Fuzz(func(t *testing.T, mode uint8, b []byte) {
		opened := 0
		var secrets chap.File
		if mode&secret != 0 { // no input can know the answer to a random challenge
			secrets.Users = []chap.Credentials{{User: "a", Secret: chap.NewSecret("b")}}
		}
		e := New(Config{
			TargetName: "iqn.t", CHAP: secrets, Transport: Transport{ISER: mode&iser != 0, ImmediateData: mode&immediate != 0, Window: 8},
			Exists: func(string, string, uint16) bool { return false },
			Open: func(p Params) uint16 {
				if opened++; mode&secret != 0 || p.InitiatorName == "" || max(p.MaxImmediate, p.MaxUnsolicited) > 65536 ||
					p.MaxSegment < 128 || p.MaxBurst < 512 {
					t.Errorf("opened a session with %+v", p)
				}
				return 1
			},
		})
		for {
			h, ahs, data, err := pdu.Split(b)
			if err != nil {
				return
			}
			b = b[pdu.HeaderLen+len(ahs)+len(data):]
			reply, err := e.Step(h, data)
			if reply == nil {
				return
			}
			refused := reply.Header[36] != 0
			if refused != (err != nil) || reply.Final != (opened == 1) || len(reply.Data) > MaxReplyData {
				t.Fatalf("reply %x with error %v after %d sessions", reply.Header, err, opened)
			}
			if refused || reply.Final {
				return
			}
		}
	})
}
