package doctor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
)

func (e *exam) savedAttachments(context.Context) (findings []Finding) {
	dir, err := saved.DefaultDir()
	if err != nil {
		return skipped("%v", err).only()
	}
	kept, problems := dir.List()
	for _, problem := range problems {
		findings = append(findings, e.brokenFile(blamed(dir, problem), problem))
	}
	for _, r := range kept {
		path := dir.Path(r.Name)
		if r.Exposed {
			findings = append(findings, warning("other users can read the secret in %s", path).fix("Take that away", e.asUs("chmod", "600", path)))
		}
		if r.Problem != nil {
			findings = append(findings, failure(r.Problem).fix("Mend the file", e.edit(path)))
			continue
		}
		provider, err := checkSaved(r)
		if err != nil {
			findings = append(findings, failed(exit.CodeOf(err), "%s: %v", path, err).fix("Mend the file", e.edit(path)))
			continue
		}
		e.saved = append(e.saved, r)
		if !r.Manual {
			e.automatic++
			kind := frontend.KindOf(&r.Options)
			e.needsNBD, e.needsUblk = e.needsNBD || kind == option.NBD, e.needsUblk || kind == option.Ublk
			e.needsRDMA = e.needsRDMA || provider == connect.ProviderRDMACore
		}
	}
	if e.savedDir = dir; findings == nil {
		return ok("%s in %s", count(len(kept), "saved attachment"), dir).only()
	}
	return findings
}

// checkSaved finds what a restore would refuse in a saved attachment that is well formed.
func checkSaved(r saved.Attachment) (provider string, err error) {
	o := r.Options
	o.InitiatorName = cmp.Or(o.InitiatorName, standInName)
	o.URL.Portal = "127.0.0.1:" + connect.DefaultPort // or each saved attachment could wait for a name server
	_, err = o.Resolve()
	return o.Provider, err
}

func (e *exam) brokenFile(path string, problem error) Finding {
	switch info, err := os.Stat(path); {
	case errors.Is(problem, fs.ErrPermission):
		return failed(exit.Permission, "%v", problem).fix("Make it yours", e.sudo("chown", strconv.Itoa(e.uid), path))
	case err != nil || !info.Mode().IsRegular():
		return failure(problem).fix("See what is there", e.asUs("ls", "-ld", path))
	}
	return failure(problem).fix("Mend the file, or move it out of the folder", e.edit(path))
}

// blamed returns the file that a problem of dir.List names, or else the folder.
func blamed(dir saved.Dir, problem error) string {
	files, _ := os.ReadDir(string(dir))
	path := string(dir)
	for _, f := range files {
		// The longest match, since one name may begin with another.
		if p := filepath.Join(string(dir), f.Name()); len(p) > len(path) && strings.Contains(problem.Error(), p) {
			path = p
		}
	}
	return path
}
