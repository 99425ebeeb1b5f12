package topic

import (
	"errors"
	"fmt"
	"strings"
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
