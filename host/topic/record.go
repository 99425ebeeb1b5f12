package topic

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// header is the one header that Sluice stores with a value: "MILLISECONDS TYPE PROPERTIES". The server searches the
// headers of each message some thirty times, so they are kept short.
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
	p := Properties{Persistence(persistence), query.Has("r"), retained, subscription, query.Has("v"), query.Has("d")}
	return newOrigin(query.Get("s"), t, p.withDefaults()), errors.Join(badRetained, badSubscription)
}

func (o *origin) removes() bool { return o.valueType == pb.Type_TYPE_UNSPECIFIED }

// stamp is what a host remembers of a stored message.
type stamp struct {
	sequence uint64
	millis   int64
	size     int
}

// record is one message of a stream. One without an origin, such as a fence, only takes up a sequence.
type record struct {
	stamp
	path   string
	origin *origin
	value  []byte
	// claim is the entry that a writer admitted the record to.
	claim *entry
	// replaces, if not zero, is the sequence that its topic must still be at.
	replaces uint64
}

// decoder reads stored messages, and parses each origin once.
type decoder map[string]*origin

// decode reads a message, given its subject from "topic." or "fence." on.
func (d decoder) decode(subject, head string, sequence uint64, size int) record {
	r := record{stamp: stamp{sequence: sequence, size: size}}
	tokens, isTopic := strings.CutPrefix(subject, "topic.")
	var err error
	if r.path, err = pathOf(tokens); isTopic && err == nil {
		r.millis, r.origin = d.header(head)
	}
	return r
}

// header gives no origin for a header that is not ours.
func (d decoder) header(head string) (millis int64, _ *origin) {
	digits, text, _ := strings.Cut(head, " ")
	millis, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return 0, nil
	}
	if d[text] == nil {
		if o, err := parseOrigin(text); err == nil {
			d[text] = o
		}
	}
	return millis, d[text]
}
