package ublk

import (
	"encoding/binary"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/pi"
)

func TestStructsHaveTheSizesOfTheHeader(t *testing.T) {
	for want, v := range map[int]any{64: deviceInfo{}, 32: controlCommand{}, 152: params{}} {
		if got := binary.Size(v); got != want {
			t.Errorf("%T has %d bytes, want %d", v, got, want)
		}
	}
}

// A later version has to find the devices of this one.
func TestMarkIsTheStartOfTheSHA256(t *testing.T) {
	if got := markOf("abc"); got != 0xba7816bf8f01cfea {
		t.Errorf("got %#x", got)
	}
}

func TestAdviceIsRoundedToWhatTheDriverTakes(t *testing.T) {
	for size, want := range map[int64]uint8{0: 0, 512: 0, 64 << 10: 16, 768 << 10: 18, 1 << 40: 24} {
		g := block.Geometry{BlockSize: 512, PhysicalBlockSize: 4096, OptimalTransfer: size}
		if got := paramsOf(&g, 0).OptimalShift; got != want {
			t.Errorf("an optimal transfer of %d gives the shift %d, want %d", size, got, want)
		}
	}
}

func TestDeviceOffersNoTagThatTheStorageOwns(t *testing.T) {
	for owns, want := range map[bool]uint8{false: 2, true: 0} {
		if got := integrityOf(&block.Geometry{BlockSize: 512, PIType: pi.Type1, StorageOwnsTags: owns}).TagSize; got != want {
			t.Errorf("StorageOwnsTags %t: the tag has %d bytes, want %d", owns, got, want)
		}
	}
}

func TestDeviceTakesOnlyADiskThatFits(t *testing.T) {
	was := block.Geometry{Size: 1 << 20, BlockSize: 512, PIType: pi.Type1}
	for _, tc := range []struct {
		driver features
		now    block.Geometry
		want   string
	}{
		{featureIntegrity, block.Geometry{Size: 2 << 20, BlockSize: 512, PIType: pi.Type1}, ""},
		{featureIntegrity, block.Geometry{Size: 1 << 19, BlockSize: 512, PIType: pi.Type1}, "only 524288"},
		{featureIntegrity, block.Geometry{Size: 1 << 20, BlockSize: 4096, PIType: pi.Type1}, "blocks of 512"},
		{featureIntegrity, block.Geometry{Size: 1 << 20, BlockSize: 512, PIType: pi.Type3}, "PI type"},
		{featureIntegrity, block.Geometry{Size: 1 << 20, BlockSize: 512}, "no PI"},
		{0, block.Geometry{Size: 1 << 20, BlockSize: 512}, ""},
	} {
		p := paramsOf(&was, tc.driver)
		if err := p.fit(&tc.now); (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%+v gives %v, want %q", tc.now, err, tc.want)
		}
	}
}

// Neither of the guest's kernels counts root's devices against ublks_max.
func TestRefusalsNameTheirFix(t *testing.T) {
	for want, err := range map[string]error{"ublks_max": explainAdd(unix.EACCES), "seccomp": explainRing(unix.ENOSYS), "sudo": explainAdd(unix.EPERM)} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%q does not name %s", err, want)
		}
	}
}
