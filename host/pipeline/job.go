package pipeline

import (
	"cmp"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/jms"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Job is one message on its way, and how far it has come.
type Job struct {
	delivery *broker.Delivery
	origin   jms.Message
	input    *pb.Message  // what enters the chain; nil if the message cannot be read
	standIn  *pb.Metadata // set if input is one part of the delivery, made by a service plugin
	key      string       // made when first needed

	stages   int    // of the chain that it has passed
	parts    []part // what it has become: none if skipped, several if split
	filtered bool   // not meant for this service
	failure  *pb.Failure
	retries  int
	fate     fate // of a job that failed

	first [1]part // spares most jobs an allocation
}

// fate is what became of a bad message, in the archive's words.
type fate string

const (
	undecided    fate = ""
	deadLettered fate = "DEAD_LETTERED"
	discarded    fate = "DISCARDED"
	answered     fate = "ANSWERED"
)

// part is one message that a job has become.
type part struct {
	job      *Job
	message  *pb.Message  // without metadata, which is built only for those who read it
	metadata *pb.Metadata // set once a plugin has changed it
	checked  int          // the plugin's json_depth for this body
	suffix   string       // tells the keys of a split message's parts apart
	outputs  int          // how many of the topic and the sinks have it
	result   *pb.Message  // the answer of the latest sink
}

// Read makes the job for an AMQP message that came from source.
func Read(raw []byte, source string, limits config.Limits) *Job {
	j := &Job{}
	j.read(raw, source, time.Now(), limits)
	return j
}

func (j *Job) read(raw []byte, source string, arrived time.Time, limits config.Limits) {
	j.origin = jms.Message{Source: source, Arrived: arrived}
	var err error
	if j.origin.Message, err = codec.Parse(raw, limits.Depth); err != nil {
		j.fail(err)
		return
	}
	body, kind, contentType, err := j.origin.Body()
	if err = cmp.Or(err, limits.CheckBody(body)); err != nil {
		j.fail(err)
		return
	}
	j.start(&pb.Message{Body: body, Type: kind, ContentType: contentType})
}

func (j *Job) start(input *pb.Message) {
	j.input = input
	j.first[0] = part{job: j, message: input, metadata: j.standIn}
	j.parts = j.first[:]
}

// Part makes the job for m, which stands in for one part of j's delivery.
func (j *Job) Part(m *pb.Message) *Job {
	part := &Job{delivery: j.delivery, origin: j.origin, standIn: cmp.Or(m.Metadata, &pb.Metadata{})}
	part.start(withMetadata(m, nil))
	return part
}

// Input gives the message as it entered, with its metadata, or nil if it cannot be read.
func (j *Job) Input() *pb.Message {
	if j.input == nil {
		return nil
	}
	return withMetadata(j.input, j.entered().sections(pb.AllSections))
}

// entered is the job's one part as it was before the chain.
func (j *Job) entered() *part { return &part{job: j, metadata: j.standIn} }

// output gives what the chain has made of the job so far, with the sections s of its metadata.
func (j *Job) output(s pb.Sections) []*pb.Message {
	messages := make([]*pb.Message, len(j.parts))
	for i := range j.parts {
		messages[i] = withMetadata(j.parts[i].message, j.parts[i].sections(s))
	}
	return messages
}

// Fields gives the AMQP header and properties of the delivered message, even if its body cannot be read.
func (j *Job) Fields() map[string]*pb.Value { return j.origin.Fields() }

// HasMediaType compares the content type of the message as it entered, without its parameters and in any letter case.
func (j *Job) HasMediaType(mediaType string) bool {
	own, _, _ := strings.Cut(j.input.GetContentType(), ";")
	return strings.EqualFold(strings.TrimSpace(own), mediaType)
}

// Key is the same on every attempt at the job.
func (j *Job) Key() string { return j.entered().key() }

// Failure is why the job failed, or nil.
func (j *Job) Failure() *pb.Failure { return j.failure }

// Fail blames the job for a reason that a service plugin gives.
func (j *Job) Fail(f *pb.Failure) {
	j.failure = &pb.Failure{Reason: cmp.Or(f.GetReason(), "no reason was given"), Attempts: max(f.GetAttempts(), 1)}
}

// Answered keeps a failed job from the error policy, because its service has dealt with it.
func (j *Job) Answered() { j.fate = answered }

func (j *Job) fail(err error) { j.blame(strings.ToValidUTF8(err.Error(), "\uFFFD")) }

func (j *Job) blame(reason string) {
	if j.failure == nil {
		j.failure = &pb.Failure{Reason: reason, Attempts: uint32(j.retries) + 1}
	}
}

func (j *Job) size() (bytes int) {
	for i := range j.parts {
		bytes += len(j.parts[i].message.Body)
	}
	return bytes
}

// messageKey is the message's id. One without an id gets a random key, which a redelivery does not share: a key made
// from the content would make a receiver drop the second of two equal messages.
func (j *Job) messageKey() string {
	if j.key == "" {
		if j.key = j.origin.Lookup("JMSMessageID").Format(); j.key == "" {
			j.key = uuid.NewString()
		}
	}
	return j.key
}

func (p *part) key() string {
	if own := p.metadata.GetHeaders()[pb.MessageKey]; own != nil {
		return own.Format() + p.suffix
	}
	return p.job.messageKey() + p.suffix
}

func (p *part) lookup(name string) *pb.Value {
	switch {
	case name == pb.MessageKey:
		return pb.Text(p.key())
	case p.metadata != nil:
		return p.metadata.Lookup(name)
	}
	return p.job.origin.Lookup(name)
}

// sections gives the part's metadata, without what is not in s.
func (p *part) sections(s pb.Sections) (m *pb.Metadata) {
	if p.metadata != nil {
		m = p.metadata.Only(s)
	} else {
		m = p.job.origin.Metadata(s)
	}
	if s&pb.Key != 0 {
		if m.Headers == nil {
			m.Headers = map[string]*pb.Value{}
		}
		m.Headers[pb.MessageKey] = pb.Text(p.key())
	}
	return m
}

func withMetadata(m *pb.Message, metadata *pb.Metadata) *pb.Message {
	return &pb.Message{Body: m.Body, Type: m.Type, ContentType: m.ContentType, Topic: m.Topic, Metadata: metadata}
}
