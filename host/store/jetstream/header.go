package jetstream

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/sluice-gateway/sluice/host/store"
)

// The server searches the headers of each message some thirty times, so they are kept short.
const (
	// Header is stored with every event: "MILLISECONDS[+OFFSET] TYPE PROPERTIES".
	Header = "Sluice"
	// OrderHeader is stored with a value that has a lasting store.Order.
	OrderHeader = "Sluice-Order"
)

// AppendHeader appends the value of an event's Header, which is empty if it has no origin.
func AppendHeader(out []byte, e *store.Entry) []byte {
	if e.Origin == nil {
		return out
	}
	if out = strconv.AppendInt(out, e.Millis, 10); e.Offset > 0 {
		out = strconv.AppendUint(append(out, '+'), e.Offset, 10)
	}
	return append(append(out, ' '), e.Origin.Text...)
}

// decoder reads headers, and parses each origin once.
type decoder map[string]*store.Origin

// readHeader leaves an entry without an origin if the header is not Sluice's.
func (d decoder) readHeader(e *store.Entry, header string) {
	numbers, text, _ := strings.Cut(header, " ")
	millis, offset, _ := strings.Cut(numbers, "+")
	var badTime, badOffset error
	e.Millis, badTime = strconv.ParseInt(millis, 10, 64)
	e.Offset, badOffset = strconv.ParseUint(cmp.Or(offset, "0"), 10, 64)
	if badTime != nil || badOffset != nil {
		return
	}
	if e.Origin = d[text]; e.Origin == nil {
		if o, err := store.ParseOrigin(text); err == nil {
			d[text], e.Origin = o, o
		}
	}
}
