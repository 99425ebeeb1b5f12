package topic

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// CleanPath gives a path as it is stored: without a slash at either end.
func CleanPath(path string) (string, error) {
	clean := strings.Trim(path, "/")
	switch {
	case clean == "":
		return "", errors.New("the topic path is empty")
	case !utf8.ValidString(clean):
		return "", fmt.Errorf("the topic path %.80q is not UTF-8", path)
	case strings.Contains(clean, "//"):
		return "", fmt.Errorf("the topic path %.80q has an empty level", path)
	}
	return clean, nil
}

// appendSubject appends a clean path as NATS tokens: a level becomes a token, and whatever NATS would read as syntax
// or refuse becomes %XX.
func appendSubject(out []byte, path string) []byte {
	const hex = "0123456789ABCDEF"
	for i, r := range path {
		switch {
		case r == '/':
			out = append(out, '.')
		case r == '.', r == '*', r == '>', r == '%', r == ' ', r == utf8.RuneError, !unicode.IsPrint(r):
			for _, c := range []byte(path[i : i+utf8.RuneLen(r)]) {
				out = append(out, '%', hex[c>>4], hex[c&15])
			}
		default:
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}

// pathOf undoes appendSubject.
func pathOf(tokens string) (string, error) {
	return url.PathUnescape(strings.ReplaceAll(tokens, ".", "/"))
}
