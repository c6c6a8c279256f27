//go:build guest

package guest

import (
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// LIO checks more of a Data-Out than tgt does, and sends a read's status in a PDU of its own.
func TestGuestDigestsOverTCPOnLIO(t *testing.T) {
	for initialR2T, portal := range map[string]string{"Yes": "127.0.0.1:3281", "No": "127.0.0.1:3282"} {
		t.Run("InitialR2T="+initialR2T, func(t *testing.T) {
			r := harness.New(t)
			image := emptyImage(t, r, interopSize)
			lio := peer.StartLIO(t, peer.FileStore(t, image))
			lio.Set("param/InitialR2T", initialR2T)
			lio.Make("np/" + portal)
			a := r.LoginSocket("iscsi://" + portal + "/" + lio.Name + "/0?header_digest=crc32c&data_digest=crc32c")
			exchange(t, a.Open(), image)
		})
	}
}
