package secret

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
)

func TestRedact(t *testing.T) {
	var s Set
	s.Add(`p"a ss`, "long", "longer", "a")
	for text, want := range map[string]string{
		`failed with p"a ss`:       "failed with ***",
		`{"error":"p\"a ss"}`:      `{"error":"***"}`,
		"https://h/?key=p%22a+ss":  "https://h/?key=***",
		"longer than a long while": "*** than a *** while",
	} {
		if got := s.Redact(text); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestNoLogFormatShowsASecret(t *testing.T) {
	for _, secret := range []string{`hush"and\<more`, "BEGIN\r\nhush0123456789abcdefghij\r\nEND"} {
		var s Set
		s.Add(secret)
		for _, asJSON := range []bool{false, true} {
			var lines strings.Builder
			log := hclog.New(&hclog.LoggerOptions{Output: s.Writer(&lines), JSONFormat: asJSON})
			log.Error("failed", "plain", secret, "quoted", fmt.Errorf("refused %q", secret))
			if got := lines.String(); strings.Contains(got, "hush") || strings.Count(got, "***") != 2 {
				t.Errorf("the log is %s", got)
			}
		}
	}
}
