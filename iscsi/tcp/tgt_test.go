package tcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

func loginTo(t *testing.T, g *tgttest.Target, d Dialer) (*iscsi.Session, error) {
	s, err := iscsi.Login(t.Context(), d.At(g.Addr), iscsi.Config{
		InitiatorName: "iqn.2026-12.test:initiator", TargetName: g.Name, ISID: [6]byte{0x80},
	})
	if err == nil {
		t.Cleanup(func() { check(t, s.Logout(context.Background())) })
	}
	return s, err
}

// transferAll moves data with commands of many sizes, all in flight together.
func transferAll(t *testing.T, s *iscsi.Session, write bool, data []byte) {
	t.Helper()
	done, tasks := make(chan *iscsi.Task, len(data)/512), 0
	for off := 0; off < len(data); tasks++ {
		n := min(512*[]int{1, 2, 3, 4, 5, 8, 17, 129, 1024}[tasks%9], len(data)-off)
		check(t, s.Submit(&iscsi.Task{
			LUN:      scsi.LUN(1 << 48),
			CDB:      scsi.RW{Write: write, LBA: uint64(off / 512), Blocks: uint32(n / 512)}.CDB16(),
			Transfer: iscsi.Transfer{Write: write, Data: data[off:][:n]},
			Done:     func(task *iscsi.Task) { done <- task },
		}))
		off += n
	}
	s.Kick()
	for range tasks {
		if task := <-done; task.Err != nil || task.Moved != len(task.Data) {
			t.Fatalf("moved %d of %d bytes, error %v", task.Moved, len(task.Data), task.Err)
		}
	}
}

func TestEveryWayOfMovingDataWithTGT(t *testing.T) {
	file := tgttest.Disk(t, 640<<10)
	g := tgttest.Start(t, file)
	current := iscsi.Keys{}
	// A segment, the first burst and the others.
	for _, sizes := range [][3]int{{512, 512, 512}, {1024, 2560, 4096}, {8192, 1024, 65536}, {1 << 20, 1 << 20, 1 << 20}} {
		size := min(48*sizes[2], 640<<10)
		for bits := range 16 {
			d := Dialer{HeaderDigest: bits&1 != 0, DataDigest: bits&2 != 0}
			yesNo, digest := [2]string{"No", "Yes"}, [2]string{"None", "CRC32C"}
			keys := iscsi.Keys{
				"MaxRecvDataSegmentLength": fmt.Sprint(sizes[0]), "FirstBurstLength": fmt.Sprint(sizes[1]), "MaxBurstLength": fmt.Sprint(sizes[2]),
				"HeaderDigest": digest[bits&1], "DataDigest": digest[bits>>1&1],
				"ImmediateData": yesNo[bits>>2&1], "InitialR2T": yesNo[bits>>3],
			}
			name := fmt.Sprintf("%v/immediate=%s,r2t=%s,header=%v,data=%v", sizes, keys["ImmediateData"], keys["InitialR2T"], d.HeaderDigest, d.DataDigest)
			t.Run(name, func(t *testing.T) {
				for key, value := range keys {
					if current[key] != value {
						g.Set(key, value)
					}
				}
				if current = keys; bits == 0 {
					g.Set("MaxXmitDataSegmentLength", keys["MaxRecvDataSegmentLength"])
				}
				s, err := loginTo(t, g, d)
				check(t, err)
				for key, want := range keys {
					if got := s.Keys().Get(key); got != want {
						t.Errorf("%s is %s, want %s", key, got, want)
					}
				}
				// The first command meets a unit attention, which is sense data from a real target.
				err = s.Do(t.Context(), &iscsi.Task{LUN: scsi.LUN(1 << 48), CDB: scsi.TestUnitReady()})
				if sense, _ := errors.AsType[scsi.Sense](err); sense.Key != scsi.KeyUnitAttention {
					t.Fatal(err)
				}
				data, got := random(size + 1 + bits)[:size], make([]byte, size)
				transferAll(t, s, true, data)
				transferAll(t, s, false, got)
				stored, err := os.ReadFile(file)
				if err != nil || !bytes.HasPrefix(stored, data) || !bytes.Equal(got, data) {
					t.Errorf("the file or what was read differs from what was written (error %v)", err)
				}
			})
		}
	}
}

func TestDigestsAreNegotiatedWithTGT(t *testing.T) {
	g := tgttest.Start(t)
	for _, tc := range []struct {
		target string
		dialer Dialer
		want   string // no session if empty
	}{
		{"None", Dialer{HeaderDigest: true}, ""},
		{"None", Dialer{DataDigest: true}, ""},
		{"None", Dialer{}, "TCP"},
		{"None,CRC32C", Dialer{HeaderDigest: true, DataDigest: true}, "TCP with header and data digests"},
		{"CRC32C", Dialer{}, "TCP with header and data digests"},
	} {
		t.Run(fmt.Sprint(tc.target, tc.dialer.HeaderDigest, tc.dialer.DataDigest), func(t *testing.T) {
			g.Set("HeaderDigest", tc.target)
			g.Set("DataDigest", tc.target)
			switch s, err := loginTo(t, g, tc.dialer); {
			case tc.want == "" && errors.Is(err, ErrDigestDeclined):
			case err != nil:
				t.Error(err)
			case s.Transport() != tc.want:
				t.Errorf("the transport is %q, want %q", s.Transport(), tc.want)
			}
		})
	}
}
