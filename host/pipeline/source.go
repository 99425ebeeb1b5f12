package pipeline

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/host/jms"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Source feeds the pipeline from one consumer.
type Source struct {
	pipeline    *Pipeline
	consumer    *broker.Consumer
	client      *broker.Client
	spec        *pb.Source
	deadLetters *deadletter.Queue
	selector    *jms.Selector // nil if there is none, or the broker applies it

	mu sync.Mutex
	// window is how many messages may be in flight. It starts at 1 and grows with success, because some brokers count
	// every return against a limit, also for messages that were only waiting behind a bad one.
	window    int
	unsettled map[*broker.Delivery]uint64 // with their order of arrival
	arrivals  uint64
	// loneTrip is how long one message took alone. A sink that is slow to answer may still take many at once.
	loneTrip time.Duration
	flowing  bool // settling tops the credit up
}

// Open starts to feed p from a consumer of spec, which client has made.
func (p *Pipeline) Open(client *broker.Client, consumer *broker.Consumer, spec *pb.Source, deadLetters *deadletter.Queue) (*Source, error) {
	s := &Source{
		pipeline: p, consumer: consumer, client: client, spec: spec, deadLetters: deadLetters,
		window: 1, unsettled: map[*broker.Delivery]uint64{},
	}
	var err error
	if consumer.HostSelects() {
		s.selector, err = jms.ParseSelector(spec.Selector)
	}
	return s, err
}

// receive waits for messages and makes jobs of those that have arrived.
func (s *Source) receive(ctx context.Context, limit int) ([]*Job, error) {
	deliveries, err := s.consumer.Receive(ctx, min(limit, batchCount), batchBytes)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	for _, d := range deliveries {
		s.arrivals++
		s.unsettled[d] = s.arrivals
	}
	s.mu.Unlock()
	s.pipeline.Monitor.Received.Add(int64(len(deliveries)))
	s.pipeline.Monitor.InFlight.Add(int64(len(deliveries)))

	now, slab, jobs := time.Now(), make([]Job, len(deliveries)), make([]*Job, len(deliveries))
	for i, d := range deliveries {
		j := &slab[i]
		j.delivery, jobs[i] = d, j
		j.read(d.Raw, s.spec.Name, now, s.pipeline.Limits)
		if d.Local || s.selector != nil && j.failure == nil && !s.selector.Matches(j.origin.Lookup) {
			j.filtered, j.parts, j.failure = true, nil, nil
		}
	}
	return jobs, nil
}

// take removes the jobs' deliveries from the unsettled ones. Parts share a delivery, and it is given once.
func (s *Source) take(jobs []*Job) []*broker.Delivery {
	deliveries := make([]*broker.Delivery, 0, len(jobs))
	for _, j := range jobs {
		if _, held := s.unsettled[j.delivery]; held {
			delete(s.unsettled, j.delivery)
			deliveries = append(deliveries, j.delivery)
		}
	}
	s.pipeline.Monitor.InFlight.Add(-int64(len(deliveries)))
	return deliveries
}

// accept tells the broker that jobs are safe.
func (s *Source) accept(jobs []*Job) error {
	if len(jobs) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.consumer.Accept(s.take(jobs)...); err != nil {
		return err
	}
	return s.topUp()
}

// Rest withdraws the credit and returns every unsettled message to the broker. The consumer stays open.
func (s *Source) Rest(ctx context.Context) error {
	if err := cmp.Or(s.flow(false), s.consumer.Stop(ctx)); err != nil {
		return err
	}
	deliveries := s.Abandon()
	for s.consumer.Arrived() > 0 {
		more, err := s.consumer.Receive(ctx, batchCount, batchBytes)
		if err != nil {
			return err
		}
		deliveries = append(deliveries, more...)
	}
	return s.consumer.Release(deliveries...)
}

// Abandon forgets what is unsettled, and gives it in order of arrival.
func (s *Source) Abandon() []*broker.Delivery {
	s.mu.Lock()
	defer s.mu.Unlock()
	deliveries := slices.SortedFunc(maps.Keys(s.unsettled), func(a, b *broker.Delivery) int {
		return cmp.Compare(s.unsettled[a], s.unsettled[b])
	})
	clear(s.unsettled)
	s.pipeline.Monitor.InFlight.Add(-int64(len(deliveries)))
	return deliveries
}
