package config

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Fault is one thing wrong with a configuration. It quotes no secret and no value that came from a reference.
type Fault struct {
	// Place is like "file.json:12: services[0].config.application.sourceName".
	Place   string `json:"place"`
	Problem string `json:"problem"`
	Remedy  string `json:"remedy,omitempty"`
}

// String gives the fault on one line.
func (f Fault) String() string {
	line := f.Problem
	if f.Place != "" {
		line = f.Place + ": " + line
	}
	if f.Remedy != "" {
		line += "; " + f.Remedy
	}
	return line
}

// Faults is all that is wrong with a configuration.
type Faults []Fault

// Error gives one fault a line. A fault in something that several services use is listed once.
func (faults Faults) Error() string {
	var lines []string
	seen := map[Fault]bool{}
	for _, fault := range faults {
		if !seen[fault] {
			seen[fault] = true
			lines = append(lines, fault.String())
		}
	}
	return strings.Join(lines, "\n")
}

// Nearest gives the known word that word is most likely a slip for, or "" if none is near.
func Nearest(word string, known []string) string {
	fold := func(s string) string { return strings.ToLower(separators.Replace(s)) }
	word = fold(word)
	length := utf8.RuneCountInString(word)
	nearest, least := "", 0
	for _, candidate := range slices.Sorted(slices.Values(known)) {
		folded := fold(candidate)
		if len(word) > 4*len(folded) {
			continue
		}
		distance := levenshtein.ComputeDistance(word, folded)
		slip := distance <= max(2, length/3) && 2*distance <= length
		part := length >= 3 && (strings.HasPrefix(folded, word) || strings.HasSuffix(folded, word))
		if (slip || part) && (nearest == "" || distance < least) {
			nearest, least = candidate, distance
		}
	}
	return nearest
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "", "$", "")

// choose is the remedy for a word that is none of the known ones.
func choose(word string, known []string) string {
	if nearest := Nearest(word, known); nearest != "" {
		return `did you mean "` + nearest + `"?`
	}
	if len(known) == 0 {
		return "remove it"
	}
	return "use one of " + strings.Join(known, ", ")
}
