package daemon

import (
	"bytes"
	"encoding/gob"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/pi"
)

// A process outlives upgrades, so a newer program meets the files in testdata as they are. They are never made anew.

var keptHandover = handover{
	Options: option.Login{
		Options: connect.Options{
			URL: connect.URL{
				Scheme: connect.SchemeISER, Portal: "192.0.2.7:3260", Target: "iqn.2003-01.com.example:disks", LUN: 300,
				CHAP:       chap.Credentials{User: "host", Secret: chap.NewSecret("the host's secret")},
				TargetCHAP: chap.Credentials{User: "array", Secret: chap.NewSecret("the array's secret")},
				Auth:       7, HeaderDigest: true, DataDigest: true, Serial: "0001",
			},
			InitiatorName: "iqn.2003-01.com.example:host", CHAPFile: "/etc/array.chap",
			Provider: connect.ProviderRDMACore, Registration: "window", PIOffload: true, MaxTransfer: 65536,
			PI: connect.PIRequire, ReadOnly: true,
			Portals: []string{"192.0.2.8:3260"}, Queues: 2, RecoveryTimeout: time.Minute,
			Depth: 32, LoginTimeout: 20 * time.Second, PingInterval: 3 * time.Second, PingTimeout: 4 * time.Second, Trace: true,
		},
		Device: "/dev/nbd3", Socket: "/srv/disk.sock", LogFormat: "json", Force: true, SavedAs: "disks-lun300",
		Volume: option.Volume{Identity: "naa.6001405000000001", Serial: "0001", PIType: pi.Type1},
	},
	Console: true, Stop: true,
}

// Gob drops a field that has been renamed without a word, so the file has every field set.
func TestKeptHandoverLosesNoField(t *testing.T) {
	var got handover
	must(t, gob.NewDecoder(bytes.NewReader(readFile(t, "../testdata/handover.gob"))).Decode(&got))
	if !reflect.DeepEqual(got, keptHandover) {
		t.Errorf("got  %+v\nwant %+v", got, keptHandover)
	}
}

var keptParcel = handover{
	Options: option.Login{Socket: "/srv/disk.sock", SocketOwner: "qemu:kvm", SocketMode: "0660"},
	Parcel:  parcelList{Listener: 7, Clients: []listedClient{{Socket: 8, State: []byte("state")}}},
}

var keptStore = stored{PID: 4711, States: [][]byte{[]byte("state")}}

func TestKeptListsOfClientsLoseNoField(t *testing.T) {
	for name, want := range map[string]any{"handover-clients.gob": &keptParcel, "stored-clients.gob": &keptStore} {
		got := reflect.New(reflect.TypeOf(want).Elem()).Interface()
		must(t, gob.NewDecoder(bytes.NewReader(readFile(t, "../testdata/"+name))).Decode(got))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
}

func TestKeptRecordTellsWhatATakeoverNeeds(t *testing.T) {
	s := newFiles(t)
	must(t, os.WriteFile(string(s)+".json", readFile(t, "../testdata/record-v1-device.json"), 0o600))
	must(t, os.WriteFile(s.LockPath(), nil, 0o600))
	got, err := attach.Find(t.Context(), s.Dir(), "/dev/nbd3")
	must(t, err)
	want := record.Record{
		Version: 1,
		Status: record.Status{
			URL: "iser://192.0.2.7:3260/iqn.2003-01.com.example:disks/300", Device: "/dev/nbd3", Frontend: "nbd", PID: 4711, State: record.Dead,
			Provider: connect.ProviderRDMACore, Registration: "window", Transport: "iSER on rxe0, window", Depth: 32, MaxTransfer: 65536,
			PIType: pi.Type1, PIFormat: pi.Type1, PIMode: connect.PIRequire, Size: 1 << 30, BlockSize: 4096,
			Identity: "naa.6001405000000001", Serial: "0001", InitiatorName: "iqn.2003-01.com.example:host", ISID: "80a1b2c3d4e5",
			Log: s.LogPath(), Queues: 2,
		},
		WriteState: record.WriteState{WriteCache: true, WritesLost: true, Fenced: true, Portal: "192.0.2.8:3260", PortalGroup: "2"},
	}
	// Its credentials are fingerprints of another machine, and it has neither digests nor offload.
	if d := keptHandover.Options.Differences(got.Attached()).String(); d !=
		"--nbd-socket, --read-only, the CHAP credentials, the target's CHAP credentials, header_digest, data_digest, --pi-offload" {
		t.Errorf("it differs from the kept options in %s", d)
	}
	if got.Settings = nil; !reflect.DeepEqual(got.Record, want) {
		t.Errorf("got  %+v\nwant %+v", got.Record, want)
	}
}
