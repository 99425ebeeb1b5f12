package topic

import (
	"cmp"
	"math/big"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// orderHeader is stored with a value that has a lasting Order: a URL query with the keys k, c and t.
const orderHeader = "Sluice-Order"

// Order is what is known of where an update stands among those of its topic. AMQP has no general order key, so an update
// replaces a plain topic's value unless this shows it to be older. The zero value shows nothing.
type Order struct {
	// Key is from [OrderKey], if the service has orderBy.
	Key string
	// Created is the message's creation-time, in milliseconds.
	Created int64
	// Turn is when the message first had its turn to be published, in nanoseconds. Left zero, it is the time of the write.
	Turn int64
	// Link names the stretch of one consumer's life in which the message arrived. Deliveries counts this delivery too.
	// Neither is stored.
	Link, Deliveries uint32
	// Resent says that the message has been a dead letter.
	Resent bool
}

// OrderKey gives the key for a message whose header or property of that name has that value.
func OrderKey(name, value string) string { return url.QueryEscape(name) + "=" + value }

// olderThan tells whether an update is known to be older than a topic's value.
func (o *Order) olderThan(value *Order) bool {
	if c := compareKeys(o.Key, value.Key); c != 0 {
		return c < 0
	}
	switch {
	case o.Deliveries <= 1 && !o.Resent:
		return false
	case o.Created != 0 && value.Created != 0 && o.Created != value.Created:
		return o.Created < value.Created
	case o.Resent:
		return o.Turn < value.Turn
	}
	// The broker has put this message behind one that it first delivered later.
	return o.Link != 0 && o.Link == value.Link && value.Deliveries < o.Deliveries
}

// decimalNumber has a short exponent, so that no number is costly to compare exactly.
var decimalNumber = regexp.MustCompile(`^[-+]?\d+(\.\d+)?([eE][-+]?\d{1,3})?$`)

// compareKeys compares two numbers as numbers, two RFC 3339 times as times, and anything else as text. Keys of
// different names are equal, since a value from before a change of orderBy must not keep its topic for ever.
func compareKeys(a, b string) int {
	if a == "" || b == "" {
		return 0
	}
	nameA, a, _ := strings.Cut(a, "=")
	nameB, b, _ := strings.Cut(b, "=")
	if nameA != nameB {
		return 0
	}
	if x, err := strconv.ParseInt(a, 10, 64); err == nil {
		if y, err := strconv.ParseInt(b, 10, 64); err == nil {
			return cmp.Compare(x, y)
		}
	}
	if x, err := time.Parse(time.RFC3339, a); err == nil {
		if y, err := time.Parse(time.RFC3339, b); err == nil {
			return x.Compare(y)
		}
	}
	if decimalNumber.MatchString(a) && decimalNumber.MatchString(b) {
		x, _ := new(big.Rat).SetString(a)
		y, _ := new(big.Rat).SetString(b)
		return x.Cmp(y)
	}
	return strings.Compare(a, b)
}

// lasting leaves out what means nothing to another host, or after a restart.
func (o *Order) lasting() Order { return Order{Key: o.Key, Created: o.Created, Turn: o.Turn} }

// appendHeader appends the value of orderHeader, which is empty if there is nothing to store.
func (o *Order) appendHeader(out []byte) []byte {
	start := len(out)
	name := func(text string) []byte {
		if len(out) > start {
			out = append(out, '&')
		}
		return append(out, text...)
	}
	if o.Key != "" {
		out = append(name("k="), url.QueryEscape(o.Key)...)
	}
	if o.Created != 0 {
		out = strconv.AppendInt(name("c="), o.Created, 10)
	}
	if o.Turn != 0 {
		out = strconv.AppendInt(name("t="), o.Turn, 10)
	}
	return out
}

// parseOrder reads orderHeader. What cannot be read is unknown.
func parseOrder(text string) (o Order) {
	if text == "" {
		return o
	}
	query, _ := url.ParseQuery(text)
	o.Key = query.Get("k")
	o.Created, _ = strconv.ParseInt(query.Get("c"), 10, 64)
	o.Turn, _ = strconv.ParseInt(query.Get("t"), 10, 64)
	return o
}
