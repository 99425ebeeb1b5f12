package topic

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	maxSelectorBytes = 16 << 10
	unionSeparator   = "////"
)

// Selector picks topics by path.
type Selector struct {
	text  string
	terms []term
}

// Scope is the topics that match all of its selectors. A nil selector matches everything.
type Scope = []*Selector

// term is one member of a union.
type term struct {
	// prefix starts every match. Without levels or whole, it is the path itself.
	prefix            string
	levels            []*regexp.Regexp // nil stands for any level
	whole             *regexp.Regexp
	self, descendants bool
}

// ParseSelector reads ">path" or "path", "?a pattern/for each level", "*a pattern over the path" or "#one////another".
// A trailing "/" picks the descendants of the match, and "//" the match and its descendants.
func ParseSelector(text string) (*Selector, error) {
	if len(text) > maxSelectorBytes {
		return nil, fmt.Errorf("the topic selector has %d bytes and the limit is %d", len(text), maxSelectorBytes)
	}
	members := []string{text}
	if union, ok := strings.CutPrefix(text, "#"); ok {
		members = splitUnion(union)
	}
	s := &Selector{text: text}
	for _, member := range members {
		t, err := parseTerm(member)
		if err != nil {
			return nil, fmt.Errorf("%.80q is not a topic selector: %w", text, err)
		}
		s.terms = append(s.terms, t)
	}
	return s, nil
}

// splitUnion cuts at the last four slashes of a run, since those before them are the qualifier of a member.
func splitUnion(text string) (members []string) {
	for {
		at := strings.Index(text, unionSeparator)
		if at < 0 {
			return append(members, text)
		}
		rest := strings.TrimLeft(text[at:], "/")
		members = append(members, text[:len(text)-len(rest)-len(unionSeparator)])
		text = rest
	}
}

func parseTerm(text string) (t term, err error) {
	form := byte('>')
	if text != "" && strings.IndexByte(">?*#", text[0]) >= 0 {
		form, text = text[0], text[1:]
	}
	body := strings.TrimRight(text, "/")
	slashes := len(text) - len(body)
	t.self, t.descendants = slashes != 1, slashes > 0
	switch body = strings.TrimPrefix(body, "/"); {
	case body == "":
		return t, errors.New(`it names no path; "?.*//" picks every topic`)
	case slashes > 2:
		return t, errors.New(`it may end in "/" or "//", and a union starts with "#"`)
	case form == '#':
		return t, errors.New("a union cannot hold a union")
	case form == '?':
		err = t.compileLevels(body)
	case form == '*':
		err = t.compileWhole(body)
	default:
		t.prefix, err = CleanPath(body)
	}
	return t, err
}

func (t *term) compileLevels(body string) error {
	var literal []string
	for i, level := range strings.Split(body, "/") {
		if level == "" {
			return errors.New("it has an empty level")
		}
		pattern, err := anchored(level, "")
		if err != nil {
			return err
		}
		if len(literal) == i && regexp.QuoteMeta(level) == level {
			literal = append(literal, level)
		}
		if level == ".*" || level == ".+" {
			pattern = nil
		}
		t.levels = append(t.levels, pattern)
	}
	t.prefix = strings.Join(literal, "/")
	return nil
}

func (t *term) compileWhole(body string) (err error) {
	tail := ""
	if t.descendants && t.self {
		tail = "(?:/.+)?"
	} else if t.descendants {
		tail = "/.+"
	}
	if t.whole, err = anchored(body, tail); err == nil {
		t.prefix, _ = t.whole.LiteralPrefix()
	}
	return err
}

func anchored(pattern, tail string) (*regexp.Regexp, error) {
	// Alone first, or a stray bracket could reach out of the group around it.
	if _, err := regexp.Compile(pattern); err != nil {
		return nil, err
	}
	return regexp.Compile("^(?s:(?:" + pattern + ")" + tail + ")$")
}

// String gives the selector as it was written.
func (s *Selector) String() string { return s.text }

// Matches reports whether the selector picks a clean path.
func (s *Selector) Matches(path string) bool {
	if s == nil {
		return true
	}
	for i := range s.terms {
		if s.terms[i].matches(path) {
			return true
		}
	}
	return false
}

func (t *term) matches(path string) bool {
	rest, ok := strings.CutPrefix(path, t.prefix)
	switch {
	case !ok:
		return false
	case t.whole != nil:
		return t.whole.MatchString(path)
	case t.levels == nil:
		return rest == "" && t.self || strings.HasPrefix(rest, "/") && t.descendants
	}
	for _, pattern := range t.levels {
		var level string
		if level, path, _ = strings.Cut(path, "/"); level == "" || pattern != nil && !pattern.MatchString(level) {
			return false
		}
	}
	return path == "" && t.self || path != "" && t.descendants
}

func inScope(scope Scope, path string) bool {
	for _, s := range scope {
		if !s.Matches(path) {
			return false
		}
	}
	return true
}

// scopePrefix gives text that starts every path in a scope.
func scopePrefix(scope Scope) (longest string) {
	for _, s := range scope {
		if s == nil {
			continue
		}
		shared := s.terms[0].prefix
		for slices.ContainsFunc(s.terms, func(t term) bool { return !strings.HasPrefix(t.prefix, shared) }) {
			shared = shared[:len(shared)/2]
		}
		if len(shared) > len(longest) {
			longest = shared
		}
	}
	return longest
}
