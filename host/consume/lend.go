package consume

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// This file has the entries that a service plugin steers. They stay in their ledgers meanwhile.

type misuseError string

func (m misuseError) Error() string { return string(m) }
func (misuseError) Unwrap() error   { return ErrMisuse }

// Misuse makes an ErrMisuse.
func Misuse(format string, args ...any) error { return misuseError(fmt.Sprintf(format, args...)) }

// lend makes entries known to the service plugin. Those that are unprocessed come with their message if bodies says so.
func (e *Engine) lend(entries []*entry, bodies func(*pipeline.Job) bool) []*pb.Delivery {
	deliveries := each(entries, func(entry *entry) *pb.Delivery {
		d := &pb.Delivery{Failure: e.failureOf(&entry.task)}
		if entry.processed {
			d.Results, d.Fields = entry.results, entry.Origin.Fields()
		} else if bodies != nil && bodies(&entry.Job) {
			d.Message = entry.Input()
		}
		return d
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	for i, entry := range entries {
		e.lastID++
		entry.id, deliveries[i].Id, e.lent[e.lastID] = e.lastID, e.lastID, entry
	}
	return deliveries
}

// failureOf hides secrets, since the plugin may put the reason into a reply.
func (e *Engine) failureOf(t *task) *pb.Failure {
	attempts, err := t.Failure()
	f := failure.ToProtocol(err, e.Redact)
	if f != nil {
		f.Attempts = uint32(attempts)
	}
	return f
}

// takeBack ends the plugin's say in entries, and gives them by id. It takes all or none.
func (e *Engine) takeBack(ids []uint64) (map[uint64]*entry, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	entries := map[uint64]*entry{}
	for _, id := range ids {
		if entry := e.lent[id]; entry != nil && entry.calls > 0 {
			return nil, Misuse("the delivery %d is being processed", id)
		} else if entry != nil {
			entries[id] = entry
		}
	}
	for id := range entries {
		delete(e.lent, id)
	}
	return entries, nil
}

// Process takes deliveries, or parts that stand in for them, through the pipeline in order. It waits out outages.
func (e *Engine) Process(deliveries []*pb.Delivery, how Processing) (*pb.Outcomes, error) {
	tasks, err := e.begin(deliveries)
	if err != nil {
		return nil, err
	}
	_, due := partition(tasks, func(t *task) bool { return t.processed })
	err = e.process(e.ctx, due, &how, func([]*task) error { return nil })
	response := &pb.Outcomes{Settled: how.Settle}
	e.mu.Lock()
	for _, t := range tasks {
		outcome := &pb.Outcome{Messages: t.results, Failure: e.failureOf(t)}
		response.Outcomes, response.Settled = append(response.Outcomes, outcome), response.Settled && outcome.Failure == nil
		t.entry.calls--
		t.inCall = false
	}
	e.mu.Unlock()
	if err != nil {
		e.Fail(err)
	} else if response.Settled {
		err = e.Settle(&pb.SettleRequest{Accept: each(deliveries, (*pb.Delivery).GetId)})
	}
	return response, err
}

// begin gives the task of each delivery, and makes one for each part.
func (e *Engine) begin(deliveries []*pb.Delivery) ([]*task, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.checkLent(deliveries); err != nil {
		return nil, err
	}
	whole := map[uint64]bool{}
	for _, d := range deliveries {
		if d.Message == nil && (whole[d.Id] || e.lent[d.Id].inCall) {
			return nil, Misuse("the delivery %d is being processed", d.Id)
		}
		whole[d.Id] = whole[d.Id] || d.Message == nil
	}
	return each(deliveries, func(d *pb.Delivery) *task {
		entry := e.lent[d.Id]
		t := &entry.task
		if d.Message != nil {
			t = entry.addStandIn(entry.standIn(d.Message))
		}
		entry.calls++
		t.inCall = true
		return t
	}), nil
}

// checkLent needs e.mu.
func (e *Engine) checkLent(deliveries []*pb.Delivery) error {
	for _, d := range deliveries {
		if e.lent[d.Id] == nil {
			return Misuse("the delivery %d is unknown or already settled", d.Id)
		}
	}
	return nil
}

// standIn makes the task for a part that a service plugin has made of the entry.
func (e *entry) standIn(m *pb.Message) *task {
	t := &task{entry: e}
	t.StandIn(&e.Job, m)
	t.content = shortHash([]byte(m.Metadata.GetHeaders()[pb.MessageKey].Format()), m.Body)
	return t
}

func (e *entry) addStandIn(t *task) *task {
	if e.alike == nil {
		e.alike = map[string][]*task{}
	}
	t.name = t.content + "." + strconv.Itoa(len(e.alike[t.content]))
	e.standIns, e.alike[t.content] = append(e.standIns, t), append(e.alike[t.content], t)
	if e.note != nil {
		e.note.Parts[t.name].applyTo(t, e.note.Aside)
	}
	return t
}

// named finds the task that a service plugin says has failed. Among equal parts, it is one that has, if there is any.
func (e *entry) named(d *pb.Delivery) *task {
	if d.Message == nil {
		return &e.task
	}
	made := e.standIn(d.Message)
	alike := e.alike[made.content]
	i := slices.IndexFunc(alike, func(t *task) bool { return !t.reported && t.Failed() })
	if i < 0 {
		i = slices.IndexFunc(alike, func(t *task) bool { return !t.reported })
	}
	if i < 0 {
		return e.addStandIn(made)
	}
	return alike[i]
}

// report fails a task for a reason that its service plugin gives.
func (t *task) report(f *pb.Failure) {
	t.Fail(errors.New(cmp.Or(f.GetReason(), "no reason was given")), int(max(f.GetAttempts(), 1)))
	t.reported = true
}

// Settle finishes deliveries as a service plugin says. The parts of one delivery come in one call.
func (e *Engine) Settle(request *pb.SettleRequest) error {
	failed := slices.Concat(request.Failed, request.Answered)
	e.mu.Lock()
	err := e.checkLent(failed)
	e.mu.Unlock()
	if err != nil {
		return err
	}
	entries, err := e.takeBack(slices.Concat(request.Accept, request.Release, each(failed, (*pb.Delivery).GetId)))
	if err != nil {
		return err
	}
	var released []*entry
	for _, id := range slices.Sorted(slices.Values(request.Release)) {
		if entry := entries[id]; entry != nil && entry.consumer.lastDelivery(entry) {
			entry.setAside(entry.consumer.wornOut(entry), 1)
		} else if entry != nil {
			released = append(released, entry)
			delete(entries, id)
		}
	}
	for i, d := range failed {
		if entry := entries[d.Id]; entry != nil {
			t := entry.named(d)
			if t.report(d.Failure); i >= len(request.Failed) && t.fate == undecided {
				t.fate = answered
			}
		}
	}
	for c, own := range byConsumer(released) {
		c.mu.Lock()
		err = cmp.Or(err, c.giveBack(own, true), c.topUp())
		c.mu.Unlock()
	}
	if err != nil {
		e.Fail(err)
		return err
	}
	return e.concludeLent(slices.SortedFunc(maps.Values(entries), func(a, b *entry) int { return cmp.Compare(a.id, b.id) }))
}

// concludeLent settles entries that a service plugin has given back.
func (e *Engine) concludeLent(entries []*entry) error {
	for c, own := range byConsumer(entries) {
		if err := c.conclude(e.ctx, own, true); err != nil {
			e.Fail(err)
			return err
		}
	}
	return nil
}

func byConsumer(entries []*entry) map[*Consumer][]*entry {
	groups := map[*Consumer][]*entry{}
	for _, e := range entries {
		groups[e.consumer] = append(groups[e.consumer], e)
	}
	return groups
}
