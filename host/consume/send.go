package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// outgoing is a message that has to reach the broker before its entry is safe.
type outgoing struct {
	raw  []byte
	sent bool
}

func (e *entry) allSent() bool {
	return !slices.ContainsFunc(e.outgoing, func(o outgoing) bool { return !o.sent })
}

// sendOnce makes one attempt at what entries have yet to send. It gives the first that has met an outage, and calls refused
// for each whose message is at fault.
func (e *Engine) sendOnce(ctx context.Context, target *pb.Target, entries []*entry, refused func(*task, error)) (blocked *task, outage error) {
	var raws [][]byte
	var messages []*outgoing
	var owners []*entry
	for _, entry := range entries {
		for i := range entry.outgoing {
			if o := &entry.outgoing[i]; !o.sent {
				raws, messages, owners = append(raws, o.raw), append(messages, o), append(owners, entry)
			}
		}
	}
	if len(raws) == 0 {
		return nil, nil
	}
	for i, err := range e.Broker.Send(ctx, target, raws) {
		switch kind := failure.KindOf(err); {
		case err == nil:
			messages[i].sent = true
		case owners[i].outgoing == nil:
		case kind == failure.BadMessage || kind == failure.Uncertain:
			owners[i].outgoing = nil
			refused(&owners[i].task, err)
		case outage == nil:
			blocked, outage = &owners[i].task, err
		}
	}
	return blocked, outage
}

// send returns once the broker has all that entries have to send, but for those that refused has been called for, or that
// an operator has moved aside.
func (e *Engine) send(ctx context.Context, target *pb.Target, entries []*entry, refused func(*task, error)) error {
	return e.persist(ctx, func(ctx context.Context) (*task, error) { return e.sendOnce(ctx, target, entries, refused) }, keepUnsent)
}

// keepUnsent dead-letters a message in place of what it had to send.
func keepUnsent(t *task, reason error) {
	t.entry.outgoing, t.entry.unmatched = nil, false
	t.setAside(reason, 1)
}

// moveUnmatched hands on what the selector has refused from a shared queue, where it is meant for someone else.
func (c *Consumer) moveUnmatched(ctx context.Context, entries []*entry) error {
	if c.source.Selector == nil || c.source.Spec.Topic {
		return nil
	}
	moving, _ := partition(entries, func(e *entry) bool { return e.unmatched && !e.copied })
	for _, e := range moving {
		e.outgoing = []outgoing{{raw: e.delivery.Raw}}
	}
	err := c.engine.send(ctx, &pb.Target{Name: c.source.Spec.UnmatchedQueue, Create: true}, moving, keepUnsent)
	for _, e := range moving {
		e.copied = e.unmatched && e.allSent()
	}
	return err
}

// Reply takes over deliveries from a service plugin, and settles each once the broker has its replies. It does not wait
// for that. Those with the same target share an attempt, and from any trouble on each goes alone.
func (e *Engine) Reply(replies []*pb.Reply) error {
	entries, err := e.takeBack(each(replies, func(r *pb.Reply) uint64 { return r.Request.GetId() }))
	if err != nil {
		return err
	}
	type destination struct {
		name, exchange       string
		topic, create, fixed bool
	}
	groups := map[destination][]*entry{}
	for _, r := range replies {
		entry, t := entries[r.Request.GetId()], r.Target
		if delete(entries, r.Request.GetId()); entry != nil {
			e.prepareReply(entry, r)
			to := destination{t.GetName(), t.GetExchange(), t.GetTopic(), t.GetCreate(), t.GetFixed()}
			groups[to] = append(groups[to], entry)
		}
	}
	for to, group := range groups {
		target := &pb.Target{Name: to.name, Exchange: to.exchange, Topic: to.topic, Create: to.create, Fixed: to.fixed}
		e.spawn(&e.replying, func() {
			_, _ = e.sendOnce(e.ctx, target, group, replyRefused)
			done, rest := partition(group, (*entry).allSent)
			for _, one := range rest {
				e.spawn(&e.replying, func() {
					if e.send(e.ctx, target, []*entry{one}, replyRefused) == nil {
						_ = e.concludeLent([]*entry{one}) // the engine has its error
					}
				})
			}
			_ = e.concludeLent(done)
		})
	}
	return nil
}

func (e *Engine) prepareReply(entry *entry, r *pb.Reply) {
	if f := r.Request.Failure; f != nil {
		if entry.report(f); len(r.Messages) > 0 {
			entry.fate = answered
		}
	}
	for i, m := range r.Messages {
		raw, err := e.Encode(m)
		if r.Target.GetName() == "" {
			err = errors.New("the target has no name")
		}
		if err != nil {
			entry.outgoing = nil
			replyRefused(&entry.task, err)
			return
		}
		entry.outgoing = append(entry.outgoing, outgoing{raw, entry.note.hasSent(i, len(r.Messages), entry.Failed())})
	}
}

func replyRefused(t *task, cause error) {
	attempts, err := t.Failure()
	t.Fail(errors.Join(err, fmt.Errorf("the reply cannot be delivered: %w", cause)), max(attempts, 1))
	t.fate = undecided
}

// Encode writes a message to be sent. Its error is a failure.BadMessage.
func (e *Engine) Encode(m *pb.Message) ([]byte, error) {
	raw, err := codec.Encode(m)
	return raw, failure.BadMessage.Mark(cmp.Or(e.Limits.CheckBody(m.Body), err))
}
