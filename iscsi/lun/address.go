package lun

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

// addressShift puts the two bytes of a single-level address in their place.
const addressShift = 48

// reportLUNs lists a target's LUNs. It asks LUN 0, which answers this one
// command even where it does not exist.
func reportLUNs(ctx context.Context, u unit) ([]scsi.LUN, error) {
	u.address = 0
	return ask(ctx, u, 4096, func(n int) scsi.CDB { return scsi.ReportLUNs(uint32(n)) }, scsi.ParseLUNs)
}

// findAddress returns the address under which the target lists LUN n. People
// type either its number or the two bytes of the address.
func findAddress(ctx context.Context, u unit, n int) (scsi.LUN, error) {
	raw := scsi.LUN(n) << addressShift
	listed, err := reportLUNs(ctx, u)
	if isLost(err) {
		return 0, err
	}
	if slices.Contains(listed, raw) {
		return raw, nil
	}
	for _, address := range listed {
		if number, ok := address.Number(); ok && number == n {
			return address, nil
		}
	}
	if err == nil && len(listed) > 0 {
		return 0, fmt.Errorf("%w: the target has no LUN %d; it lists %s", ErrNoLUN, n, spell(listed))
	}
	// Without a list, the LUN itself has to say whether it is there.
	if address, ok := scsi.NewLUN(n); ok {
		return address, nil
	}
	return raw, nil
}

func spell(luns []scsi.LUN) string {
	const most = 16
	var words []string
	for _, l := range luns[:min(len(luns), most)] {
		words = append(words, l.String())
	}
	if len(luns) > most {
		words = append(words, fmt.Sprintf("and %d more", len(luns)-most))
	}
	return strings.Join(words, ", ")
}
