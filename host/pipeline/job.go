package pipeline

import (
	"cmp"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/jms"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Job is one message on its way, and how far it has come. It must not be copied.
type Job struct {
	// Origin is the delivered message.
	Origin jms.Message
	// Link is the job's store.Order.Link.
	Link uint32
	// Outdated says that a topic has kept a newer value in place of one of its parts.
	Outdated bool

	input   *pb.Message  // what enters the chain; nil if the message cannot be read
	standIn *pb.Metadata // set if input is one part of the delivery, made by a service plugin
	key     string       // made when first needed
	turn    int64        // its store.Order.Turn
	resent  bool
	earlier *Progress // from before it was delivered again, until its parts have taken that over

	parts    []part // what it has become: none if skipped, several if split
	finished int    // of its parts, at the front
	// blockedParts wait for another attempt, and failedParts will get none.
	blockedParts, failedParts int
	// err is a failure of the whole, after so many attempts.
	err      error
	attempts int

	first [1]part // spares most jobs an allocation
}

// Read makes j the job for an AMQP message that came from source.
func (j *Job) Read(raw []byte, source string, arrived time.Time, limits config.Limits) {
	j.Origin = jms.Message{Source: source, Arrived: arrived}
	var err error
	j.Origin.Message, err = codec.Parse(raw, limits.Depth)
	j.readLetter()
	if err != nil {
		j.Fail(err, 1)
		return
	}
	body, kind, contentType, err := j.Origin.Body()
	if err = cmp.Or(err, limits.CheckBody(body)); err != nil {
		j.Fail(err, 1)
		return
	}
	j.start(&pb.Message{Body: body, Type: kind, ContentType: contentType})
}

// readLetter takes in what a message carries if it has been a dead letter.
func (j *Job) readLetter() {
	setAside, resent := codec.Integer(j.Origin.Annotation(codec.SetAsideAnnotation))
	if !resent {
		return
	}
	turn, _ := codec.Integer(j.Origin.Annotation(codec.TurnAnnotation))
	j.resent, j.turn = true, cmp.Or(turn, setAside*int64(time.Millisecond))
	j.earlier = ParseProgress(j.Origin.Annotation(codec.ProgressAnnotation).GetText())
}

// StandIn makes j the job for m, which stands in for one part of whole's delivery.
func (j *Job) StandIn(whole *Job, m *pb.Message) {
	j.Origin, j.Link, j.resent = whole.Origin, whole.Link, whole.resent
	if j.standIn = cmp.Or(m.Metadata, &pb.Metadata{}); j.resent {
		j.turn = whole.turn
	}
	input := withMetadata(m, nil)
	input.RemoveTopic = false // that is for converters to say
	j.start(input)
}

func (j *Job) start(input *pb.Message) {
	j.input = input
	j.first[0] = part{job: j, message: input, metadata: j.standIn}
	j.parts = j.first[:]
}

// Skip makes a job go nowhere, and not count as failed.
func (j *Job) Skip() { j.parts, j.err = nil, nil }

// Skipped tells whether nothing has come of a job that has not failed.
func (j *Job) Skipped() bool { return len(j.parts) == 0 }

// Fail blames the whole job. Its parts go no further.
func (j *Job) Fail(err error, attempts int) {
	j.err, j.attempts = failure.BadMessage.Mark(err), attempts
}

// Input gives the message as it entered, with its metadata, or nil if it cannot be read.
func (j *Job) Input() *pb.Message {
	if j.input == nil {
		return nil
	}
	return withMetadata(j.input, j.entered().sections(pb.AllSections))
}

// Body gives the body as it entered.
func (j *Job) Body() []byte { return j.input.GetBody() }

// Lookup finds a name in the message as it entered.
func (j *Job) Lookup(name string) *pb.Value { return j.entered().lookup(name) }

// entered is the job's one part as it was before the chain.
func (j *Job) entered() *part { return &part{job: j, metadata: j.standIn} }

// Output gives what the chain has made of the job so far, with the sections s of its metadata.
func (j *Job) Output(s pb.Sections) []*pb.Message {
	messages := make([]*pb.Message, 0, len(j.parts))
	for i := range j.parts {
		if part := &j.parts[i]; !part.failed() {
			messages = append(messages, withMetadata(part.message, part.sections(s)))
		}
	}
	return messages
}

// HasMediaType compares the content type of the message as it entered, without its parameters and in any letter case.
func (j *Job) HasMediaType(mediaType string) bool {
	own, _, _ := strings.Cut(j.input.GetContentType(), ";")
	return strings.EqualFold(strings.TrimSpace(own), mediaType)
}

// Turn is when the job had its turn to be published, or 0 if no value that came after it has been written.
func (j *Job) Turn() int64 { return j.turn }

// Begun tells whether a converter has been asked about a job that is still on its way.
func (j *Job) Begun() bool {
	return len(j.parts) > 1 || len(j.parts) == 1 && (j.parts[0].step > 0 || j.parts[0].trouble != nil)
}

// Size is the memory that the chain's output takes beside the message itself.
func (j *Job) Size() int {
	const partBytes = 256
	bytes, own := partBytes*max(len(j.parts)-1, 0), j.Body()
	for i := range j.parts {
		if body := j.parts[i].message.GetBody(); len(body) > 0 && (len(own) == 0 || &body[0] != &own[0]) {
			bytes += len(body)
		}
	}
	return bytes
}

// Shrink lets go of the chain's output, once the job is finished. Its outcomes stay.
func (j *Job) Shrink() {
	for i := range j.parts {
		j.parts[i].message, j.parts[i].metadata = nil, nil
	}
}

// messageKey is the message's id. One without an id gets a random key: a key made from the content would make a
// receiver drop the second of two equal messages.
func (j *Job) messageKey() string {
	if id := j.Origin.Lookup("JMSMessageID").Format(); id != "" {
		return id
	}
	if j.key == "" {
		j.key = uuid.NewString()
	}
	return j.key
}

// RandomKey gives the key that was made for a message without an id, or "" if nothing has asked for one.
func (j *Job) RandomKey() string { return j.key }

// SetRandomKey gives a message that is delivered again the key that it had before.
func (j *Job) SetRandomKey(key string) { j.key = key }

func withMetadata(m *pb.Message, metadata *pb.Metadata) *pb.Message {
	return &pb.Message{Body: m.Body, Type: m.Type, ContentType: m.ContentType, Topic: m.Topic, RemoveTopic: m.RemoveTopic, Metadata: metadata}
}
