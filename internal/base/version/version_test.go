package version

import (
	"runtime/debug"
	"testing"
)

func TestEachKindOfBuildIsNamed(t *testing.T) {
	const full = "0123456789abcdef0123456789abcdef01234567"
	for _, tc := range []struct{ module, revision, version, commit string }{
		{"(devel)", "", Unknown, ""},
		{"", "", Unknown, ""},
		{"v1.2.3", "", "v1.2.3", ""},
		{"v1.2.3", full, "v1.2.3", full},
		{"v0.0.0-20260102030405-0123456789ab", "", "v0.0.0-20260102030405-0123456789ab", full[:12]},
		{"v1.2.4-0.20260102030405-0123456789ab", "", "v1.2.4-0.20260102030405-0123456789ab", full[:12]},
		{"v0.0.0-20260102030405-0123456789ab+dirty", full, "v0.0.0-20260102030405-0123456789ab+dirty", full},
	} {
		info := &debug.BuildInfo{Main: debug.Module{Version: tc.module}}
		if tc.revision != "" {
			info.Settings = []debug.BuildSetting{{Key: "vcs.revision", Value: tc.revision}}
		}
		if version, commit := fromBuildInfo(info); version != tc.version || commit != tc.commit {
			t.Errorf("%+v: got %q, %q", tc, version, commit)
		}
	}
}
