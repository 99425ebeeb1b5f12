package jms

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The symbols of tokens that are not keywords or operators, as errors name them.
const (
	endSymbol    = "the end"
	nameSymbol   = "a name"
	stringSymbol = "a string in single quotes"
	numberSymbol = "a number"
)

type token struct {
	// symbol is a keyword in capitals, an operator, or one of the constants above.
	symbol string
	// text is a name or a string without its quotes, or a number as written.
	text       string
	start, end int
}

var (
	keywords  = [...]string{"AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE"}
	operators = [...]string{"<>", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "(", ")", ","}

	numberStart = regexp.MustCompile(`^(0[xX][[:xdigit:]]+[lL]?|\d+[lL]|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?[fFdD]?)`)
)

// scan reads the first token at or after an offset. On an error the token still says where it starts.
func scan(selector string, offset int) (token, error) {
	rest := strings.TrimLeft(selector[offset:], " \t\f\r\n")
	t := token{symbol: endSymbol, start: len(selector) - len(rest)}
	first, _ := utf8.DecodeRuneInString(rest)
	var length int
	var err error
	switch {
	case rest == "":
	case first == '\'':
		t.symbol = stringSymbol
		t.text, length, err = scanQuoted(rest)
	case first == '"':
		t.symbol = nameSymbol
		t.text, length, err = scanQuoted(rest)
	case startsName(first):
		length = len(rest) - len(strings.TrimLeftFunc(rest, continuesName))
		t.symbol, t.text = wordSymbol(rest[:length]), rest[:length]
	case first == '.' || first >= '0' && first <= '9':
		t.symbol, t.text = numberSymbol, numberStart.FindString(rest)
		length = len(t.text)
		if next, _ := utf8.DecodeRuneInString(rest[length:]); length == 0 || next == '.' || continuesName(next) {
			err = errors.New(`this is neither a number nor a name: put a name that has other characters in "double quotes"`)
		}
	default:
		t.symbol, err = scanOperator(rest)
		length = len(t.symbol)
	}
	t.end = t.start + length
	return t, err
}

func startsName(r rune) bool { return unicode.In(r, unicode.L, unicode.Nl, unicode.Sc, unicode.Pc) }

func continuesName(r rune) bool {
	return startsName(r) || unicode.In(r, unicode.Nd, unicode.Mn, unicode.Mc)
}

func wordSymbol(word string) string {
	for _, keyword := range keywords {
		// Equal lengths keep out the letters beyond ASCII that fold to it.
		if len(word) == len(keyword) && strings.EqualFold(word, keyword) {
			return keyword
		}
	}
	return nameSymbol
}

// scanQuoted reads up to the closing quote. A doubled quote stands for one.
func scanQuoted(s string) (content string, length int, err error) {
	quote := s[:1]
	for i := 1; i < len(s); i++ {
		if s[i] != s[0] {
			continue
		}
		if i++; !strings.HasPrefix(s[i:], quote) {
			return strings.ReplaceAll(s[1:i-1], quote+quote, quote), i, nil
		}
	}
	return "", 0, errors.New("this quote is never closed: write a quote inside a string twice")
}

func scanOperator(s string) (string, error) {
	for _, operator := range operators {
		if strings.HasPrefix(s, operator) {
			return operator, nil
		}
	}
	return "", errors.New("this is not part of the selector language, whose operators are = <> < <= > >= + - * / AND OR NOT")
}

// parseNumber reads a Java literal. The sign comes with it, as the least integer has no positive twin.
func parseNumber(sign, literal string) (operand, error) {
	literal = strings.ToLower(literal)
	if !strings.HasPrefix(literal, "0x") && strings.ContainsAny(literal, ".efd") {
		number, bits := operand{kind: double}, 64
		if strings.HasSuffix(literal, "f") {
			number.kind, bits = float, 32
		}
		var err error
		if number.real, err = strconv.ParseFloat(sign+strings.TrimRight(literal, "fd"), bits); err != nil {
			return operand{}, errors.New("this number is too large")
		}
		return number, nil
	}
	n, err := strconv.ParseUint(strings.TrimSuffix(literal, "l"), 0, 64)
	switch decimal := literal[0] != '0'; {
	case errors.Is(err, strconv.ErrSyntax):
		return operand{}, errors.New("a number that starts with 0 is octal: leave out the 0")
	case err != nil, decimal && n > math.MaxInt64 && (sign != "-" || n != -math.MinInt64):
		return operand{}, errors.New("this integer does not fit in 64 bits: write it with a decimal point")
	case sign == "-":
		n = -n
	}
	return operand{kind: integer, integer: int64(n)}, nil
}
