package portal

import "testing"

// The spellings of Parse are tested and fuzzed as parts of URLs, in package stack.

func TestNamedTakesWhatTheTargetCannotKnowFromThePortalThatSpoke(t *testing.T) {
	for _, tc := range []struct{ text, from, want string }{
		// RFC 7143, 13.8.
		{"10.0.0.1:5003,1", "a:1", "10.0.0.1:5003"},
		{"[1080:0:0:0:8:800:200C:417A],65", "a:1", "[1080::8:800:200c:417a]:3260"},
		{"computingcenter.example.com,23", "a:1", "computingcenter.example.com:3260"},

		{"[2001:db8::1]:860,-1", "a:1", "[2001:db8::1]:860"},
		{"b:860,-2", "a:1", ""},
		{"0.0.0.0:860,1", "a:1", "a:860"},
		{"[::]:860,1", "[fe80::1%eth0]:1", "[fe80::1%eth0]:860"},
		{"[fe80::2]:860,1", "[fe80::1%eth0.100]:1", "[fe80::2%eth0.100]:860"},
		{"[fe80::2%theirs]:860,1", "a:1", "[fe80::2]:860"},
		{"169.254.0.2,0", "[fe80::1%eth0]:1", "169.254.0.2:3260"},
		{"\x1b[2J:860,1", "a:1", ""},
	} {
		if got, err := Named(tc.text, tc.from); got != tc.want || (err != nil) != (tc.want == "") {
			t.Errorf("Named(%q, %q) = %q, %v; want %q", tc.text, tc.from, got, err, tc.want)
		}
	}
}
