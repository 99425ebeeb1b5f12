package topic

import (
	"cmp"
	"math/big"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
)

// OrderKey gives the key for a message whose header or property of that name has that value.
func OrderKey(name, value string) string { return url.QueryEscape(name) + "=" + value }

// isOlder tells whether an update is known to be older than a topic's value.
func isOlder(o, value *store.Order) bool {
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
