package converters

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/htmlindex"

	"github.com/sluice-gateway/sluice/sdk"
)

type csvParameters struct {
	Separator string `json:"separator" jsonschema:"minLength=1,maxLength=1" jsonschema_description:"The character between fields. Left out, it is a comma, and a header row that looks separated by something else fails. A first line such as sep=; overrides it."`
	Charset   string `json:"charset" jsonschema_description:"The charset, such as windows-1252, of bytes that have no byte order mark and name none in their content type. Left out, it is UTF-8."`
}

type csvToJSON struct {
	limits
	csvParameters
}

func (l limits) newCSV(_ context.Context, p csvParameters) (*csvToJSON, error) {
	if utf8.RuneCountInString(p.Separator) > 1 || strings.ContainsAny(p.Separator, "\"\r\n\x00\uFFFD") {
		return nil, fmt.Errorf("separator: %q is not one character that can stand between fields", p.Separator)
	}
	if _, err := htmlindex.Get(cmp.Or(p.Charset, "utf-8")); err != nil {
		return nil, fmt.Errorf("charset: %q is unknown: use a name such as windows-1252", p.Charset)
	}
	return &csvToJSON{l, p}, nil
}

// separatorLine is how a file tells Excel its separator.
var separatorLine = regexp.MustCompile(`^sep=([^"\r\n])\r?\n`)

func (c *csvToJSON) Convert(_ context.Context, m *sdk.Message) error {
	body, err := document(m, c.Charset)
	switch {
	case errors.Is(err, errNotUTF8):
		return fmt.Errorf("%w, or set the parameter charset", err)
	case err != nil:
		return err
	case bytes.IndexByte(body, 0) >= 0:
		return errors.New("the body holds zero bytes, so it is not CSV text: if it is UTF-16, set the parameter charset")
	}
	body, separator := withLineFeeds(body), c.Separator
	named := separatorLine.FindSubmatch(body)
	if named != nil {
		separator, body = string(named[1]), body[len(named[0])-1:] // the line feed stays, for true line numbers
	}
	source := bufferedReaders.Get().(*bufio.Reader)
	defer bufferedReaders.Put(source)
	defer source.Reset(nil) // the pool must not hold on to the body
	source.Reset(bytes.NewReader(body))
	rows := csvRows{csv.NewReader(source), c.limits, separator}
	rows.Comma, _ = utf8.DecodeRuneInString(cmp.Or(separator, ","))
	rows.FieldsPerRecord, rows.ReuseRecord = -1, true
	return c.setWritten(m, rows.appendJSON)
}

// bufferedReaders spares each message the buffer that csv.NewReader would make.
var bufferedReaders = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// withLineFeeds turns the lone carriage returns that end lines in some spreadsheets' files into line feeds.
func withLineFeeds(body []byte) []byte {
	if bytes.Count(body, []byte("\r")) == bytes.Count(body, []byte("\r\n")) {
		return body
	}
	body, quoted := bytes.Clone(body), false
	for i, b := range body {
		if b == '"' {
			quoted = !quoted
		} else if b == '\r' && !quoted && !bytes.HasPrefix(body[i:], []byte("\r\n")) {
			body[i] = '\n'
		}
	}
	return body
}

type csvRows struct {
	*csv.Reader
	limits
	separator string // empty if nobody named one
}

func (r *csvRows) appendJSON(out []byte, limit size) ([]byte, error) {
	header, err := r.header()
	if err != nil {
		return nil, err
	}
	headerLine, out := r.line(), append(out, '[')
	for {
		row, err := r.next()
		switch {
		case errors.Is(err, io.EOF):
			return append(out, ']'), nil
		case err != nil:
			return nil, err
		case r.depth < 2:
			return nil, r.tooDeep()
		case len(row) != len(header):
			return nil, fmt.Errorf("line %d has %d fields, but the header on line %d has %d: "+
				"the header must come first, and a field that holds the separator needs quotes", r.line(), len(row), headerLine, len(header))
		}
		out = append(appendComma(out), '{')
		for i, name := range header {
			// Spreadsheets save columns that were once used, so one without a name is fine while it is empty.
			if name != nil {
				out = appendQuoted(appendKey(out, name), row[i])
			} else if !isBlank(row[i]) {
				return nil, fmt.Errorf("line %d has a value in column %d, which the header on line %d does not name: "+
					"the header must come first, and name every column", r.line(), i+1, headerLine)
			}
		}
		if out = append(out, '}'); len(out) > limit.bytes {
			return nil, limit.exceeded()
		}
	}
}

// header gives the key of each column, or nil for one without a name.
func (r *csvRows) header() ([]key, error) {
	row, err := r.next()
	if errors.Is(err, io.EOF) {
		return nil, errors.New("the body has no header row")
	} else if err != nil {
		return nil, err
	}
	suspects := ""
	if len(row) == 1 {
		suspects = strings.ReplaceAll(",;\t|", string(r.Comma), "")
	}
	if r.separator == "" {
		suspects += ";\t" // with decimal commas, such a file can even have as many commas in each line
	}
	// Where the header has a space after each separator, that is the file's style and no part of a value.
	r.TrimLeadingSpace = len(row) > 1 && !unicode.IsSpace(r.Comma) &&
		!slices.ContainsFunc(row[1:], func(name string) bool { return !strings.HasPrefix(name, " ") })
	header, seen := make([]key, len(row)), map[string]bool{}
	for i, name := range row {
		if at := strings.IndexAny(name, suspects); at >= 0 {
			return nil, fmt.Errorf("the header on line %d holds %q: set the parameter separator to the character between fields", r.line(), name[at:at+1])
		}
		if name = strings.TrimSpace(name); name == "" {
			continue
		}
		if seen[name] {
			return nil, fmt.Errorf("the header on line %d has %.40q twice: give each column its own name", r.line(), name)
		}
		header[i], seen[name] = newKey(name), true
	}
	return header, nil
}

// next gives the next row that is not empty.
func (r *csvRows) next() ([]string, error) {
	for {
		row, err := r.Read()
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("%w: check the quotes, and that the parameter separator (%q) is right", err, string(r.Comma))
		}
		if err != nil || slices.ContainsFunc(row, func(field string) bool { return !isBlank(field) }) {
			return row, err
		}
	}
}

func (r *csvRows) line() int {
	line, _ := r.FieldPos(0)
	return line
}

func isBlank(s string) bool { return strings.TrimSpace(s) == "" }
