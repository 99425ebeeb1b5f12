// Package secret keeps configured secrets out of logs, errors and replies.
package secret

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	// shortest is the least length that is hidden. Starring out anything shorter would garble ordinary words, and give
	// the secret away by doing so.
	shortest = 4
	// shortestLine is the same for one line of a longer secret, which may well be a brace or a common word.
	shortestLine = 20
)

// Set is the secrets that a host has seen. None is forgotten, because an error may outlive its configuration. The
// zero value is empty and ready.
type Set struct {
	mu       sync.RWMutex
	forms    map[string]bool
	replacer *strings.Replacer
}

// Add hides secrets from now on, also where they have been quoted or put into a URL.
func (s *Set) Add(secrets ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.forms == nil {
		s.forms = map[string]bool{}
	}
	known := len(s.forms)
	for _, secret := range secrets {
		if len(secret) < shortest {
			continue
		}
		s.add(secret)
		// A text log indents the lines of a value, and a plugin's output is logged line by line.
		for line := range strings.Lines(secret) {
			if line = strings.TrimSpace(line); len(line) >= shortestLine {
				s.add(line)
			}
		}
	}
	if len(s.forms) == known {
		return
	}
	// Longest first, so that a secret which starts with another is hidden whole.
	var pairs []string
	for _, form := range slices.SortedFunc(maps.Keys(s.forms), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		pairs = append(pairs, form, "***")
	}
	s.replacer = strings.NewReplacer(pairs...)
}

// add notes each way that an error may write a secret, and each way that a log may then escape that.
func (s *Set) add(secret string) {
	for _, form := range []string{secret, inJSON(secret), unquote(strconv.Quote(secret)), url.QueryEscape(secret), url.PathEscape(secret)} {
		s.forms[form], s.forms[inJSON(form)], s.forms[strings.ReplaceAll(form, `"`, `\"`)] = true, true, true
	}
}

func inJSON(text string) string {
	quoted, _ := json.Marshal(text) // a string always marshals
	return unquote(string(quoted))
}

func unquote(quoted string) string { return quoted[1 : len(quoted)-1] }

// Redact gives text with every secret starred out.
func (s *Set) Redact(text string) string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.replacer == nil {
		return text
	}
	return s.replacer.Replace(text)
}

// Writer redacts each write to w. A logger writes whole lines, so no secret is cut in two.
func (s *Set) Writer(w io.Writer) io.Writer { return writer{s, w} }

type writer struct {
	secrets *Set
	to      io.Writer
}

func (w writer) Write(p []byte) (int, error) {
	_, err := io.WriteString(w.to, w.secrets.Redact(string(p)))
	return len(p), err
}
