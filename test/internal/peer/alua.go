package peer

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

// A Port is one side of a LIO target with two controllers: a portal group with one
// portal, and an ALUA target port group of its own. It starts optimized.
type Port struct {
	Portal string
	// URL leads to the LUN through this port.
	URL string

	lio   *LIO
	group Node
}

// StartALUA exports a store as LUN 0 of two ports, with implicit and explicit transitions.
// They speak plain iSCSI: Linux 6.12's iSER target can hang if a connection ends while it holds a command.
func StartALUA(t testing.TB, store Node) (a, b *Port) {
	t.Helper()
	store.check(os.MkdirAll("/var/target/pr", 0o700)) // LIO fails each registration without it
	target := lioRoot(t, "iscsi_target_mod").Make(fmt.Sprintf("iscsi/iqn.2026-12.test:alua%d", serial.Add(1)))
	return addPort(target, store, 1), addPort(target, store, 2)
}

func addPort(target, store Node, id int) *Port {
	target.t.Helper()
	name := "side" + strconv.Itoa(id)
	p := &Port{Portal: "127.0.0.1:" + strconv.Itoa(3300+int(serial.Add(1))), group: store.Make("alua/" + name)}
	p.group.Set("tg_pt_gp_id", strconv.Itoa(id))
	p.AllowExplicit(true)
	p.group.Set("nonop_delay_msecs", "0")
	p.lio = addPortalGroup(target, id)
	p.lio.AddLUN(0, store)
	p.lio.Set("lun/lun_0/alua_tg_pt_gp", name)
	p.lio.Make("np/" + p.Portal)
	p.URL = "iscsi://" + p.Portal + "/" + p.lio.Name + "/0"
	p.Up()
	return p
}

// Down ends the port's sessions and refuses new ones.
func (p *Port) Down() { p.lio.Set("enable", "0") }

// Up is the reverse of Down.
func (p *Port) Up() { p.lio.Set("enable", "1") }

// AllowExplicit says whether the port takes SET TARGET PORT GROUPS.
func (p *Port) AllowExplicit(allow bool) {
	const implicit, both = "1", "3"
	if allow {
		p.group.Set("alua_access_type", both)
	} else {
		p.group.Set("alua_access_type", implicit)
	}
}

// SetAccess makes an implicit transition.
func (p *Port) SetAccess(state scsi.AccessState) {
	p.group.Set("alua_access_state", strconv.Itoa(int(state)))
}

// SetByInitiator reports whether SET TARGET PORT GROUPS has made the last transition.
func (p *Port) SetByInitiator() bool {
	return p.group.Get("alua_access_status") == "Altered by Explicit STPG"
}

// Commands returns how many the LUN has had through this port, by LIO's own count.
func (p *Port) Commands() int {
	n, err := strconv.Atoi(p.lio.Get("lun/lun_0/statistics/scsi_tgt_port/in_cmds"))
	p.lio.check(err)
	return n
}
