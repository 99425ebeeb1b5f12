package wire

import (
	"context"
	"maps"
	"slices"
	"strings"
)

// maxRejectText fits a short string, and keeps a rejection within the smallest frame that a broker may ask for.
const maxRejectText = 255

// Accept tells the broker that it may forget these deliveries. Those already settled are passed over.
func (l *Link) Accept(ds ...*Delivery) error {
	return l.settle(ds, encoder{0, 0x53, codeAccepted, 0x45})
}

// Release returns deliveries to the broker.
func (l *Link) Release(ds ...*Delivery) error {
	return l.settle(ds, encoder{0, 0x53, codeReleased, 0x45})
}

// DeadLetter rejects a delivery in the form that puts it, with the reason, into Service Bus's dead letter queue.
func (l *Link) DeadLetter(d *Delivery, reason string) error {
	reason = strings.ToValidUTF8(reason[:min(len(reason), 4*maxRejectText)], "\uFFFD")
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxRejectText)], "")
	info := encoder{}.symbol("DeadLetterReason").string("Sluice").symbol("DeadLetterErrorDescription").string(reason)
	fault := encoder{}.symbol("com.microsoft:dead-letter").null().compound(0xd1, 4, info)
	return l.settle([]*Delivery{d}, encoder{}.composite(codeRejected, 1, encoder{}.composite(codeError, 3, fault)))
}

// settle writes one disposition for each run of consecutive ids.
func (l *Link) settle(ds []*Delivery, state encoder) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return l.err
	}
	frames := make(encoder, 0, 128)
	var first, run uint32
	endRun := func() {
		if run > 0 {
			fields := append(make(encoder, 0, 32).bool(true).uint(first).uint(first+run-1).bool(true), state...)
			frames = frames.frame(l.session.channel, codeDisposition, 5, fields)
		}
	}
	for _, d := range ds {
		if d.link != l {
			continue
		}
		d.link = nil
		l.held -= int64(d.size)
		delete(l.locks, d.id)
		if d.settled {
			continue
		}
		// A run stops where ids wrap around, as not every broker counts across that.
		if run == 0 || d.id != first+run || d.id == 0 {
			endRun()
			first, run = d.id, 0
		}
		run++
	}
	endRun()
	l.conn.send(l.session, l.reopen(frames))
	return nil
}

// Locks waits until there are unsettled deliveries, received or not, and gives them in no order.
func (l *Link) Locks(ctx context.Context) ([]Lock, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.await(ctx, 0, func() bool { return len(l.locks) > 0 })
	return slices.Collect(maps.Values(l.locks)), err
}
