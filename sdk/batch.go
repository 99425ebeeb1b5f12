package sdk

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// A call answers with what it has after answerAfter, or once its answer is large, and the host sends the rest again.
// So a slow component is never taken for a hung one, and a batch that inflates stays within memory.
const answerAfter = time.Second

// batch is one Convert or Write call.
type batch struct {
	request *pb.BatchRequest
	due     time.Time
	// metadata fetches, at most once, what the host left out.
	metadata func() (*pb.MetadataResponse, error)
	lost     error         // why that failed
	read     atomic.Uint32 // the pb.Sections that the components have looked at
}

func (s *server) newBatch(ctx context.Context, request *pb.BatchRequest) *batch {
	b := &batch{request: request, due: time.Now().Add(answerAfter)}
	b.metadata = sync.OnceValues(func() (response *pb.MetadataResponse, _ error) {
		response, b.lost = pb.NewBatchesClient(s.host).Metadata(ctx, &pb.MetadataRequest{Batch: request.Batch})
		return response, b.lost
	})
	return b
}

func (b *batch) messages() []Message {
	messages := make([]Message, len(b.request.Messages))
	for i, w := range b.request.Messages {
		messages[i] = received(w)
		messages[i].place = place{b, i}
	}
	return messages
}

// respond fails the whole call if a component went on without metadata that it had asked for.
func (b *batch) respond(outcomes []*pb.Outcome) (*pb.BatchResponse, error) {
	if b.lost != nil {
		return nil, fmt.Errorf("fetching metadata from the host: %w", b.lost)
	}
	return &pb.BatchResponse{Outcomes: outcomes, Read: b.read.Load()}, nil
}

func (s *server) Convert(ctx context.Context, request *pb.BatchRequest) (*pb.BatchResponse, error) {
	chain, err := s.handlers(request.Instances)
	if err != nil {
		return nil, err
	}
	b, room := s.newBatch(ctx, request), pb.AnswerBound(request.AnswerBytes)
	messages, slab := b.messages(), make([]pb.Outcome, len(request.Messages))
	outcomes := make([]*pb.Outcome, 0, len(messages))
	for i := range messages {
		outcome, before := &slab[i], maphash.Bytes(seed, messages[i].Body)
		err := convert(ctx, chain, &messages[i], func(m *Message, failed error) {
			room -= len(m.Body) + pb.PartBytes
			answer := m.converted(before)
			answer.Failure = toFailure(failed)
			outcome.Messages = append(outcome.Messages, answer)
		})
		if err != nil {
			outcome.Messages, outcome.Failure = nil, toFailure(err)
		}
		outcomes = append(outcomes, outcome)
		if willRetry(err) || room <= 0 || time.Until(b.due) < 0 {
			break
		}
	}
	return b.respond(outcomes)
}

// convert yields whatever is left of m at the end of the chain. A bad part of a split is yielded with its error, so that
// the other parts go on.
func convert(ctx context.Context, chain []*instance, m *Message, yield func(*Message, error)) error {
	for i, in := range chain {
		if m.removes {
			break
		}
		if err := in.call(ctx, m); err != nil {
			return err
		}
		if !m.replaced {
			continue
		}
		parts := m.parts
		m.replaced, m.parts = false, nil
		for _, part := range parts {
			if part.metadata == nil && part.batch == nil {
				part.inherit(m)
			}
			if err := convert(ctx, chain[i+1:], part, yield); err != nil {
				if len(parts) == 1 || willRetry(err) {
					return err
				}
				yield(part, err)
			}
		}
		return nil
	}
	yield(m, nil)
	return nil
}

func (s *server) Write(ctx context.Context, request *pb.BatchRequest) (*pb.BatchResponse, error) {
	sinks, err := s.handlers(request.Instances)
	if err != nil {
		return nil, err
	}
	sink, b := sinks[0], s.newBatch(ctx, request)
	ctx = context.WithValue(ctx, linkKey{}, sink.host)
	var started []*Message
	var refused error
	messages := b.messages()
	for i := range messages {
		m := &messages[i]
		if refused = sink.call(ctx, m); refused != nil {
			break
		}
		started = append(started, m)
		if time.Until(b.due) < 0 {
			break
		}
	}
	outcomes := make([]*pb.Outcome, 0, len(started)+1)
	for _, m := range started {
		outcomes = append(outcomes, sink.confirmed(ctx, m))
	}
	if refused != nil {
		outcomes = append(outcomes, &pb.Outcome{Failure: toFailure(refused)})
	}
	return b.respond(outcomes)
}

// confirmed waits for the outcome of a write that has been started.
func (in *instance) confirmed(ctx context.Context, m *Message) *pb.Outcome {
	if m.confirm != nil {
		if err := in.guard(func() error { return m.confirm(ctx) }); err != nil {
			return &pb.Outcome{Failure: toFailure(err)}
		}
	}
	if m.result == nil {
		return &pb.Outcome{}
	}
	return &pb.Outcome{Messages: []*pb.Message{m.result.whole()}}
}

func (in *instance) call(ctx context.Context, m *Message) error {
	return in.guard(func() error {
		if len(in.accepts) > 0 && !slices.Contains(in.accepts, m.Type) {
			return fmt.Errorf("it takes %s, and the message is %s", in.accepts[0].Name(), m.Type.Name())
		}
		return in.handle(ctx, m)
	})
}

// guard runs the author's code, and puts the component's name on its error or panic.
func (in *instance) guard(work func() error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", in.name, err)
		}
	}()
	defer recovered(&err)
	return work()
}
