package daemon

import (
	"context"

	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/internal/attach/mend"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// mend is the other end of Entry.Mend.
func (a *attachment) mend(ctx context.Context, disk *lun.Disk, p mend.Patch) (mend.Result, error) {
	result, err := mend.Apply(ctx, disk, p)
	blocks := 0
	for _, mended := range result.Mended {
		if mended {
			blocks++
		}
	}
	if blocks > 0 {
		a.log.WithFields(logrus.Fields{"lba": p.LBA, "blocks": blocks}).Info("mended from a copy")
	}
	return result, err
}
