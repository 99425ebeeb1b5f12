package jetstream

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/store"
)

var errExportStopped = errors.New("the export's reader has stopped")

// Export reads all that outlasts a restart from a gateway's streams, as store.Store's Export does. It takes no part in the
// gateway and stores nothing.
func Export(ctx context.Context, config Config) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		c, err := connect(ctx, config, "sluice export")
		if err != nil {
			yield(store.Item{}, err)
			return
		}
		defer c.close()
		c.export(ctx, yield)
	}
}

// Export gives all that outlasts a restart. A topic that moves on faster than it is read comes with its newer events, whose
// sequences are past its log's Position.
func (s *Store) Export(ctx context.Context) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		ctx, cancel := s.during(ctx)
		defer cancel()
		s.client.export(ctx, yield)
	}
}

func (c *client) export(ctx context.Context, yield func(store.Item, error) bool) {
	err := c.exportItems(ctx, func(item store.Item) error {
		if !yield(item, nil) {
			return errExportStopped
		}
		return nil
	})
	if err != nil && !errors.Is(err, errExportStopped) {
		yield(store.Item{}, fmt.Errorf("export the gateway: %w", withCause(ctx, err)))
	}
}

func (c *client) exportItems(ctx context.Context, give func(store.Item) error) error {
	state, err := c.stateTable().list(ctx, "")
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	x, logs, err := c.readHeaders(ctx, store.Log.Lasts)
	if err != nil {
		return err
	}
	for _, l := range logs {
		position := l.Position
		if err := give(store.Item{Log: &position}); err != nil {
			return err
		}
	}
	for _, l := range logs {
		if err := c.logStream(l.Log).export(ctx, x, l, give); err != nil {
			return err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(state)) {
		if err := give(store.Item{State: &store.Pair{Key: key, Value: state[key]}}); err != nil {
			return err
		}
	}
	return nil
}

// readHeaders finds out which of the messages in some logs readers can see. Nothing else uses the index that it gives, which
// so needs no lock.
func (c *client) readHeaders(ctx context.Context, wanted func(store.Log) bool) (x *index, logs []*logIndex, _ error) {
	// The list of streams leaves out one whose servers are away, and that of their names does not.
	var names []store.Log
	list := c.js.StreamNames(ctx, jetstream.WithStreamListSubject(c.Subject("store.>")))
	for name := range list.Name() {
		names = append(names, c.logOf(name))
	}
	if err := list.Err(); err != nil {
		return nil, nil, explain(err)
	}
	x = newIndex()
	for _, log := range names {
		if !wanted(log) {
			continue
		}
		stream, l := c.logStream(log), newLogIndex(log)
		info, err := stream.info(ctx)
		if err == nil {
			err = checkFormat(info)
		}
		if err != nil {
			return nil, nil, err
		}
		l.Epoch = epochOf(info)
		// To the very end, because a topic that is updated meanwhile moves there.
		err = stream.replayAll(0).run(ctx, untilTheEnd, func(run []store.Record) error {
			for i := range run {
				x.note(l, &run[i], true)
			}
			return nil
		})
		if err != nil {
			return nil, nil, err
		}
		l.Sequence, logs = max(l.Sequence, info.State.LastSeq), append(logs, l)
	}
	return x, logs, nil
}

// export gives the events of a log that an index has, or what has replaced them.
func (l logStream) export(ctx context.Context, x *index, log *logIndex, give func(store.Item) error) error {
	type progress struct {
		given int
		last  uint64
	}
	topics := map[*entry]progress{}
	giveRun := func(run []store.Record) error {
		for i := range run {
			r := &run[i]
			if e := x.topics[r.Path]; r.Origin != nil && e != nil && e.log == log && r.Sequence >= e.first() {
				r.Epoch, topics[e] = log.Epoch, progress{topics[e].given + 1, r.Sequence}
				if err := give(store.Item{Record: r}); err != nil {
					return err
				}
			}
		}
		return nil
	}
	all := l.replayAll(0)
	all.values = true
	if err := all.run(ctx, log.Sequence, giveRun); err != nil {
		return err
	}
	for _, e := range x.topics {
		if p := topics[e]; e.log != log || e.series == nil && p.given == 1 || e.series != nil && p.given == len(e.series.events) {
			continue
		}
		// The server has dropped some of its events meanwhile, for newer ones.
		m, err := l.client.askLeader(ctx, l.name, lookup{LastFor: l.subject(e.path)})
		switch {
		case err != nil || m.sequence <= topics[e].last:
		case e.series == nil:
			err = giveRun([]store.Record{l.decode(all.decoder, m)})
		default:
			rest := l.replay(m.subject, topics[e].last)
			rest.values = true
			err = rest.run(ctx, untilTheEnd, giveRun)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
