package client_test

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// tagged returns the tuples of data at off, with that application tag.
func tagged(disk *client.Disk, data []byte, off int64, appTag uint16) []byte {
	params, tuples := disk.PIParams(off), make([]byte, len(data)/disk.BlockSize()*pi.TupleLen)
	params.AppTag = appTag
	pi.Generate(params, data, tuples)
	return tuples
}

func wantPIError(t *testing.T, what string, err error, lba uint64, field pi.Field) {
	t.Helper()
	if bad, ok := errors.AsType[*lun.PIError](err); !ok || bad.LBA != lba || bad.Field != field || !errors.Is(err, block.ErrProtection) {
		t.Errorf("%s: the error is %v, want a wrong %v at LBA %d", what, err, field, lba)
	}
}

func TestTuplesTravelUnchanged(t *testing.T) {
	const off, size = 1536, 2<<20 + 512 // several steps, if they copy
	disk := open(t, start(t, clienttest.Options{}).URL, nil)
	ways := []context.Context{context.Background(), t.Context()}
	for i, ctx := range ways {
		data := random(byte(i), size)
		tuples := tagged(disk, data, off, 0x2a00+uint16(i))
		must(t, disk.WriteWithTuples(ctx, data, tuples, off, client.Checks{}))
		gotData, gotTuples := make([]byte, size), make([]byte, len(tuples))
		must(t, disk.ReadWithTuples(ways[1-i], gotData, gotTuples, off, client.Checks{AppTag: 0x2aff, AppMask: 0xff00}))
		if !bytes.Equal(gotData, data) || !bytes.Equal(gotTuples, tuples) {
			t.Error("the data or the tuples have changed")
		}
		err := disk.ReadWithTuples(ctx, gotData[:512], gotTuples[:8], off, client.Checks{AppTag: 0x2b00, AppMask: 0xff00})
		wantPIError(t, "another tag", err, off/512, pi.FieldAppTag)
	}
}

func TestWrongTupleIsStoredOnlyIfItsFieldIsIgnored(t *testing.T) {
	disk := open(t, start(t, clienttest.Options{}).URL, nil)
	data := random(1, 512)
	elsewhere := tagged(disk, data, 4096, 1)
	wantPIError(t, "the write", disk.WriteWithTuples(t.Context(), data, elsewhere, 512, client.Checks{}), 1, pi.FieldRefTag)
	expect(t, disk, 512, make([]byte, 512))
	must(t, disk.WriteWithTuples(t.Context(), data, elsewhere, 512, client.Checks{Ignore: pi.FieldRefTag}))
	wantPIError(t, "a plain read", errorOf(disk.ReadAt(data, 512)), 1, pi.FieldRefTag)
}

func TestTuplesNeedWholeBlocksAndPI(t *testing.T) {
	target := start(t, clienttest.Options{})
	disk, plain := open(t, target.URL, nil), open(t, target.URL, &client.Options{PI: lun.PIOff})
	for _, c := range []struct {
		disk         *client.Disk
		data, tuples int
		off          int64
		want         error
	}{
		{disk, 0, 0, 0, nil},
		{disk, 512, 8, 1, block.ErrInvalid},
		{disk, 513, 8, 0, block.ErrInvalid},
		{disk, 1024, 8, 0, block.ErrInvalid},
		{disk, 512, 16, 0, block.ErrInvalid},
		{disk, 512, 8, -512, block.ErrInvalid},
		{disk, 1024, 16, diskSize - 512, block.ErrInvalid},
		{plain, 512, 8, 0, lun.ErrNoPI},
	} {
		data, tuples := make([]byte, c.data), make([]byte, c.tuples)
		wantError(t, "read", c.disk.ReadWithTuples(t.Context(), data, tuples, c.off, client.Checks{}), c.want)
		wantError(t, "write", c.disk.WriteWithTuples(t.Context(), data, tuples, c.off, client.Checks{}), c.want)
	}
}

func TestBlockThatIsWrittenInPartKeepsItsTags(t *testing.T) {
	for _, piType := range []pi.Type{pi.Type1, pi.Type2, pi.Type3} {
		disk := open(t, start(t, clienttest.Options{PIType: piType}).URL, nil)
		want := random(1, 6*512) // of which the last block is never written whole
		old := tagged(disk, want[:5*512], 0, 0x2a07)
		if piType == pi.Type3 {
			copy(old[4:], "mine") // the first reference tag
		}
		must(t, disk.WriteWithTuples(t.Context(), want[:5*512], old, 0, client.Checks{}))
		clear(want[5*512:])

		copy(want[500:], random(2, 600))
		must(t, errorOf(disk.WriteAt(want[500:1100], 500)))
		clear(want[1600:1610])
		must(t, disk.Zero(t.Context(), 1600, 10))
		copy(want[2555:], "two blocks")
		must(t, errorOf(disk.WriteAt(want[2555:2565], 2555)))

		got, tuples := make([]byte, len(want)), make([]byte, 6*pi.TupleLen)
		must(t, disk.ReadWithTuples(t.Context(), got, tuples, 0, client.Checks{}))
		if !bytes.Equal(got, want) || !bytes.Equal(tuples[4:8], old[4:8]) {
			t.Errorf("type %d: the data or the first reference tag is wrong", piType)
		}
		for i, appTag := range []uint16{0x2a07, 0, 0x2a07, 0x2a07, 0x2a07, 0} {
			if tuple := pi.DecodeTuple(tuples[i*pi.TupleLen:]); tuple.AppTag != appTag {
				t.Errorf("type %d: block %d has the application tag %#x, want %#x", piType, i, tuple.AppTag, appTag)
			}
		}
	}
}

func TestWriteToPartOfADamagedBlockDoesNotHideTheDamage(t *testing.T) {
	target := start(t, clienttest.Options{})
	disk, data := open(t, target.URL, nil), random(1, 2048)
	must(t, errorOf(disk.WriteAt(data, 0)))
	must(t, target.Corrupt(2))
	wantPIError(t, "a write to part of it", errorOf(disk.WriteAt([]byte("new"), 1100)), 2, pi.FieldGuard)
	wantPIError(t, "zeroing part of it", disk.Zero(t.Context(), 1100, 3), 2, pi.FieldGuard)
	wantPIError(t, "a read", errorOf(disk.ReadAt(make([]byte, 1), 1500)), 2, pi.FieldGuard)

	must(t, errorOf(disk.WriteAt(data[1000:1600], 1000))) // it covers that block
	expect(t, disk, 0, data)
}
