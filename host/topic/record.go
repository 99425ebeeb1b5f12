package topic

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// header is the one header that Sluice stores with a value: "MILLISECONDS[+UNWRITTEN] TYPE PROPERTIES". The server
// searches the headers of each message some thirty times, so they are kept short.
const header = "Sluice"

// removedType stands for the type in the marker of a removed topic.
const removedType = "REMOVED"

// origin is all that a stored message says about itself but its time. Messages share it.
type origin struct {
	Properties
	service string
	// valueType is unspecified in the marker of a removed topic.
	valueType pb.Type
	text      string
}

func newOrigin(service string, t pb.Type, p Properties) *origin {
	query := url.Values{"s": {service}}
	set := func(key, value string, when bool) {
		if when {
			query.Set(key, value)
		}
	}
	set("p", strconv.Itoa(int(p.Persistence)), p.Persistence != Full)
	set("r", p.Retained.String(), p.TimeSeries)
	set("n", p.Subscription.String(), p.TimeSeries)
	set("v", "1", p.ValuesOnly)
	set("d", "1", p.DontRetain)
	name := t.Name()
	if t == pb.Type_TYPE_UNSPECIFIED {
		name = removedType
	}
	return &origin{p, service, t, name + " " + query.Encode()}
}

func parseOrigin(text string) (*origin, error) {
	name, rest, _ := strings.Cut(text, " ")
	t := pb.Type(pb.Type_value["TYPE_"+name])
	if t == pb.Type_TYPE_UNSPECIFIED && name != removedType {
		return nil, fmt.Errorf("unknown type %.20q", name)
	}
	query, err := url.ParseQuery(rest)
	if err != nil {
		return nil, err
	}
	persistence, _ := strconv.Atoi(query.Get("p")) // absent is Full
	retained, badRetained := ParseRange(query.Get("r"))
	subscription, badSubscription := ParseRange(query.Get("n"))
	p := Properties{Persistence(persistence), query.Has("r"), retained, subscription, query.Has("v"), query.Has("d"), ""}
	return newOrigin(query.Get("s"), t, p.withDefaults()), errors.Join(badRetained, badSubscription)
}

func (o *origin) removes() bool { return o.valueType == pb.Type_TYPE_UNSPECIFIED }

// stamp is what a host remembers of a stored message.
type stamp struct {
	sequence uint64
	// unwritten counts the stream's superseded records so far. With sequence, it makes the number that readers see.
	unwritten uint64
	millis    int64
	size      int
}

// record is one message of a stream. One without an origin, such as a fence, only takes up a sequence.
type record struct {
	stamp
	path   string
	origin *origin
	value  []byte
	order  Order
	// claim is the entry that a writer admitted the record to.
	claim *entry
	// A conditional record is stored only if its topic is still at the sequence that it replaces.
	replaces    uint64
	conditional bool
	// outdated says that it is older than its topic's value, and goes nowhere.
	outdated bool
	// superseded says that a later record of the same commit replaces this one. No reader could ever find it in the
	// stream, so it goes to the subscribers alone, and has the sequence of the message before it.
	superseded bool
}

// follows gives the sequence of the message before the record.
func (r *record) follows() uint64 {
	if r.superseded {
		return r.sequence
	}
	return r.sequence - 1
}

// appendHeader appends the value of the record's header, which is empty if it has no origin.
func (r *record) appendHeader(out []byte) []byte {
	if r.origin == nil {
		return out
	}
	if out = strconv.AppendInt(out, r.millis, 10); r.unwritten > 0 {
		out = strconv.AppendUint(append(out, '+'), r.unwritten, 10)
	}
	return append(append(out, ' '), r.origin.text...)
}

// decoder reads stored messages, and parses each origin once.
type decoder map[string]*origin

// decode reads a message, given its subject from "topic." or "fence." on.
func (d decoder) decode(subject, head string, sequence uint64, size int) record {
	r := record{stamp: stamp{sequence: sequence, size: size}}
	tokens, isTopic := strings.CutPrefix(subject, "topic.")
	var err error
	if r.path, err = pathOf(tokens); isTopic && err == nil {
		d.readHeader(&r, head)
	}
	return r
}

// readHeader leaves a record without an origin if the header is not ours.
func (d decoder) readHeader(r *record, head string) {
	numbers, text, _ := strings.Cut(head, " ")
	millis, unwritten, _ := strings.Cut(numbers, "+")
	var badTime, badCount error
	r.millis, badTime = strconv.ParseInt(millis, 10, 64)
	r.unwritten, badCount = strconv.ParseUint(cmp.Or(unwritten, "0"), 10, 64)
	if badTime != nil || badCount != nil {
		return
	}
	if r.origin = d[text]; r.origin == nil {
		if o, err := parseOrigin(text); err == nil {
			d[text], r.origin = o, o
		}
	}
}
