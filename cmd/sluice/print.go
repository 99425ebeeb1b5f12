package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/sluice-gateway/sluice/host/api"
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// printer is the one way to the standard streams. On a terminal it escapes control characters, so that no message
// can move the cursor or retitle the window; a pipe or file gets the exact bytes. It keeps a write error for flush.
type printer struct {
	w        *bufio.Writer
	terminal bool
}

func (p *printer) text(s string) {
	if p.terminal {
		s = escape(s, "\n\t")
	}
	_, _ = p.w.WriteString(s)
}

func (p *printer) line(format string, args ...any) { p.text(fmt.Sprintf(format+"\n", args...)) }

func (p *printer) flush() error { return p.w.Flush() }

// json prints a value on one line.
func (p *printer) json(value any) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	p.text(text.String())
	return nil
}

// table aligns rows under their header. Each row stays on one line, whatever its cells hold. Unlike
// text/tabwriter, it does not measure the last column, where the long values are.
func (p *printer) table(header string, rows [][]string) {
	if header != "" {
		rows = append([][]string{strings.Fields(header)}, rows...)
	}
	if len(rows) == 0 {
		return
	}
	widths := make([]int, len(rows[0])-1)
	for _, row := range rows {
		for i := range widths {
			widths[i] = max(widths[i], utf8.RuneCountInString(oneLine(row[i])))
		}
	}
	for _, row := range rows {
		for i, width := range widths {
			cell := oneLine(row[i])
			_, _ = p.w.WriteString(cell + strings.Repeat(" ", width+2-utf8.RuneCountInString(cell)))
		}
		_, _ = p.w.WriteString(oneLine(row[len(widths)]) + "\n")
	}
}

// message prints a message's metadata and body, indented under the caller's heading.
func (p *printer) message(m api.Message) {
	if m.RemoveTopic {
		p.line("  removes the topic")
	} else {
		p.line("  %s", oneLine(strings.TrimSpace(m.Type+" "+m.ContentType)))
	}
	if m.Topic != "" {
		p.line("  topic: %s", oneLine(m.Topic))
	}
	section := func(name string, values map[string]json.RawMessage) {
		if len(values) > 0 {
			p.line("  %s: %s", name, oneLine(pairs(values)))
		}
	}
	section("properties", m.Properties)
	section("annotations", m.Annotations)
	section("fields", m.Fields)
	if m.RemoveTopic {
		return
	}
	if m.Body != nil {
		p.line("  | %s", strings.ReplaceAll(strings.TrimSuffix(*m.Body, "\n"), "\n", "\n  | "))
		return
	}
	const shown = 64
	more := ""
	if len(m.BodyBase64) > shown {
		more = " …"
	}
	p.line("  | %d bytes: % x%s", len(m.BodyBase64), m.BodyBase64[:min(shown, len(m.BodyBase64))], more)
}

// pairs writes a map as NAME=VALUE in order of name.
func pairs[V ~string | ~[]byte](values map[string]V) string {
	var written []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		written = append(written, name+"="+string(values[name]))
	}
	return strings.Join(written, " ")
}

func oneLine(s string) string { return escape(s, "") }

// escape writes control characters, other than those to keep, as JSON does, so that JSON stays JSON.
func escape(s, keep string) string {
	plain := 0
	for plain < len(s) && ' ' <= s[plain] && s[plain] <= '~' {
		plain++
	}
	if plain == len(s) {
		return s
	}
	var escaped strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&escaped, `\x%02x`, s[0])
		case !unicode.IsControl(r) && (r < utf8.RuneSelf || !unicode.Is(unicode.Bidi_Control, r)), strings.ContainsRune(keep, r):
			escaped.WriteString(s[:size])
		case r == '\n':
			escaped.WriteString(`\n`)
		default:
			fmt.Fprintf(&escaped, `\u%04x`, r)
		}
		s = s[size:]
	}
	return escaped.String()
}

// warn tells the person something that is not part of the output.
func (a *app) warn(format string, args ...any) {
	_ = a.out.flush()
	a.errs.line(format, args...)
	_ = a.errs.flush()
}

// result prints a verb's outcome as JSON or as a sentence.
func (a *app) result(value any, format string, args ...any) error {
	if a.json {
		return a.out.json(value)
	}
	a.out.line(format, args...)
	return nil
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func clock(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format(time.DateTime)
}
