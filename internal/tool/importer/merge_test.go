package importer

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/tool/importer/openiscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

const (
	atBoot   = "node.startup = automatic"
	overISER = "iface.transport_name = iser"
)

// via returns a node record of the target t at host, whose LUNs from 0 up have these identities.
func via(t *testing.T, host, identities string, lines ...string) *route {
	t.Helper()
	path := filepath.Join(t.TempDir(), "node")
	text := "node.conn[0].address = " + host + "\n" + strings.Join(lines, "\n")
	if !strings.Contains(text, "node.name") {
		text += "\nnode.name = t"
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	nodes, problems := openiscsi.Read(path)
	if problems != nil {
		t.Fatal(problems)
	}
	r := &route{Node: nodes[0]}
	r.Path = host
	for n, id := range strings.Split(identities, ",") {
		switch id {
		case "dead":
			r.err = exit.Errorf(exit.Transport, "dead")
		case "refused":
			r.err = exit.Errorf(exit.NotAllowed, "refused")
		case "standby":
			r.luns = append(r.luns, found{number: n, err: exit.Errorf(exit.Login, "standby")})
		default:
			f := found{number: n, info: infoOf(strings.TrimPrefix(id, "standby "))}
			if strings.HasPrefix(id, "standby ") { // which has told its name
				f.err = exit.Errorf(exit.Login, "standby")
			}
			r.luns = append(r.luns, f)
		}
	}
	return r
}

// infoOf takes an identity, and after a + what else is special.
func infoOf(text string) lun.Info {
	id, special, _ := strings.Cut(text, "+")
	info := lun.Info{Identity: id, Size: 1 << 20, BlockSize: 512}
	if id == "tgt" {
		info.Identity, info.Serial = "naa.60000000000000000e00000000010001", "beaf11"
	}
	switch special {
	case "size":
		info.Size *= 2
	case "block":
		info.BlockSize = 4096
	case "s1", "s2":
		info.Serial = special
	case "pi":
		info.FormattedPI = pi.Type1
	}
	return info
}

func planOf(dir saved.Dir, routes ...*route) *Plan {
	p := &Plan{dir: dir}
	p.merge(routes)
	p.compare()
	return p
}

func chapOf(user string) string {
	return "node.session.auth.username = " + user + "\nnode.session.auth.password = secret-of-" + user
}

func TestEachVolumeBecomesOneAttachment(t *testing.T) {
	const apart = "iscsi://a:3260/t/0 [] manual; iscsi://b:3260/t/0 [] manual; "
	for _, tc := range []struct {
		name       string
		routes     []*route
		want, says string
	}{
		{"two portals", []*route{via(t, "a", "x,y"), via(t, "b", "x,y")},
			"iscsi://a:3260/t/0 [b:3260] manual; iscsi://a:3260/t/1 [b:3260] manual; ", ""},
		{"two ifaces that are alike", []*route{via(t, "a", "x"), via(t, "a", "x")}, "iscsi://a:3260/t/0 [] manual; ", ""},
		{"two interfaces", []*route{via(t, "a", "x", "iface.net_ifacename = eth0"), via(t, "a", "x", "iface.ipaddress = 192.0.2.1")},
			"iscsi://a:3260/t/0 [a:3260?bind=192.0.2.1] manual; ", ""},
		{"two interfaces and no designator", []*route{via(t, "a", ""), via(t, "a", "", "iface.net_ifacename = eth1")},
			"iscsi://a:3260/t/0 [] manual; ", "need a LUN with a designator"},
		{"a name for each controller", []*route{via(t, "a", "naa.68+s1,naa.69+s1"), via(t, "b", "naa.69+s2,naa.68+s2", "node.name = u")},
			"iscsi://a:3260/t/0 [iscsi://b:3260/u/1] manual; iscsi://a:3260/t/1 [iscsi://b:3260/u/0] manual; ", ""},
		{"a dead portal of the second controller", []*route{via(t, "a", "x"), via(t, "b", "y,x", "node.name = u"), via(t, "c", "dead", "node.name = u")},
			"iscsi://a:3260/t/0 [iscsi://b:3260/u/1 iscsi://c:3260/u/1] manual; iscsi://b:3260/u/0 [c:3260] manual; ", "c is kept as a further portal"},
		{"two serial numbers beside a vendor's designator", []*route{via(t, "a", "t10.x+s1"), via(t, "b", "t10.x+s2")}, apart, ""},
		{"two serial numbers and sizes", []*route{via(t, "a", "naa.68+s1"), via(t, "b", "naa.68+size")}, apart, "it has 2MiB"},
		{"two serial numbers at one portal", []*route{via(t, "a", "naa.68+s1,naa.68+s2"), via(t, "b", "naa.68+s2,naa.68+s1")},
			"iscsi://a:3260/t/0 [iscsi://b:3260/t/1] manual; iscsi://a:3260/t/1 [iscsi://b:3260/t/0] manual; ", "two serial numbers"},
		{"one volume under two numbers", []*route{via(t, "a", "x,x")}, "iscsi://a:3260/t/0 [] manual; ", "a: LUN 1 is left out"},
		{"two digests and algorithms", []*route{
			via(t, "a", "x", chapOf("u"), "node.session.auth.chap_algs = SHA1", "node.conn[0].iscsi.HeaderDigest = CRC32C"), via(t, "b", "x", chapOf("u")),
		}, "iscsi://a:3260/t/0 [b:3260?auth=md5&header_digest=none] manual; ", ""},
		{"two arrays with one name", []*route{via(t, "a", "x"), via(t, "b", "y")},
			"iscsi://a:3260/t/0 [] manual; iscsi://b:3260/t/0 [] manual; ", ""},
		{"a portal that is turned off", []*route{via(t, "a", "x"), via(t, "b", "x", atBoot)},
			"iscsi://b:3260/t/0 [] automatic; ", "a is left out as a path beside b: open-iscsi does not use it at boot"},
		{"both transports", []*route{via(t, "a", "x"), via(t, "b", "x", overISER)}, "iser://b:3260/t/0 [] manual; ", "either iSER or TCP"},
		{"two initiators", []*route{via(t, "a", "x"), via(t, "b", "x", "iface.initiatorname = i")},
			"iscsi://a:3260/t/0 [] manual; ", "one initiator name"},
		{"one secret", []*route{via(t, "a", "x", chapOf("u")), via(t, "b", "x")}, "iscsi://b:3260/t/0 [a:3260] manual; ", ""},
		{"two depths", []*route{via(t, "a", "x"), via(t, "b", "x", "node.session.queue_depth = 4")},
			"iscsi://a:3260/t/0 [b:3260] manual; ", "b differs in --depth from a"},
		{"no designator", []*route{via(t, "a", ","), via(t, "b", ",")},
			"iscsi://a:3260/t/0 [] manual; iscsi://a:3260/t/1 [] manual; iscsi://b:3260/t/0 [] manual; iscsi://b:3260/t/1 [] manual; ", "no designator"},
		{"two sizes", []*route{via(t, "a", "x"), via(t, "b", "x+size")}, apart, "it has 2MiB, not 1MiB"},
		{"two block sizes", []*route{via(t, "a", "x"), via(t, "b", "x+block")}, apart, "4096 bytes, not 512"},
		{"two PI types", []*route{via(t, "a", "x"), via(t, "b", "x+pi")}, apart, "PI type is 1, not 0"},
		{"PI that TCP hides", []*route{via(t, "a", "x"), via(t, "b", "x+pi", overISER)}, "iser://b:3260/t/0 [] manual; ", "either iSER or TCP"},
		{"a stock identity", []*route{via(t, "a", "tgt"), via(t, "b", "tgt")}, apart, "its own scsi_id"},
		{"a stock identity under two target names", []*route{via(t, "a", "tgt"), via(t, "b", "tgt", "node.name = u")},
			"iscsi://a:3260/t/0 [] manual; iscsi://b:3260/u/0 [] manual; ", "kept apart"},
		{"a stock identity at one portal", []*route{via(t, "a", "tgt"), via(t, "a", "tgt"), via(t, "a", "tgt", overISER)},
			"iser://a:3260/t/0 [] manual; ", "either iSER or TCP"},
		{"a dead portal beside a stock identity", []*route{via(t, "a", "dead"), via(t, "b", "tgt", atBoot)},
			"iscsi://b:3260/t/0 [] automatic; ", "[] [a: dead; it may be another server"},
		{"a dead portal beside two arrays", []*route{via(t, "a", "x"), via(t, "b", "y"), via(t, "c", "dead")}, apart, "[] [c: dead; it may be"},
		{"a standby LUN of another array", []*route{via(t, "a", "x,z"), via(t, "b", "y,standby")},
			"iscsi://a:3260/t/0 [] manual; iscsi://a:3260/t/1 [] manual; iscsi://b:3260/t/0 [] manual; ", "[] [b: LUN 1: standby; it may be"},
		{"a second controller in standby", []*route{via(t, "a", "x,y"), via(t, "b", "standby y,standby x", "node.name = u")},
			"iscsi://a:3260/t/0 [iscsi://b:3260/u/1] manual; iscsi://a:3260/t/1 [iscsi://b:3260/u/0] manual; ", "kept as a further portal"},
		{"a standby LUN that is another volume", []*route{via(t, "a", "x"), via(t, "b", "standby y")}, "iscsi://a:3260/t/0 [] manual; ", "[] [b: LUN 0: standby]"},
		{"a standby LUN with a stock identity", []*route{via(t, "a", "tgt"), via(t, "b", "standby tgt", "node.name = u")},
			"iscsi://a:3260/t/0 [] manual; ", "[] [b: LUN 0: standby]"},
		{"two volumes at one URL", []*route{via(t, "a", "x"), via(t, "a", "y", "iface.initiatorname = i")},
			"iscsi://a:3260/t/0 [] manual; ", "[] [a: LUN 0 is another volume"},
		{"a target name that is turned off", []*route{via(t, "a", "x"), via(t, "b", "x", "node.name = u", atBoot)},
			"iscsi://b:3260/u/0 [] automatic; ", "a is left out"},
		{"a dead portal", []*route{via(t, "a", "dead"), via(t, "b", "x")}, "iscsi://b:3260/t/0 [a:3260] manual; ", "a is kept as a further portal"},
		{"a dead portal that is turned off", []*route{via(t, "a", "dead"), via(t, "b", "x", atBoot)},
			"iscsi://b:3260/t/0 [] automatic; ", "a is left out"},
		{"a dead target", []*route{via(t, "a", "dead", "node.name = u"), via(t, "b", "x")}, "iscsi://b:3260/t/0 [] manual; ", "[] [a: dead]"},
		{"a portal that refuses", []*route{via(t, "a", "refused"), via(t, "b", "x")}, "iscsi://b:3260/t/0 [] manual; ", "[] [a: refused]"},
		{"a standby path", []*route{via(t, "a", "x,standby"), via(t, "b", "standby,y")},
			"iscsi://a:3260/t/0 [b:3260] manual; iscsi://b:3260/t/1 [a:3260] manual; ", "kept as a further portal"},
		{"timers for multipath", []*route{via(t, "a", "x", "node.session.timeo.replacement_timeout = 5"), via(t, "b", "x")},
			"iscsi://a:3260/t/0 [b:3260] manual; ", "all portals are down for 5s"},
	} {
		p, got := planOf(saved.Dir(t.TempDir()), tc.routes...), ""
		for _, a := range p.attachments {
			got += fmt.Sprintf("%s %s %s; ", a.saved.Options.URL, a.saved.Options.Portals, a.entry().Startup)
		}
		if said := fmt.Sprint(p.warnings, p.Problems); got != tc.want || !strings.Contains(said, tc.says) || tc.says == "" && said != "[] []" {
			t.Errorf("%s: got %s and %s", tc.name, got, said)
		}
	}
}

func TestSavedRecordIsNeitherReplacedNorDoubled(t *testing.T) {
	dir := saved.Dir(t.TempDir())
	if n := planOf(dir, via(t, "a", "x", atBoot), via(t, "b", "x", atBoot)).Save(); n != 1 {
		t.Fatalf("saved %d", n)
	}
	for _, tc := range []struct {
		name, differs string
		routes        []*route
	}{
		{"the first portal is down", "", []*route{via(t, "a", "dead", atBoot), via(t, "b", "x", atBoot)}},
		{"open-iscsi was turned off", "", []*route{via(t, "a", "x"), via(t, "b", "x")}},
		{"another portal", "the portals", []*route{via(t, "c", "x")}},
		{"another volume", "the volume", []*route{via(t, "b", "y"), via(t, "a", "y")}},
		{"another timer", "--login-timeout", []*route{via(t, "a", "x", "node.conn[0].timeo.login_timeout = 9"), via(t, "b", "x")}},
	} {
		p := planOf(dir, tc.routes...)
		if n := p.Save(); n != 0 || (p.Problems == nil) != (tc.differs == "") || p.Problems != nil && !strings.Contains(p.Problems[0].Error(), "differs in "+tc.differs+";") {
			t.Errorf("%s: saved %d, with %v", tc.name, n, p.Problems)
		}
	}
}

func TestEachControllerKeepsItsNameNumberAndSecret(t *testing.T) {
	dir := saved.Dir(t.TempDir())
	const odd = "node.session.auth.password = caf\xe9 @?%\u00a0"
	controllers := func(last string) []*route {
		return []*route{
			via(t, "a", "naa.68+s1", chapOf("u"), "node.conn[0].timeo.noop_out_interval = 0"),
			via(t, "b", "standby,naa.68+s2", "node.name = u", "iface.net_ifacename = eth1", chapOf("v"), last),
		}
	}
	planOf(dir, controllers(odd)...).Save()
	kept, broken := dir.List()
	if len(kept) != 1 || broken != nil || kept[0].Problem != nil || kept[0].Options.PingInterval != connect.PingOff {
		t.Fatalf("saved %+v, %v", kept, broken)
	}
	var got []string
	for _, u := range kept[0].Options.Paths() {
		got = append(got, u.Shareable(), u.CHAP.User, u.CHAP.Secret.Reveal())
	}
	if want := []string{"iscsi://a:3260/t/0", "u", "secret-of-u", "iscsi://b:3260/u/1?bind=eth1", "v", "caf\xe9 @?%\u00a0"}; !slices.Equal(got, want) {
		t.Errorf("the paths are %q", got)
	}
	for last, want := range map[string]outcome{odd: unchanged, "": conflicts} {
		e := planOf(dir, controllers(last)...).attachments[0].entry()
		if e.Result != want || !slices.Contains(e.Flags, "--ping-interval=off") {
			t.Errorf("a second import gives %+v, want %s", e, want)
		}
	}
}

func TestVolumesThatNameThemselvesAlikeHaveARecordEach(t *testing.T) {
	for _, ids := range [][2]string{{"tgt", "tgt"}, {"", ""}, {"x", "x+size"}} {
		dir := saved.Dir(t.TempDir())
		planOf(dir, via(t, "a", ids[0])).Save()
		for _, want := range []int{1, 0} {
			p := planOf(dir, via(t, "a", ids[0]), via(t, "b", ids[1]))
			if n := p.Save(); n != want || p.Problems != nil {
				t.Errorf("%q: saved %d, want %d; %v", ids, n, want, p.Problems)
			}
		}
	}
}

func TestStockIdentityIsSavedAlreadyOnlyAtItsOwnPortal(t *testing.T) {
	dir := saved.Dir(t.TempDir())
	joined := planOf(dir, via(t, "a", "tgt")).attachments[0].saved
	joined.Options.Portals = []string{"b:3260"}
	if _, err := dir.Put(joined); err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		route *route
		want  outcome
	}{{via(t, "b", "tgt"), conflicts}, {via(t, "a", "tgt", overISER), conflicts}, {via(t, "c", "tgt"), isNew}} {
		if got := planOf(dir, tc.route).attachments[0]; got.outcome != tc.want {
			t.Errorf("%s is %q, want %q", got.saved.Options.URL, got.outcome, tc.want)
		}
	}
}

