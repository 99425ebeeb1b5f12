package jetstream

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/host/store"
)

// maxSubjectBytes keeps a subject within a NATS control line, past which the server drops the connection.
const maxSubjectBytes = 3600

// Token turns any text into one token of a subject or stream name. Different texts give different tokens.
func Token(text string) string {
	var out strings.Builder
	for _, c := range []byte(text) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, "=%02X", c)
		}
	}
	return out.String()
}

// Names gives the subjects and stream names of one gateway.
type Names struct{ gateway string }

// NamesOf takes a gateway's id, which is "sluice" if it is empty.
func NamesOf(id string) Names { return Names{Token(cmp.Or(id, "sluice"))} }

// Subject gives "sluice.ID." and then the tokens.
func (n Names) Subject(tokens ...string) string {
	return "sluice." + n.gateway + "." + strings.Join(tokens, ".")
}

// Stream gives the name of a log's stream, or of a table's.
func (n Names) Stream(name string) string { return "sluice_" + n.gateway + "_" + name }

// Stored gives the subject that a topic is stored under.
func (n Names) Stored(log store.Log, path string) string {
	return string(AppendPath([]byte(n.Subject("store", string(log), "topic.")), path))
}

// Live gives the subject that NATS clients get a topic's updates on.
func (n Names) Live(path string) string {
	return string(AppendPath([]byte(n.Subject("live.topic.")), path))
}

func (n Names) checkPath(log store.Log, path string) error {
	const fixed = len("sluice..store..topic.")
	if fixed+len(n.gateway)+len(log)+3*len(path) > maxSubjectBytes && len(n.Stored(log, path)) > maxSubjectBytes {
		return fmt.Errorf("the topic path %.80q is past the limit of %d bytes for a NATS subject", path, maxSubjectBytes)
	}
	return nil
}

// AppendPath appends a clean path as NATS tokens: a level becomes a token, and whatever NATS would read as syntax or
// refuse becomes %XX.
func AppendPath(out []byte, path string) []byte {
	const hex = "0123456789ABCDEF"
	for i, r := range path {
		switch {
		case r == '/':
			out = append(out, '.')
		case r == '.', r == '*', r == '>', r == '%', r == ' ', r == utf8.RuneError, !unicode.IsPrint(r):
			_, size := utf8.DecodeRuneInString(path[i:])
			for _, c := range []byte(path[i : i+size]) {
				out = append(out, '%', hex[c>>4], hex[c&15])
			}
		default:
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}

// ParsePath undoes AppendPath.
func ParsePath(tokens string) (string, error) {
	return url.PathUnescape(strings.ReplaceAll(tokens, ".", "/"))
}
