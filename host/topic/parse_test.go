package topic

import (
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestSelectors(t *testing.T) {
	paths := []string{"a", "a/b", "a/b/c", "a/x", "ab", "b", "b/a.c"}
	for selector, want := range map[string]string{
		"a": "a", ">/a/b": "a/b", ">a/": "a/b a/b/c a/x", "a/b//": "a/b a/b/c", "b/a.c": "b/a.c", "a/.": "",
		"?a/.*": "a/b a/x", "?a|b": "a b", "?.*/b/": "a/b/c", "?.*//": strings.Join(paths, " "), "?a//": "a a/b a/b/c a/x",
		"*a/.*": "a/b a/b/c a/x", "*a.": "ab", "*a|b/": "a/b a/b/c a/x b/a.c", "*.*/b//": "a/b a/b/c", "*(?i)AB": "ab",
		"#ab////?b/.*": "ab b/a.c", "#a/b//////>b": "a/b a/b/c b", "#b/////ab": "ab b/a.c",
	} {
		var got []string
		for _, path := range paths {
			if must(ParseSelector(selector)).Matches(path) {
				got = append(got, path)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s picks %q, want %q", selector, got, want)
		}
	}
	for _, bad := range []string{"", ">", "//", "a///", "a//b", "?a//b", "?(", "*a)|(b", "#", "#a////", "#a////#b", strings.Repeat("a", 1<<20)} {
		if _, err := ParseSelector(bad); err == nil {
			t.Errorf("%.20q was accepted", bad)
		}
	}
}

func TestSelectorFormsAgreeOnPlainPaths(t *testing.T) {
	paths := rapid.StringMatching(`[ab]{1,2}(/[ab]{1,2}){0,3}`)
	rapid.Check(t, func(t *rapid.T) {
		base, path, qualifier := paths.Draw(t, "base"), paths.Draw(t, "path"), rapid.StringMatching("/{0,2}").Draw(t, "qualifier")
		want := path == base && qualifier != "/" || strings.HasPrefix(path, base+"/") && qualifier != ""
		for _, form := range []string{"", ">", "?", "*", "#c////"} {
			if must(ParseSelector(form+base+qualifier)).Matches(path) != want {
				t.Fatalf("the form %q does not give %v", form, want)
			}
		}
	})
}

func FuzzSelector(f *testing.F) {
	f.Add("#?a/.*//////*a+b/", "a/b")
	f.Fuzz(func(t *testing.T, text, path string) {
		if s, err := ParseSelector(text); err == nil && s.Matches(path) && !strings.HasPrefix(path, scopePrefix(Scope{s})) {
			t.Error("a match lies outside the selector's prefix")
		}
	})
}

func TestCursorsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := position{sawStale: rapid.Bool().Draw(t, "stale")}
		for _, epoch := range rapid.SliceOf(rapid.StringMatching("[0-9a-z]{1,6}")).Draw(t, "epochs") {
			p.set(epoch, rapid.Uint64().Draw(t, "sequence"))
		}
		if got := must(parsePosition(p.String())); !reflect.DeepEqual(got, p) {
			t.Fatalf("read back as %v", got)
		}
	})
}

func FuzzCursor(f *testing.F) {
	f.Add("1a-5.zz-0~")
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := parsePosition(text); err == nil && !reflect.DeepEqual(must(parsePosition(p.String())), p) {
			t.Errorf("%v does not read back", p)
		}
	})
}
