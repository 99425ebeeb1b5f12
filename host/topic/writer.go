package topic

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/sluice-gateway/sluice/host/cluster"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// maxSubjectBytes keeps a subject within a NATS control line, past which the server drops the connection.
const maxSubjectBytes = 3600

// Update is a new value for a topic.
type Update struct {
	Path  string
	Type  pb.Type
	Value []byte
	// JSONDepth, if not 0, says that Value is known to be JSON with at most that many levels.
	JSONDepth int
	Order     Order
	// Outdated is set by Publish if the topic has a newer value, which it keeps.
	Outdated bool
}

// Writer publishes for one run of a service.
type Writer struct {
	stream  *stream
	origins [pb.Type_TYPE_BINARY + 1]*origin
	fence   *fence // nil unless another host could take over
	plain   bool   // its topics keep one value, so an older update must not replace it
	// competes makes each write depend on the value that it replaces, where another host may be writing it too.
	competes bool
	// supersedes lets an update spare the writing of an earlier one. That takes topics which keep one value, no NATS
	// client to be sent each update, and no other host to agree on the numbers with.
	supersedes bool
}

// Writer starts a run of a service, whose topics are live from now on. With a lease, no earlier holder of it can write
// once this returns.
func (s *Store) Writer(ctx context.Context, service string, p Properties, lease *cluster.Lease) (*Writer, error) {
	p = p.withDefaults()
	w := &Writer{stream: s.stream(streamKind(p)), plain: !p.TimeSeries}
	w.supersedes = s.feed == nil && !s.node.Republishes()
	w.competes = s.feed != nil && lease == nil && p.OrderBy != "" && !p.DontRetain
	for t := range w.origins {
		w.origins[t] = newOrigin(service, pb.Type(t), p)
	}
	if err := w.stream.open(ctx); err != nil {
		return nil, err
	}
	if lease != nil && lease.Term() != 0 {
		w.fence = &fence{stream: w.stream, subject: w.stream.prefix + "fence." + cluster.Token(service), lease: lease}
		if err := w.fence.raise(ctx); err != nil {
			return nil, err
		}
		// The last holder may have written until now, and the order of its values counts.
		if err := w.stream.open(ctx); err != nil {
			return nil, err
		}
	}
	s.StandBy(service)
	s.SetLive(service, true)
	return w, nil
}

// PaysPerCommit tells whether each Publish has so high a fixed cost that it is worth waiting for more updates.
func (w *Writer) PaysPerCommit() bool { return w.stream.staged() }

// recordPool spares the hot path a large allocation for each batch.
var recordPool = sync.Pool{New: func() any { return new([cluster.LargestBatch]record) }}

// Publish stores updates in order, and returns when the first stored of them are safe. A failure.BadMessage blames
// updates[stored], and nothing after that one is stored. Any other error is an outage: the rest may or may not be
// stored, and should be tried again. It is safe for concurrent use.
func (w *Writer) Publish(ctx context.Context, updates []Update) (stored int, err error) {
	buffer := recordPool.Get().(*[cluster.LargestBatch]record)
	defer recordPool.Put(buffer)
	for stored < len(updates) {
		records, bad := w.check(buffer[:0], updates[stored:])
		admitted, refused := w.admit(records)
		if admitted > 0 {
			err = w.stream.submit(ctx, &request{records: records[:admitted], admitted: records[:admitted], writer: w, fence: w.fence})
			w.release(records[:admitted], err == nil)
		}
		for i := range records[:admitted] {
			updates[stored+i].Outdated = records[i].outdated
		}
		clear(records)
		if err != nil {
			return stored, err
		}
		stored += admitted
		if err := cmp.Or(refused, bad); err != nil {
			return stored, failure.BadMessage.Mark(err)
		}
	}
	return stored, nil
}

// check appends as many updates as fit one batch, and stops with an error at one that is bad in itself.
func (w *Writer) check(records []record, updates []Update) ([]record, error) {
	limits, bytes := w.stream.store.limits, 0
	for _, u := range updates[:min(len(updates), w.stream.store.node.MaxBatch())] {
		if bytes += len(u.Value); bytes > maxBatchBytes && len(records) > 0 {
			break
		}
		path, err := CleanPath(u.Path)
		if err != nil {
			return records, err
		}
		if len(path) > limits.PathBytes {
			return records, fmt.Errorf("the topic path %.80q has %d bytes and the limit for a path is %d (host.limits.pathBytes)", path, len(path), limits.PathBytes)
		}
		if len(w.stream.prefix)+3*len(path) > maxSubjectBytes && len(w.stream.subject(path)) > maxSubjectBytes {
			return records, fmt.Errorf("the topic path %.80q is past the limit of %d bytes for a NATS subject", path, maxSubjectBytes)
		}
		if err := limits.checkValue(u); err != nil {
			return records, fmt.Errorf("topic %.80q: %w", path, err)
		}
		records = append(records, record{stamp: stamp{size: len(u.Value)}, path: path, origin: w.origins[u.Type], value: u.Value, order: u.Order})
	}
	return records, nil
}

// admit claims the topics of records, up to the first that the tree has no place for.
func (w *Writer) admit(records []record) (int, error) {
	s := w.stream.store
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range records {
		r := &records[i]
		e := s.topics[r.path]
		switch {
		case e == nil || !e.exists():
			if s.count >= s.limits.Topics {
				return i, fmt.Errorf("topic %.80q would pass the limit of %d topics: raise host.limits.topics, or use a coarser template", r.path, s.limits.Topics)
			}
			if e == nil {
				e = s.add(r.path)
			}
			if e.stream != w.stream {
				e.sequence = 0
			}
			e.stream, e.events, e.stored, e.order = w.stream, nil, false, Order{}
			s.setOrigin(e, r.origin)
		case e.stream != w.stream:
			return i, fmt.Errorf("topic %.80q was created by service %q with another persistence policy or retained range: use the same topicProperties or another path, or run `sluice topics PATH --remove`",
				r.path, e.origin.service)
		case e.origin.valueType != r.origin.valueType:
			return i, fmt.Errorf("topic %.80q has the type %s and this value is %s: set topicType, use another path, or run `sluice topics PATH --remove`",
				r.path, e.origin.valueType.Name(), r.origin.valueType.Name())
		}
		e.pending++
		r.claim = e
	}
	return len(records), nil
}

// release ends the claims of admit. A topic that never got a value is free again.
func (w *Writer) release(records []record, stored bool) {
	s := w.stream.store
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range records {
		e := records[i].claim
		e.pending--
		if e.stored = e.stored || stored; !e.stored && e.pending == 0 && e.origin != nil {
			s.drop(e)
		}
	}
}
