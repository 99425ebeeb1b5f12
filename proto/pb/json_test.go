package pb

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func agreesWithTheLibrary(t interface{ Fatalf(string, ...any) }, text string) {
	// The library stops at 10,000 levels.
	if err, want := CheckJSON([]byte(text), 10_000), json.Valid([]byte(text)); (err == nil) != want {
		t.Fatalf("%q: got %v, and the library says valid = %v", text, err, want)
	}
}

func TestCheckJSONAgreesWithTheLibrary(t *testing.T) {
	const document = ` {"a" : [1, -0.5e+3, true, false, null, {}, [ ]], "b\u00e9\n": {"c": "\\"}} `
	pieces := rapid.SampledFrom(strings.Split(`{ } [ ] , : " \ 0 1 - + . e E u true "a" null `+"\t \x00 \xff", " "))
	rapid.Check(t, func(t *rapid.T) {
		agreesWithTheLibrary(t, strings.Join(rapid.SliceOfN(pieces, 0, 6).Draw(t, "soup"), ""))
		piece := pieces.Draw(t, "piece")
		for i := range len(document) {
			agreesWithTheLibrary(t, document[:i])
			agreesWithTheLibrary(t, document[:i]+piece+document[i:])
			agreesWithTheLibrary(t, document[:i]+piece+document[i+1:])
		}
	})
}

func TestCheckJSONCountsLevelsOutsideStrings(t *testing.T) {
	for text, want := range map[string]error{`[{"a":"[[["}]`: nil, `["]]",[[]]]`: ErrTooDeep, `[[[`: ErrTooDeep, `[[]`: ErrNotJSON} {
		if got := CheckJSON([]byte(text), 2); !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
}

func FuzzCheckJSON(f *testing.F) {
	f.Add(`{"a":[1,-0.5e+3,true,null,{}],"b\u00e9\n":"\\"}`)
	f.Fuzz(func(t *testing.T, text string) { agreesWithTheLibrary(t, text) })
}