func TestRecordThatAppearsWhileTheOperatorThinksIsKept(t *testing.T) {
	dir := saved.Dir(t.TempDir())
	slow := planOf(dir, via(t, "a", "x"))
	planOf(dir, via(t, "a", "x", "node.session.queue_depth = 4")).Save()
	slow.Save()
	if kept, _ := dir.List(); len(kept) != 1 || kept[0].Options.Depth != 4 || len(slow.Problems) != 1 {
		t.Errorf("got %+v, with %v", kept, slow.Problems)
	}
}

func TestPortalIsGivenUpOnlyAfterTimeoutsInARow(t *testing.T) {
	var p patience
	asked := 0
	for _, code := range []exit.Code{8, 8, 24, 8, 8, 8, 24, 24} {
		_ = p.try(func() error {
			asked++
			return exit.Errorf(code, "failed")
		})
	}
	if asked != 6 {
		t.Errorf("asked %d times", asked)
	}
}

func TestOpenISCSIKeepsATargetThatIsOnlyPartlyImported(t *testing.T) {
	for identities, want := range map[string]int{"x,y": 1, "x,standby": 0} {
		if got := planOf(saved.Dir(t.TempDir()), via(t, "a", identities, atBoot)).bootCommands(); len(got) != want {
			t.Errorf("with the LUNs %s, the commands are %q", identities, got)
		}
	}
}
