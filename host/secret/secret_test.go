package secret

import "testing"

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
