package loginkeys

import "testing"

func TestResultFunctionsOfTheStandard(t *testing.T) {
	for _, tc := range []struct{ key, offer, other, want string }{
		{"InitialR2T", "No", "Yes", "Yes"},
		{"InitialR2T", "Yes", "No", "Yes"},
		{"InitialR2T", "No", "No", "No"},
		{"ImmediateData", "Yes", "No", "No"},
		{"ImmediateData", "No", "Yes", "No"},
		{"ImmediateData", "Yes", "Yes", "Yes"},
		{"ImmediateData", "yes", "Yes", ""},
		{"MaxBurstLength", "0x10000", "262144", "65536"},
		{"MaxBurstLength", "511", "262144", ""},
		{"MaxBurstLength", "16777216", "262144", ""},
		{"DefaultTime2Wait", "0", "2", "2"},
		{"HeaderDigest", "CRC32C,None", "None,CRC32C", "CRC32C"},
		{"HeaderDigest", "CRC32C", "None", ""},
		{"MaxRecvDataSegmentLength", "0x2000", "", "8192"},
		{"MaxRecvDataSegmentLength", "0", "", ""},
		{"TargetAlias", "any text", "", "any text"},
	} {
		if got, err := Resolve(tc.key, tc.offer, tc.other); got != tc.want || (err != nil) != (tc.want == "") {
			t.Errorf("Resolve(%s, %s, %s) = %q, %v, want %q", tc.key, tc.offer, tc.other, got, err, tc.want)
		}
	}
}
