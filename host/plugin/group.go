package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// answerAfter is the protocol's rule: a plugin that has worked on a batch for this long starts no further message.
const answerAfter = time.Second

// timeout is how long a call may take: the last message may start just before the plugin has to answer.
func (r *Registry) timeout(kind pb.Kind) time.Duration {
	if kind == pb.Kind_KIND_SINK {
		return answerAfter + r.options.SinkTimeout
	}
	return answerAfter + r.options.ConverterTimeout
}

// Batch is the messages of one call.
type Batch struct {
	// Messages lack their metadata. They are never modified.
	Messages []*pb.Message
	// Metadata gives sections of it, if the plugin needs them. It is called only during Call, by one goroutine at a time.
	Metadata func(i int, s pb.Sections) *pb.Metadata
	// AnswerBytes, if above 0, asks converters to start no further message once their answer is this large. Each message
	// in it counts for its body and pb.PartBytes.
	AnswerBytes int
}

func (b Batch) answerBytes() uint64 { return uint64(max(b.AnswerBytes, 0)) }

// Group is what one call covers: a sink, or converters that follow each other and share a binary.
type Group struct {
	binary    *binary
	kind      pb.Kind
	instances []*Instance
	ids       []uint64
	isolation
}

// Groups divides a chain into its calls. Each sink is a group of its own.
func Groups(instances []*Instance) []*Group {
	var groups []*Group
	var g *Group
	for _, in := range instances {
		if g == nil || g.binary != in.binary || in.use.Kind != pb.Kind_KIND_CONVERTER {
			g = &Group{binary: in.binary, kind: in.use.Kind, isolation: isolation{turn: make(chan struct{}, 1)}}
			groups = append(groups, g)
		}
		g.instances, g.ids = append(g.instances, in), append(g.ids, in.id)
	}
	return groups
}

// Name lists the group's components.
func (g *Group) Name() string {
	names := make([]string, len(g.instances))
	for i, in := range g.instances {
		names[i] = in.use.Name
	}
	return strings.Join(names, ", ")
}

// Call converts or writes a batch, and gives outcomes for at least its first message. An error is an outage. A message
// that always kills or hangs the plugin gets a Failure. It is safe for concurrent use.
func (g *Group) Call(ctx context.Context, b Batch) ([]*pb.Outcome, error) {
	if len(b.Messages) == 0 {
		return nil, nil
	}
	if g.isolated() {
		return g.isolate(ctx, b, false)
	}
	outcomes, err := g.callShared(ctx, b)
	// One kill is far more likely an operator's doing than a message's.
	if f, died := errors.AsType[*fault](err); died && f.kind == killed {
		outcomes, err = g.callShared(ctx, b)
	}
	if failedInCall(err) {
		return g.isolate(ctx, b, true)
	}
	return outcomes, err
}

// failedInCall tells whether a process failed while it had the messages, and not on the way to them.
func failedInCall(err error) bool {
	_, died := errors.AsType[*fault](err)
	return died && !errors.Is(err, ErrDown)
}

func (g *Group) callShared(ctx context.Context, b Batch) ([]*pb.Outcome, error) {
	p, err := g.binary.acquire(ctx, g.instances[0])
	if err != nil {
		return nil, err
	}
	defer p.calls.Done()
	return g.call(ctx, p, b)
}

// prepare configures the group in p. It gives the setup of its last component, and the sections of metadata that go with
// each batch.
func (g *Group) prepare(ctx context.Context, p *process) (last *setup, sections pb.Sections, err error) {
	for _, in := range g.instances {
		if last, err = in.prepare(ctx, p); err != nil {
			return nil, 0, err
		}
		if !last.component.FetchesMetadata {
			sections = pb.AllSections
		}
	}
	return last, sections | pb.Sections(last.read.Load()), nil
}

// call is one exchange with one process.
func (g *Group) call(ctx context.Context, p *process, b Batch) ([]*pb.Outcome, error) {
	last, sections, err := g.prepare(ctx, p)
	if err != nil {
		return nil, err
	}
	r := g.binary.registry
	request := &pb.BatchRequest{Instances: g.ids, Messages: b.withMetadata(sections), Batch: r.lastID.Add(1), AnswerBytes: b.answerBytes()}
	withdraw := r.batches.offer(request.Batch, b)

	method := p.plugin.Convert
	if g.kind == pb.Kind_KIND_SINK {
		method = p.plugin.Write
	}
	var response *pb.BatchResponse
	err = p.invoke(ctx, r.timeout(g.kind), func(ctx context.Context) (err error) {
		response, err = method(ctx, request)
		return err
	})
	if asked := withdraw(); asked && err == nil {
		last.read.Or(cmp.Or(response.Read, uint32(pb.AllSections)))
	}
	if refusal, fromPlugin := status.FromError(err); err != nil && fromPlugin {
		return nil, fmt.Errorf("%s failed a whole batch: %s", g.Name(), refusal.Message())
	}
	if err != nil {
		return nil, err
	}
	if n := len(response.Outcomes); n == 0 || n > len(b.Messages) {
		return nil, fmt.Errorf("%s gave %d outcomes for %d messages; tell its author", g.Name(), n, len(b.Messages))
	}
	g.blamed.Store(nil)
	response.RestoreBodies(request)
	for i, outcome := range response.Outcomes {
		g.vet(outcome, last.component.Produces)
		b.complete(i, outcome.Messages)
	}
	return response.Outcomes, nil
}

// vet makes an outcome one that the pipeline can rely on: a failure with a reason, or messages of a known type. In a
// split, a bad part stands in its place, with a failure that has a reason and nothing else.
func (g *Group) vet(outcome *pb.Outcome, produces pb.Type) {
	if outcome.Failure != nil {
		outcome.Messages, outcome.Failure.Reason = nil, g.reasonOf(outcome.Failure)
		return
	}
	for _, m := range outcome.Messages {
		if g.kind == pb.Kind_KIND_SINK {
			m.Type, m.Failure, m.RemoveTopic = cmp.Or(m.Type, pb.Type_TYPE_BINARY), nil, false
		}
		var reason string
		switch {
		case m.Failure != nil:
			reason = g.reasonOf(m.Failure)
		case m.RemoveTopic:
			m.Body, m.Type = nil, pb.Type_TYPE_UNSPECIFIED
			continue
		case m.Type < pb.Type_TYPE_STRING || m.Type > pb.Type_TYPE_BINARY:
			reason = g.Name() + ": it gave a message without a valid type"
		case produces != pb.Type_TYPE_UNSPECIFIED && m.Type != produces:
			reason = fmt.Sprintf("%s: it declares that it produces %s, and gave %s", g.Name(), produces.Name(), m.Type.Name())
		default:
			continue
		}
		if len(outcome.Messages) == 1 || g.kind == pb.Kind_KIND_SINK {
			outcome.Messages, outcome.Failure = nil, &pb.Failure{Reason: reason}
			return
		}
		m.Failure = &pb.Failure{Reason: reason}
	}
}

func (g *Group) reasonOf(f *pb.Failure) string {
	return cmp.Or(f.Reason, g.Name()+": it failed, and gave no reason")
}
