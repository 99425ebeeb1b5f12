package plugin

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
)

const (
	// maxLine is where a line of output is cut. It leaves room for a stack trace in a structured line.
	maxLine = 16 << 10
	// The burst lets the dump of a crash through. Past it, lines are counted and dropped, never waited for.
	linesPerSecond, lineBurst = 20, 500
	maxLastWords              = 300
)

// output takes what one process prints into the host's log.
type output struct {
	log hclog.Logger
	// limiter belongs to the binary, so that a crash loop earns no new burst.
	limiter *rate.Limiter

	mu      sync.Mutex
	dropped int
	last    []byte
	final   bool // last is the headline of a crash, and what follows is its trace
}

// lines is a writer that hands on whole lines, each cut at maxLine. The slice is valid only during the call.
type lines struct {
	each    func([]byte)
	pending []byte
}

func (l *lines) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		l.pending = append(l.pending, piece[:min(len(piece), maxLine-len(l.pending))]...)
		if piece[len(piece)-1] == '\n' {
			l.flush()
		}
	}
	return len(p), nil
}

func (l *lines) flush() {
	if line := bytes.TrimRight(l.pending, "\r\n"); len(line) > 0 {
		l.each(line)
	}
	l.pending = l.pending[:0]
}

func readLines(from io.Reader, each func([]byte)) {
	l := &lines{each: each}
	_, _ = io.Copy(l, from) // however it ends, the process has no more to say
	l.flush()
}

// headlines begin the line in which Go or Node.js says why it is dying.
var headlines = []string{"panic: ", "fatal error: ", "Error: ", "TypeError: ", "SyntaxError: ", "ReferenceError: ", "RangeError: "}

func (o *output) line(line []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	headline := slices.ContainsFunc(headlines, func(h string) bool { return bytes.HasPrefix(line, []byte(h)) })
	if headline || !o.final && line[0] != '{' {
		o.last, o.final = append(o.last[:0], line[:min(len(line), maxLastWords)]...), headline
	}
	if !o.limiter.Allow() {
		o.dropped++
		return
	}
	level, message, fields := parseLine(line)
	if o.dropped > 0 {
		fields, o.dropped = append(fields, "linesDroppedBefore", o.dropped), 0
	}
	o.log.Log(level, message, fields...)
}

// lastWords is the line most likely to say why the process ended.
func (o *output) lastWords() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.last)
}

// parseLine reads hclog's JSON. Any other line is logged as it is.
func parseLine(line []byte) (level hclog.Level, message string, fields []any) {
	var entry map[string]any
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	if line[0] != '{' || decoder.Decode(&entry) != nil {
		return hclog.Info, printable(string(line)), nil
	}
	message, structured := entry["@message"].(string)
	if !structured {
		return hclog.Info, printable(string(line)), nil
	}
	name, _ := entry["@level"].(string)
	if level = hclog.LevelFromString(name); level == hclog.NoLevel || level == hclog.Off {
		level = hclog.Info
	}
	for _, key := range slices.Sorted(maps.Keys(entry)) {
		if !strings.HasPrefix(key, "@") {
			fields = append(fields, printable(key), entry[key])
		}
	}
	return level, printable(message), fields
}

// printable keeps a plugin's text from forging lines of the log or steering a terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r != '\t' && unicode.IsControl(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(text)
	}
	return text
}
