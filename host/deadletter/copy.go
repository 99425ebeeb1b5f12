package deadletter

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"
	"unicode"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	maxReasonBytes = 1024
	// brokerRoutingKey is set anew by RabbitMQ each time that a message is sent.
	brokerRoutingKey = "x-routing-key"
)

// clean makes one short line of valid text, whatever a plugin put in its error.
func clean(reason string) string {
	if len(reason) > maxReasonBytes {
		reason = strings.ToValidUTF8(reason[:maxReasonBytes-len("…")], "") + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(reason, "?"))
}

// fresh is the edit that takes off a message what was noted on its last journey. x-cc goes too, or each sending would
// reach further queues.
func fresh() codec.Edit {
	e := codec.Edit{Fields: map[string]*pb.Value{"deliveryCount": nil}, Annotations: map[string]*pb.Value{}}
	for _, key := range [...]string{
		versionKey, idKey, reasonKey, originKey, serviceKey, attemptsKey, timeKey, trackedKey, wrappedKey,
		codec.TurnAnnotation, codec.ProgressAnnotation,
		codec.DeliveryCountAnnotation, codec.CopyToAnnotation, brokerRoutingKey, "x-exchange",
	} {
		e.Annotations[key] = nil
	}
	for _, key := range setAside {
		e.Annotations[key] = nil
	}
	return e
}

// lasting is fresh, and keeps a copy from being dropped or refused.
func lasting() codec.Edit {
	e := fresh()
	for field := range setAside {
		e.Fields[field] = nil
	}
	e.Fields["durable"] = boolean(true)
	return e
}

// copyOf gives the dead letter for a failure.
func (q *Queue) copyOf(f *Failure, now time.Time) ([]byte, error) {
	// Only on the dead letter queue are the annotations Sluice's own. Elsewhere any producer could have written them.
	var earlier Letter
	if q.Source.GetDeadLetters() {
		earlier = q.read(f.Delivery.Raw)
	}
	notes := q.notes(f, earlier, now)
	delivered, _ := q.parse(f.Delivery.Raw) // the annotations come before most faults
	notes[codec.RoutingKeyAnnotation] = cmp.Or(delivered.Annotation(codec.RoutingKeyAnnotation), delivered.Annotation(brokerRoutingKey))

	m, err := q.parse(f.raw())
	if err != nil {
		notes[wrappedKey] = boolean(true)
		return codec.Encode(&pb.Message{Body: f.raw(), Type: pb.Type_TYPE_BINARY, Metadata: &pb.Metadata{Annotations: notes}})
	}
	e := lasting()
	maps.Copy(e.Annotations, notes)
	if earlier.version > 0 {
		for _, key := range setAside {
			e.Annotations[key] = delivered.Annotation(key)
		}
		e.Annotations[wrappedKey] = m.Annotation(wrappedKey)
		return m.Rewrite(e)
	}
	for field, key := range setAside {
		e.Annotations[key] = m.Field(field)
	}
	e.Annotations[setAside["durable"]] = boolean(m.Field("durable").GetBoolean())
	return m.Rewrite(e)
}

// notes says why, whence and when. A letter that fails again keeps its id and its first origin.
func (q *Queue) notes(f *Failure, earlier Letter, now time.Time) map[string]*pb.Value {
	id, origin, service, tracked := earlier.ID, q.origin(), q.Service, map[string]string{}
	if id == "" || f.Part != nil {
		var random [idBytes]byte
		rand.Read(random[:])
		id = hex.EncodeToString(random[:])
	}
	if earlier.version > 0 {
		origin, service = earlier.Origin, earlier.Service
	}
	notes := map[string]*pb.Value{
		versionKey:  integer(formatVersion),
		idKey:       pb.Text(id),
		reasonKey:   pb.Text(clean(f.Reason)),
		originKey:   pb.Text(origin),
		serviceKey:  pb.Text(service),
		attemptsKey: integer(earlier.Attempts + max(f.Attempts, 1)),
		timeKey:     {Kind: &pb.Value_Timestamp{Timestamp: now.UnixMilli()}},
	}
	if f.Turn != 0 {
		notes[codec.TurnAnnotation] = &pb.Value{Kind: &pb.Value_Int64{Int64: f.Turn}}
	}
	if f.Progress != "" {
		notes[codec.ProgressAnnotation] = pb.Text(f.Progress)
	}
	maps.Copy(tracked, earlier.Tracked)
	if maps.Copy(tracked, f.Tracked); len(tracked) > 0 {
		text, _ := json.Marshal(tracked) // a map of strings always has a JSON form
		notes[trackedKey] = pb.Text(string(text))
	}
	return notes
}

// plainCopyOf gives a dead letter with nothing added, for a message that leaves no room under the broker's size limit.
func (q *Queue) plainCopyOf(f *Failure) ([]byte, error) {
	m, err := q.parse(f.raw())
	if err != nil {
		return f.raw(), nil
	}
	return m.Rewrite(lasting())
}

// original gives a field as it was before the letter was set aside.
func (l *Letter) original(field string) *pb.Value {
	switch {
	case l.message == nil:
		return nil
	case l.version == 0:
		return l.message.Field(field)
	}
	return l.message.Annotation(setAside[field])
}

// restore gives a letter as it is to be resent. What would get it dropped or refused stays in its annotation: an
// expiry time that has passed, and the user id unless withUser is set.
func (l *Letter) restore(now time.Time, withUser bool) ([]byte, error) {
	if l.version > formatVersion {
		return nil, fmt.Errorf("it is in format %d, from a newer Sluice: resend it with that version", l.version)
	}
	if l.message == nil {
		return l.Raw, nil
	}
	e := fresh()
	for _, key := range [...]string{timeKey, codec.TurnAnnotation, codec.ProgressAnnotation} {
		delete(e.Annotations, key)
	}
	if l.version == 0 {
		// The time is what marks a message as resent.
		e.Annotations[timeKey] = &pb.Value{Kind: &pb.Value_Timestamp{Timestamp: cmp.Or(l.Time, now).UnixMilli()}}
	}
	for field, key := range setAside {
		v := l.original(field)
		e.Fields[field] = v
		if field == "userId" && !withUser || field == "absoluteExpiryTime" && !timeOf(v).After(now) {
			e.Fields[field], e.Annotations[key] = nil, v
		}
	}
	return l.message.Rewrite(e)
}

func boolean(b bool) *pb.Value { return &pb.Value{Kind: &pb.Value_Boolean{Boolean: b}} }
func integer(n int) *pb.Value  { return &pb.Value{Kind: &pb.Value_Int64{Int64: int64(n)}} }
