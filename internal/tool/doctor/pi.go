package doctor

import (
	"context"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func (e *exam) protection(ctx context.Context) []Finding {
	info := e.disk.Info()
	switch {
	case e.piErr != nil:
		return failure(e.piErr).fix("Use the LUN unprotected", e.again("doctor", e.URL, "--pi=off")).only()
	case info.PIType != pi.None:
		return ok(`type %d: blocks written with PI are checked; "iserctl scrub --strict" finds those that were not`, info.PIType).only()
	case info.FormattedPI != pi.None:
		return warning("the LUN has type %d, but --pi off leaves it unused", info.FormattedPI).
			fix("Use it", e.again("doctor", e.URL, "--pi=")).only()
	case e.PI == connect.PIOff:
		return skipped("--pi is off, and the LUN has none").only()
	}
	ctx, done := e.boundDisk(ctx)
	defer done()
	inquiry, err := ask(ctx, e.disk, scsi.Inquiry(scsi.InquiryLen), scsi.InquiryLen, scsi.ParseInquiry)
	if err != nil {
		return failed(exit.Transport, "ask the LUN whether it knows PI: %v", err).fix(e.targetLog()).only()
	}
	// A LUN that lacks this command has no PI either.
	capacity, _ := ask(ctx, e.disk, scsi.ReadCapacity16(), scsi.Capacity16Len, scsi.ParseCapacity16)
	f := warning("not available: %s", whyNoPI(inquiry, capacity.PIType, e.provider))
	if e.PI == connect.PIRequire {
		f = f.failIf(true, exit.FatalLogin).fix("Use the LUN unprotected", e.again("doctor", e.URL, "--pi=auto"))
	}
	return f.only()
}

// whyNoPI gives no command, because to format a LUN with PI can erase it.
func whyNoPI(inquiry scsi.InquiryData, format pi.Type, provider string) string {
	why := "the target does not offer it (PROTECT is 0 in INQUIRY)"
	if inquiry.Protect {
		why = "the LUN is not formatted with it (PROT_EN is 0 in READ CAPACITY)"
	} else if format != pi.None {
		why = "the LUN is formatted with it, but " + why
	}
	switch {
	case inquiry.Vendor == "ISERCTL":
		return why + "; iserctl target gives it to new files, unless --pi-type is 0"
	case inquiry.Vendor == "IET":
		return why + "; tgt has no PI"
	case inquiry.Vendor == "LIO-ORG" && provider == connect.ProviderTCP:
		return why + "; LIO has none over TCP"
	case inquiry.Vendor == "LIO-ORG":
		return why + "; LIO needs an adapter with signature offload, t10_pi on the portal group and pi_prot_type on the backstore"
	case inquiry.Protect:
		return why + "; a format with PI is done on the target, and erases the LUN"
	}
	return why + "; some arrays turn it on by volume, by host or by port"
}

func ask[T any](ctx context.Context, disk *lun.Disk, cdb scsi.CDB, n int, parse func([]byte) (T, error)) (value T, err error) {
	t := iscsi.Task{CDB: cdb, Transfer: iscsi.Transfer{Data: make([]byte, n)}}
	if err := disk.Do(ctx, &t); err != nil {
		return value, err
	}
	return parse(t.Data[:t.Moved])
}
