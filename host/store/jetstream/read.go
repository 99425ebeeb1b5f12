package jetstream

import (
	"context"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/store"
)

// These bound what one reader has on its way from the server.
const (
	maxFetchMessages = 1000
	maxFetchBytes    = 4 << 20
)

// fetch is the reading of one event.
type fetch struct {
	into    *store.Record
	wanted  store.Entry
	stream  *stream
	subject string
	// known is the wanted event, or the latest that the index has if any later one will do.
	known store.Stamp
	reply *nats.Msg
}

// Read gives a record for each entry. Its Origin is nil if that event is no longer there.
func (s *Store) Read(ctx context.Context, entries []store.Entry) ([]store.Record, error) {
	ctx, cancel := s.during(ctx)
	defer cancel()
	records := make([]store.Record, len(entries))
	var fetches []fetch
	bytes := 0
	for i, wanted := range entries {
		if log, known := s.locate(wanted); log != "" {
			st := s.stream(log)
			fetches = append(fetches, fetch{into: &records[i], wanted: wanted, stream: st, subject: st.subject(wanted.Path), known: known})
			bytes += known.Size
		}
		if len(fetches) == maxFetchMessages || bytes >= maxFetchBytes || len(fetches) > 0 && i == len(entries)-1 {
			if err := s.fetch(ctx, fetches, bytes); err != nil {
				return nil, fmt.Errorf("read topics: %w", withCause(ctx, explain(err)))
			}
			fetches, bytes = fetches[:0], 0
		}
	}
	return records, nil
}

// locate gives the log and the stamp of an event, or no log if the index knows it to be gone. It takes x.mu.
func (x *index) locate(wanted store.Entry) (store.Log, store.Stamp) {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch e := x.topics[wanted.Path]; {
	case !e.exists() || e.origin.DontRetain:
	case wanted.Sequence == 0:
		return e.log.Log, e.describe(e.latest).Stamp
	case wanted.Epoch == e.log.Epoch && wanted.Sequence >= e.first():
		return e.log.Log, wanted.Stamp
	}
	return "", store.Stamp{}
}

func (s *Store) fetch(ctx context.Context, fetches []fetch, bytes int) error {
	if err := s.askReplicas(ctx, fetches, bytes); err != nil {
		return err
	}
	d := decoder{}
	for _, f := range fetches {
		h := f.reply.Header
		sequence, _ := strconv.ParseUint(h.Get(jetstream.SequenceHeader), 10, 64) // an error has none
		m := message{sequence, h.Get(jetstream.SubjectHeader), h, f.reply.Data}
		if sequence < f.known.Sequence {
			// Unless the event has gone meanwhile, the replica may just be behind.
			if log, _ := s.locate(f.wanted); log == "" {
				continue
			}
			l := lookup{Sequence: f.wanted.Sequence}
			if l.Sequence == 0 {
				l.LastFor = f.subject
			}
			var err error
			if m, err = s.client.askLeader(ctx, f.stream.name, l); err != nil {
				return err
			}
		}
		// The subject is another if the stream has started over.
		if r := f.stream.decode(d, m); m.subject == f.subject && r.Origin != nil && !r.Origin.Removes() {
			r.Epoch = f.known.Epoch
			*f.into = r
		}
	}
	return nil
}

// askReplicas gets the reply to each fetch, with all requests in flight at once. Any replica may answer.
func (s *Store) askReplicas(ctx context.Context, fetches []fetch, bytes int) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+transferTime(bytes))
	defer cancel()
	conn := s.client.conn
	inbox, arrivals := conn.NewInbox()+".", make(chan *nats.Msg, len(fetches))
	subscription, err := conn.ChanSubscribe(inbox+"*", arrivals)
	if err != nil {
		return err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	for i, f := range fetches {
		subject := "$JS.API.DIRECT.GET." + f.stream.name
		body := append(strconv.AppendUint([]byte(`{"seq":`), f.wanted.Sequence, 10), '}')
		if f.wanted.Sequence == 0 {
			subject, body = subject+"."+f.subject, nil
		}
		if err := conn.PublishRequest(subject, inbox+strconv.Itoa(i), body); err != nil {
			return err
		}
	}
	for missing := len(fetches); missing > 0; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case m := <-arrivals:
			if i, err := strconv.Atoi(m.Subject[len(inbox):]); err == nil && i >= 0 && i < len(fetches) && fetches[i].reply == nil {
				fetches[i].reply = m
				missing--
			}
		}
	}
	return nil
}
