package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// deliveryLimit is that of a queue which counts returns, and wornAt the returns from which the engine may set a message aside.
const deliveryLimit, wornAt = 20, 14

var errLink = errors.New("the link has ended")

// message is one on the queue. Returned ones take their old place again.
type message struct {
	amqp.Message
	documents []string
	returns   int
	out       bool // with a consumer
	// unlucky says that a fault has kept it from the dead letter queue.
	unlucky bool
}

// link is a consume.Link. It is guarded by world.mu.
type link struct {
	*world
	credit    int
	arrived   []*broker.Delivery
	unsettled map[*broker.Delivery]*message
	bytes     int
	err       error
}

func (h *host) attach() (*link, error) {
	l := &link{world: h.world, unsettled: map[*broker.Delivery]*message{}}
	return l, h.call(context.Background(), "broker", func() { h.links = append(h.links, l) })
}

// dispatch sends what there is credit for.
func (w *world) dispatch() {
	for _, m := range w.queue {
		i := slices.IndexFunc(w.links, func(l *link) bool { return l.credit > 0 && l.bytes < w.budget })
		if i < 0 {
			break
		} else if m.out {
			continue
		}
		sent := m.Message
		if sent.Header = (&amqp.MessageHeader{FirstAcquirer: m.returns == 0}); w.countsReturns {
			sent.Header.DeliveryCount = uint32(m.returns)
		}
		l, d := w.links[i], &broker.Delivery{Raw: must(sent.MarshalBinary()), Arrived: time.Now()}
		m.out, l.unsettled[d], l.arrived, l.credit, l.bytes = true, m, append(l.arrived, d), l.credit-1, l.bytes+len(d.Raw)
	}
	w.mu.Broadcast()
}

func (w *world) remove(m *message) {
	w.queue = slices.DeleteFunc(w.queue, func(other *message) bool { return other == m })
}

func (w *world) requeue(m *message, cut bool) {
	w.trace("returned", m.documents, m.returns)
	m.unlucky = m.unlucky || cut && m.returns >= wornAt
	if m.out, m.returns = false, m.returns+1; w.countsReturns && m.returns > deliveryLimit {
		w.remove(m)
		w.dropped(m)
	}
}

// end needs world.mu.
func (l *link) end(cut bool) {
	if l.err == nil {
		l.links = slices.DeleteFunc(l.links, func(other *link) bool { return other == l })
		for _, m := range l.unsettled {
			l.requeue(m, cut)
		}
		l.err, l.arrived = errLink, nil
		l.dispatch()
	}
}

func (l *link) do(change func()) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		change()
		l.dispatch()
	}
	return l.err
}

func (l *link) settle(deliveries []*broker.Delivery, fate func(*message)) error {
	return l.do(func() {
		for _, d := range deliveries {
			if m := l.unsettled[d]; m == nil {
				l.fail("a delivery was settled twice")
			} else {
				delete(l.unsettled, d)
				l.bytes -= len(d.Raw)
				fate(m)
			}
		}
	})
}

func (l *link) Accept(ds ...*broker.Delivery) error {
	return l.settle(ds, func(m *message) { l.remove(m); l.accepted(m) })
}

func (l *link) Release(ds ...*broker.Delivery) error {
	return l.settle(ds, func(m *message) { l.requeue(m, false) })
}

func (l *link) Want(n int) error { return l.do(func() { l.credit = max(l.credit, n-len(l.arrived)) }) }

func (l *link) Wait(ctx context.Context) error {
	return errors.Join(l.mu.Await(ctx, func() bool { return len(l.arrived) > 0 || l.err != nil }), l.Err())
}

func (l *link) Receive(_ context.Context, maxCount, _ int) (ds []*broker.Delivery, err error) {
	err = l.do(func() {
		n := min(len(l.arrived), maxCount, 1+l.random.IntN(20))
		ds, l.arrived = l.arrived[:n:n], l.arrived[n:]
	})
	return ds, err
}

func (l *link) Drain(ctx context.Context) error { return l.Stop(ctx) } // dispatch leaves nothing to send

func (l *link) Stop(ctx context.Context) error {
	if err := l.delay(ctx); err != nil {
		return err
	}
	return l.do(func() { l.credit = 0 })
}

func (l *link) Close(context.Context) error { return l.do(func() { l.end(false) }) }
func (l *link) Err() error                  { return locked(l.world, func() error { return l.err }) }
func (l *link) Arrived() int                { return locked(l.world, func() int { return len(l.arrived) }) }
func (l *link) Full() bool                  { return locked(l.world, func() bool { return l.bytes >= l.budget }) }
func (l *link) KeepsBacklog() bool          { return !l.passing }

func (l *link) DeliveryLimit() int {
	if l.countsReturns {
		return deliveryLimit
	}
	return 0
}

// deadLetter stores one letter at a time, so that an outage can come between two.
func (h *host) deadLetter(ctx context.Context, from *link, failures []deadletter.Failure) error {
	for i := range failures {
		f := &failures[i]
		if f.Stored {
			continue
		}
		err := h.call(ctx, "dead letters", func() {
			original := from.unsettled[f.Delivery]
			letter := &message{Message: original.Message, documents: original.documents}
			if f.Part != nil {
				letter.Message = amqp.Message{}
				if err := letter.UnmarshalBinary(f.Part); err != nil {
					panic(err)
				}
				letter.documents = []string{bodyOf(f.Part)}
			}
			letter.Annotations = amqp.Annotations{codec.SetAsideAnnotation: time.Now().Add(time.Duration(len(h.letters)) * time.Millisecond), codec.ProgressAnnotation: f.Progress}
			f.Stored = true
			h.lettered(letter, original, f.Reason)
		})
		if err != nil {
			h.mu.Change(func() {
				for _, f := range failures[i:] {
					from.unsettled[f.Delivery].unlucky = true
				}
			})
			return err
		}
	}
	return nil
}

// Send is the consume.Sender for replies.
func (h *host) Send(ctx context.Context, _ *pb.Target, raws [][]byte) []error {
	errs := make([]error, len(raws))
	for i, raw := range raws {
		errs[i] = h.call(ctx, "replies", func() { h.take("replies", bodyOf(raw)) })
	}
	return errs
}

func bodyOf(raw []byte) string {
	m := must(codec.Parse(raw, 0))
	body, _, _, err := m.Body()
	return string(must(body, err))
}
