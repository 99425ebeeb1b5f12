package deadletter

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// formatVersion is on every letter. It changes when an annotation changes its meaning.
const formatVersion = 1

// The annotations of a dead letter.
const (
	versionKey  = "x-sluice-version"
	idKey       = "x-sluice-id"
	reasonKey   = "x-sluice-reason"
	originKey   = "x-sluice-origin"
	serviceKey  = "x-sluice-service"
	attemptsKey = "x-sluice-attempts"
	timeKey     = codec.SetAsideAnnotation
	trackedKey  = "x-sluice-tracked"
	// wrappedKey says that the body is the whole of a message that could not be read.
	wrappedKey = "x-sluice-wrapped"
)

// setAside maps the fields that could get a copy dropped or refused to the annotations that they travel in.
var setAside = map[string]string{
	"durable":            "x-sluice-durable",
	"ttl":                "x-sluice-ttl",
	"absoluteExpiryTime": "x-sluice-expiry",
	"userId":             "x-sluice-user-id",
}

const (
	idBytes = 8
	// leastDepth lets a message that failed on the nesting limit keep its properties as a dead letter.
	leastDepth = 10_000
)

// Letter is a message in a dead letter queue. Of one that Sluice did not put there, only what its broker noted is known.
type Letter struct {
	// ID stays the same for as long as the letter is in its queue.
	ID       string            `json:"id"`
	Reason   string            `json:"reason"`
	Origin   string            `json:"origin"`
	Service  string            `json:"service"`
	Attempts int               `json:"attempts"`
	Time     time.Time         `json:"time,omitzero"`
	Tracked  map[string]string `json:"tracked,omitempty"`
	Size     int               `json:"size"`
	// Raw is the AMQP message, with the original body and properties.
	Raw []byte `json:"-"`

	// version is 0 for a letter that Sluice did not write.
	version int64
	// message is nil if Raw cannot be read, or was wrapped.
	message *codec.Message
}

func (q *Queue) parse(raw []byte) (codec.Message, error) {
	return codec.Parse(raw, max(q.MaxDepth, leastDepth))
}

// read makes a letter of any bytes.
func (q *Queue) read(raw []byte) Letter {
	l := Letter{Raw: raw, Size: len(raw)}
	m, err := q.parse(raw)
	if err == nil {
		l.message = &m
	}
	if l.version, _ = codec.Integer(m.Annotation(versionKey)); l.version > 0 {
		l.readOwn(&m)
	} else {
		l.readForeign(&m)
	}
	if l.ID == "" {
		digest := codec.Digest(raw)
		l.ID = hex.EncodeToString(digest[:idBytes])
	}
	return l
}

func (l *Letter) readOwn(m *codec.Message) {
	attempts, _ := codec.Integer(m.Annotation(attemptsKey))
	l.ID, l.Reason = m.Annotation(idKey).GetText(), m.Annotation(reasonKey).GetText()
	l.Origin, l.Service = m.Annotation(originKey).GetText(), m.Annotation(serviceKey).GetText()
	l.Attempts, l.Time = int(attempts), timeOf(m.Annotation(timeKey))
	if tracked := m.Annotation(trackedKey); tracked != nil {
		_ = json.Unmarshal([]byte(tracked.GetText()), &l.Tracked) // a damaged note must not hide its letter
	}
	if m.Annotation(wrappedKey).GetBoolean() {
		if original, _, _, err := m.Body(); err == nil {
			l.Raw, l.Size, l.message = original, len(original), nil
		}
	}
}

// readForeign takes what Service Bus and RabbitMQ note when they dead-letter a message themselves.
func (l *Letter) readForeign(m *codec.Message) {
	first := func(values ...*pb.Value) string { return clean(cmp.Or(values...).Format()) }
	l.Reason = first(m.Property("DeadLetterErrorDescription"), m.Property("DeadLetterReason"), m.Annotation("x-first-death-reason"))
	l.Origin = first(m.Annotation("x-opt-deadletter-source"), m.Annotation("x-first-death-queue"))
	l.Time = timeOf(m.Annotation("x-opt-enqueued-time"))
}

func timeOf(v *pb.Value) time.Time {
	t, _ := v.Native().(time.Time)
	return t
}
