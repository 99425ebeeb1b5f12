package store

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// removedType stands for the type in the origin of a marker.
const removedType = "REMOVED"

// Origin is what an event says about its topic. Events share it, and it never changes. Equal origins have equal Text.
type Origin struct {
	Properties
	Service string
	// Type is unspecified in the marker of a removed topic.
	Type pb.Type
	Log  Log
	// Text is how it is stored: the type, a space, and a URL query.
	Text string
}

// NewOrigin makes the origin of a service's values of one type.
func NewOrigin(service string, t pb.Type, p Properties) *Origin {
	p = p.withDefaults()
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
	set("x", strconv.FormatInt(p.ExpireAfter.Milliseconds(), 10), p.ExpireAfter > 0)
	name := t.Name()
	if t == pb.Type_TYPE_UNSPECIFIED {
		name = removedType
	}
	return &Origin{Properties: p, Service: service, Type: t, Log: p.log(), Text: name + " " + query.Encode()}
}

// ParseOrigin reads an origin's Text.
func ParseOrigin(text string) (*Origin, error) {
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
	expiry, badExpiry := time.ParseDuration(cmp.Or(query.Get("x"), "0") + "ms")
	return NewOrigin(query.Get("s"), t, Properties{
		Persistence: Persistence(persistence), TimeSeries: query.Has("r"), Retained: retained, Subscription: subscription,
		ValuesOnly: query.Has("v"), DontRetain: query.Has("d"), ExpireAfter: expiry.Truncate(time.Millisecond),
	}), errors.Join(badRetained, badSubscription, badExpiry)
}

// Removes tells whether this is the origin of a marker.
func (o *Origin) Removes() bool { return o.Type == pb.Type_TYPE_UNSPECIFIED }

// Marker gives the origin of the marker that removes a topic of this origin.
func (o *Origin) Marker() *Origin {
	return NewOrigin(o.Service, pb.Type_TYPE_UNSPECIFIED, o.Properties)
}
