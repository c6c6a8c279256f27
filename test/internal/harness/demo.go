package harness

import (
	"regexp"
	"strings"
)

// Demo runs "iserctl demo", checks that it shows a refused read with its LBA and
// two guards that differ, and its own tuple on the medium, and that it also prints each of these phrases.
func (r *Rig) Demo(phrases ...string) {
	r.t.Helper()
	out := r.Must("demo").Stdout
	guards := regexp.MustCompile(`actual=(0x[0-9a-f]{4}) expected=(0x[0-9a-f]{4}) field=guard .*lba=\d+`).FindStringSubmatch(out)
	if guards == nil || guards[1] == guards[2] {
		r.t.Errorf("the demo shows no LBA with two different guards:\n%s", out)
	}
	for _, phrase := range append(phrases, "The read is refused", "where=application-to-iserctl", "holds that very tuple", "The demo passed") {
		if !strings.Contains(out, phrase) {
			r.t.Errorf("the demo does not say %q:\n%s", phrase, out)
		}
	}
}
