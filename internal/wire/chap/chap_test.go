package chap

import (
	"bytes"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

var alice = Credentials{"alice", NewSecret("correct-horse")}

func challengeText(id, value string) pdu.Text {
	return pdu.Text{{Key: "CHAP_I", Value: id}, {Key: "CHAP_C", Value: value}}
}

// The values are Python's hashlib over 2a, the secret and the bytes 00 to 0f.
func TestResponseIsTheHashOfIDSecretAndChallenge(t *testing.T) {
	for number, want := range map[string]string{
		"5": "0xca97f746a3855795a8bc7f4f14343e1d",
		"6": "0x158ea0215a365de6b262e96aaa849a7f6601ac9b",
		"7": "0x253b27e2fb555120e6bd80381c43b456f358524f337f71453e586f4e657c3ce5",
		"8": "0x515227ee5d891450c26943a58971f33eb6931c277a96a5bae3ec788fd807520d",
	} {
		a, _ := Choose(number, Algorithms())
		c, err := ParseChallenge(a, challengeText("42", "0x000102030405060708090a0b0c0d0e0f"))
		if got := c.Respond(alice).Text().Bytes(); err != nil || string(got) != "CHAP_N=alice\x00CHAP_R="+want+"\x00" {
			t.Errorf("%v: got %q, %v", a, got, err)
		}
	}
}

func TestChooseTakesThePeersFirstAllowedAlgorithm(t *testing.T) {
	for list, want := range map[string]Algorithm{"9,x,0x7,5": SHA256, "5,7": MD5, "6": 0, "": 0} {
		if got, ok := Choose(list, []Algorithm{SHA256, MD5}); got != want || ok != (want != 0) {
			t.Errorf("Choose(%q) = %d, %v", list, got, ok)
		}
	}
}

func TestBinaryValuesComeInHexOrBase64(t *testing.T) {
	for _, value := range []string{"0x01ff", "0X01FF", "0x1ff", "0bAf8=", "0BAf8"} {
		if c, err := ParseChallenge(MD5, challengeText("0xff", value)); err != nil || c.ID != 255 || !bytes.Equal(c.Value, []byte{1, 0xff}) {
			t.Errorf("%s: got %v, %v", value, c, err)
		}
	}
}

func TestMalformedChallengeIsRefused(t *testing.T) {
	for _, text := range []pdu.Text{
		nil, challengeText("256", "0x01"), challengeText("1", ""), challengeText("1", "0x"), challengeText("1", "0102"),
		challengeText("1", "0x01zz"), challengeText("1", "0b!!"), challengeText("1", "0x"+strings.Repeat("00", 1025)),
	} {
		if _, err := ParseChallenge(MD5, text); err == nil {
			t.Errorf("%.40q was accepted", text)
		}
	}
}

func TestVerifyNeedsTheNameAndTheWholeProof(t *testing.T) {
	c := NewChallenge(SHA256)
	good := c.Respond(alice)
	if !c.Verify(good, alice) {
		t.Error("the right response was refused")
	}
	for what, r := range map[string]Response{
		"another name":      {"bob", good.Value},
		"a short proof":     {"alice", good.Value[:16]},
		"another secret":    c.Respond(Credentials{"alice", NewSecret("wrong")}),
		"another challenge": NewChallenge(SHA256).Respond(alice),
	} {
		if c.Verify(r, alice) {
			t.Errorf("%s was accepted", what)
		}
	}
	if c.Verify(c.Respond(Credentials{}), Credentials{}) {
		t.Error("unset credentials verified a response")
	}
}

func FuzzPeerText(f *testing.F) {
	f.Add([]byte("CHAP_I=1\x00CHAP_C=0x1ff\x00CHAP_N=a\x00CHAP_R=0bAf8=\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		text, _ := pdu.ParseText(data)
		_, _ = ParseResponse(text)
		if c, err := ParseChallenge(MD5, text); err == nil {
			if again, err := ParseChallenge(MD5, c.Text()); err != nil || again.ID != c.ID || !bytes.Equal(again.Value, c.Value) {
				t.Fatalf("%v reads back as %v, %v", c, again, err)
			}
		}
	})
}
