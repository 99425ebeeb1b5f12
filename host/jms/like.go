package jms

import (
	"errors"
	"regexp"
	"strings"
)

// noEscape is the escape character of a pattern that has none.
const noEscape = -1

// compileLike turns a LIKE pattern into a regular expression, which Go matches in time linear in the text.
func compileLike(pattern string, escape rune) (*regexp.Regexp, error) {
	var expression strings.Builder
	escaped := false
	for _, r := range pattern {
		switch {
		case !escaped && r == escape:
			escaped = true
			continue
		case !escaped && r == '%':
			expression.WriteString(".*")
		case !escaped && r == '_':
			expression.WriteString(".")
		default:
			expression.WriteString(regexp.QuoteMeta(string(r)))
		}
		escaped = false
	}
	if escaped {
		return nil, errors.New("this pattern ends with its escape character: write that twice to match it")
	}
	compiled, err := regexp.Compile(`(?s)^` + expression.String() + `$`)
	if err != nil {
		return nil, errors.New("this pattern is too long")
	}
	return compiled, nil
}
