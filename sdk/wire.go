package sdk

import (
	"errors"
	"hash/maphash"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// This file maps messages and errors to the protocol and back.

func fromWire(w *pb.Message) *Message {
	if w == nil {
		return nil
	}
	return new(received(w))
}

func received(w *pb.Message) Message {
	return Message{Body: w.Body, Type: w.Type, ContentType: w.ContentType, Topic: w.Topic, metadata: w.Metadata}
}

// answer leaves out metadata that the host already has.
func (m *Message) answer() *pb.Message {
	w := &pb.Message{Body: m.Body, Type: m.Type, ContentType: validText(m.ContentType), Topic: validText(m.Topic)}
	if m.changed != 0 {
		w.Metadata = m.metadata.Only(m.changed)
	}
	return w
}

// seed is for the hashes of bodies, which tell whether an author has changed the bytes in place.
var seed = maphash.MakeSeed()

// converted is the answer of a chain, given the hash of the body that entered it. It spares the host what it can.
func (m *Message) converted(before uint64) *pb.Message {
	w := m.answer()
	if m.removes {
		w.Body, w.RemoveTopic = nil, true
		return w
	}
	now := maphash.Bytes(seed, m.Body)
	if now == before {
		w.Body, w.SameBody = nil, true
	}
	if now == m.checked.hash {
		w.JsonDepth = m.checked.depth
	}
	return w
}

// whole is for a message that has to stand alone.
func (m *Message) whole() *pb.Message {
	if m == nil {
		return nil
	}
	w := m.answer()
	w.Metadata = m.read(pb.AllSections)
	return w
}

// validText guards a protobuf string, where one invalid byte would fail the whole batch.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// maxReason bounds an error's text, which may quote a whole body.
const maxReason = 4096

func toFailure(err error) *pb.Failure {
	if err == nil {
		return nil
	}
	reason, mark := err.Error(), markOf(err)
	wait := mark.retryAfter.Milliseconds()
	if mark.retryAfter%time.Millisecond > 0 {
		wait++ // never too early
	}
	return &pb.Failure{
		Reason:  validText(reason[:min(len(reason), maxReason)]),
		Passing: mark.passing, Uncertain: mark.uncertain, RetryAfterMs: wait, Attempts: mark.attempts,
	}
}

func fromFailure(f *pb.Failure) error {
	if f == nil {
		return nil
	}
	return &failure{
		error:   errors.New(f.Reason),
		passing: f.Passing, uncertain: f.Uncertain, retryAfter: pb.Milliseconds(f.RetryAfterMs), attempts: f.Attempts,
	}
}
