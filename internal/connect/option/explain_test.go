package option

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
)

func TestFailuresGetTheCodesOfIscsiadm(t *testing.T) {
	want := map[connect.Kind]exit.Code{
		connect.BadInput: 7, connect.Unreachable: 4, connect.TimedOut: 8, connect.NotAllowed: 24, connect.Refused: 19, connect.LoginFailed: 5,
	}
	if !maps.Equal(codes, want) {
		t.Errorf("got %v", codes)
	}
}

func TestEveryErrorInATreeNamesFlagsAndVariables(t *testing.T) {
	_, inner := connect.ParseURL("iser://u%a@b@h/t/0")
	_, other := connect.Provider("fast")
	plain := fmt.Errorf("Provider: %w", errors.Join(inner, other, other))
	got := Explain(plain)
	if strings.Contains(plain.Error(), "--") || strings.Contains(plain.Error(), EnvPrefix) {
		t.Errorf("connect says %v", plain)
	}
	want := `^Provider: bad URL: .* from LIBISCSI_CHAP_PASSWORD or --chap-file; .*(\n--provider "fast": want .*){2}$`
	if !regexp.MustCompile(want).MatchString(got.Error()) || exit.CodeOf(got) != exit.BadArgument || !errors.Is(got, other) {
		t.Errorf("got %v, with code %d", got, exit.CodeOf(got))
	}
}

func TestEveryTermOfConnectHasASpelling(t *testing.T) {
	source, err := os.ReadFile("../error.go")
	found := regexp.MustCompile(`Term = "(.*)"`).FindAllSubmatch(source, -1)
	if err != nil || len(found) < len(terms) {
		t.Fatalf("found %d terms: %v", len(found), err)
	}
	for _, m := range found {
		if spell(connect.Term(m[1])) == "" {
			t.Errorf("%s has none", m[1])
		}
	}
}
