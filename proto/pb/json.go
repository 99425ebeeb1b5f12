package pb

import "errors"

// The ways in which a body can fail CheckJSON.
var (
	ErrNotJSON = errors.New("it is not one JSON document")
	ErrTooDeep = errors.New("it is nested too deep")
)

// CheckJSON tells whether text is one JSON document, as RFC 8259 has it, with at most depth levels. It leaves UTF-8 to
// the caller. Every JSON message passes here twice, once on each side, and the libraries take a second pass for depth.
func CheckJSON(text []byte, depth int) error {
	open := make([]byte, 0, 64) // the bracket that closes each level
	for i := 0; ; {
		// A value starts at i.
		if i = skipSpace(text, i); i >= len(text) {
			return ErrNotJSON
		}
		switch c := text[i]; c {
		case '{', '[':
			// In ASCII, a closing bracket comes two after its opening one.
			if open = append(open, c+2); len(open) > depth {
				return ErrTooDeep
			}
			i = skipSpace(text, i+1)
			if at(text, i) != c+2 {
				if c == '{' {
					i = skipName(text, i)
				}
				continue
			}
		case '"':
			i = skipString(text, i)
		case 't':
			i = skipWord(text, i, "true")
		case 'f':
			i = skipWord(text, i, "false")
		case 'n':
			i = skipWord(text, i, "null")
		default:
			i = skipNumber(text, i)
		}
		// It has ended, and so may the levels around it.
		for i = skipSpace(text, i); len(open) > 0 && at(text, i) == open[len(open)-1]; i = skipSpace(text, i+1) {
			open = open[:len(open)-1]
		}
		switch {
		case len(open) == 0 && i == len(text):
			return nil
		case len(open) == 0 || at(text, i) != ',':
			return ErrNotJSON
		case open[len(open)-1] == '}':
			i = skipName(text, skipSpace(text, i+1))
		default:
			i++
		}
	}
}

// Each skip function gives the position after what it skips. For anything malformed that is past the end, where at
// gives 0 and nothing more matches.
func malformed(text []byte) int { return len(text) + 1 }

func at(text []byte, i int) byte {
	if uint(i) < uint(len(text)) {
		return text[i]
	}
	return 0
}

func skipSpace(text []byte, i int) int {
	for c := at(text, i); c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t'); c = at(text, i) {
		i++
	}
	return i
}

// skipName skips a member's name and its colon.
func skipName(text []byte, i int) int {
	if at(text, i) == '"' {
		if i = skipSpace(text, skipString(text, i)); at(text, i) == ':' {
			return i + 1
		}
	}
	return malformed(text)
}

func skipString(text []byte, i int) int {
	for i++; i < len(text); i++ {
		switch c := text[i]; {
		case c > '"' && c != '\\':
		case c == '"':
			return i + 1
		case c == '\\':
			i = skipEscape(text, i+1) - 1
		case c < ' ':
			return malformed(text)
		}
	}
	return malformed(text)
}

func skipEscape(text []byte, i int) int {
	switch at(text, i) {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		return i + 1
	case 'u':
		for n := 1; n <= 4; n++ {
			if c := at(text, i+n); c-'0' > 9 && (c|0x20)-'a' > 5 {
				return malformed(text)
			}
		}
		return i + 5
	}
	return malformed(text)
}

func skipWord(text []byte, i int, word string) int {
	if len(text)-i < len(word) || string(text[i:i+len(word)]) != word {
		return malformed(text)
	}
	return i + len(word)
}

func skipNumber(text []byte, i int) int {
	if at(text, i) == '-' {
		i++
	}
	if at(text, i) == '0' {
		i++
	} else {
		i = skipDigits(text, i)
	}
	if at(text, i) == '.' {
		i = skipDigits(text, i+1)
	}
	if at(text, i)|0x20 != 'e' {
		return i
	}
	if i++; at(text, i) == '+' || at(text, i) == '-' {
		i++
	}
	return skipDigits(text, i)
}

// skipDigits skips at least one.
func skipDigits(text []byte, i int) int {
	if at(text, i)-'0' > 9 {
		return malformed(text)
	}
	for i++; at(text, i)-'0' <= 9; {
		i++
	}
	return i
}
