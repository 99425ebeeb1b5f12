package topic

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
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

func TestRanges(t *testing.T) {
	for text, want := range map[string]Range{" ": {}, "LIMIT 3": {Limit: 3}, "last 5 Ms": {Last: 5 * time.Millisecond}, "last 2h  limit 7": {7, 2 * time.Hour}} {
		if got := must(ParseRange(text)); got != want {
			t.Errorf("%q gave %v", text, got)
		}
	}
	for _, bad := range []string{"limit", "limit 0", "limit -1", "last 5", "last 5m", "limit 1 limit 2", "limit 1last 1s", "last 9999999999h"} {
		if _, err := ParseRange(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		r := Range{rapid.IntRange(0, 1<<30).Draw(t, "limit"), time.Duration(rapid.Uint32().Draw(t, "last")) * time.Millisecond}
		if got := must(ParseRange(r.String())); got != r {
			t.Fatalf("read back as %v", got)
		}
	})
}

func FuzzRange(f *testing.F) {
	f.Add("last 10S limit 5")
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := ParseRange(text); err == nil && must(ParseRange(r.String())) != r {
			t.Errorf("%v does not read back", r)
		}
	})
}

func subjectIsFaithful(text string) bool {
	path, err := CleanPath(text)
	if err != nil {
		return true
	}
	subject := string(appendSubject(nil, path))
	return must(pathOf(subject)) == path && server.IsValidPublishSubject(subject) && !strings.ContainsAny(subject, " \t\r\n\x00*>")
}

func TestAnyPathHasASubject(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		if !subjectIsFaithful(rapid.String().Draw(t, "path")) {
			t.Fatal("the subject is invalid or does not read back")
		}
	})
}

func FuzzSubject(f *testing.F) {
	f.Add("a/%2E. */\ufffd")
	f.Fuzz(func(t *testing.T, path string) {
		if !subjectIsFaithful(path) {
			t.Error("the subject is invalid or does not read back")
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
