package jetstream

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/store"
)

const (
	// These bound the writes of other hosts that wait for the index. More are dropped, and found missing.
	feedWrites = 1 << 16
	feedBytes  = 256 << 20
	// announcementLife is how long the records of a write are kept for its answer.
	announcementLife = 2 * time.Minute
)

// feed tells every host what any of them stores. A writer announces its records in a few large messages, and has the
// server answer the write on a subject that all hosts hear. Those answers give the order and the sequences, and come even
// if the writer has died since.
//
// A consumer would not do, because a last-value stream drops a value as it stores the next, delivered or not. The
// server's RePublish would, but costs half as much again as all the rest of a message's way.
type feed struct {
	store      *Store
	prefix     string // of its subjects, which go on with "records." or "answer." and the name of a write
	subscribed bool
	decoder    decoder       // only run uses it
	ended      chan struct{} // closes once run has returned

	mu        cond.Mutex
	announced map[string]*announcement
	bytes     int       // of all that is announced
	swept     time.Time // when old announcements were last dropped
	awaited   map[string]*write
	stored    []*write // in the order of their answers, on their way to the index
}

type announcement struct {
	pieces [][]byte // that are not unpacked yet
	bytes  int
	since  time.Time
}

// write is one request to a stream, by any host. Its name is "LOG.COUNT.RANDOM".
type write struct {
	name string
	// These come from the server's answer, and are guarded by feed.mu.
	answered time.Time
	last     uint64
	err      error
	// A write of this host goes to the index with the writer's own records, which know more of their Order.
	records []store.Record
	heard   chan struct{}
}

func newFeed(s *Store) *feed {
	return &feed{
		store: s, prefix: s.client.Subject("feed."), decoder: decoder{}, ended: make(chan struct{}),
		announced: map[string]*announcement{}, awaited: map[string]*write{},
	}
}

// subscribe lasts as long as the connection, and may be repeated after an error.
func (f *feed) subscribe() error {
	conn := f.store.client.conn
	if !f.subscribed {
		subscription, err := conn.Subscribe(f.prefix+">", f.receive)
		if err != nil {
			return err
		}
		f.subscribed = true
		if err := subscription.SetPendingLimits(-1, feedBytes); err != nil {
			return err
		}
	}
	return conn.FlushTimeout(requestTimeout)
}

// send announces records, and sends m, which completes their write. Unless it fails, the write must be finished.
func (f *feed) send(log store.Log, m *nats.Msg, records []store.Record) (_ *write, err error) {
	w := &write{name: string(log) + "." + strconv.Itoa(len(records)) + "." + rand.Text(), records: records, heard: make(chan struct{})}
	conn := f.store.client.conn
	for piece := range pack(records, f.store.limits.ValueBytes) {
		if err := conn.Publish(f.prefix+"records."+w.name, piece); err != nil {
			return nil, err
		}
	}
	f.mu.Change(func() { f.awaited[w.name] = w })
	m.Reply = f.prefix + "answer." + w.name
	if err := conn.PublishMsg(m); err != nil {
		_ = f.finish(w)
		return nil, err
	}
	return w, nil
}

// finish gives the outcome of a write, which is errNoAnswer if it has none yet. If it was stored, the index and the listeners
// have heard of it by then. Either way the feed has let go of its records.
func (f *feed) finish(w *write) error {
	f.mu.Lock()
	delete(f.awaited, w.name)
	answered := w.isAnswered()
	f.mu.Unlock()
	if !answered {
		return errNoAnswer
	}
	if w.err == nil {
		select {
		case <-w.heard:
		case <-f.ended:
		}
	}
	return w.err
}

func (w *write) isAnswered() bool { return !w.answered.IsZero() }

// receive never waits, so that answers are seen while the index is catching up.
func (f *feed) receive(m *nats.Msg) {
	kind, name, _ := strings.Cut(strings.TrimPrefix(m.Subject, f.prefix), ".")
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.mu.Broadcast()
	if kind == "records" {
		f.announce(name, m.Data)
		return
	}
	w, own := f.awaited[name]
	if delete(f.awaited, name); !own {
		w = &write{name: name}
	}
	w.answered = time.Now()
	if w.last, w.err = readAck(m); w.err == nil && (own || len(f.stored) < feedWrites) {
		f.stored = append(f.stored, w)
	} else {
		f.forget(name)
	}
}

// announce needs f.mu, as does forget.
func (f *feed) announce(name string, piece []byte) {
	now := time.Now()
	if f.bytes+len(piece) > feedBytes {
		clear(f.announced)
		f.bytes = 0
	}
	if len(f.stored) == 0 && now.Sub(f.swept) > announcementLife {
		f.swept = now
		for name, a := range f.announced {
			if now.Sub(a.since) > announcementLife {
				f.forget(name)
			}
		}
	}
	a := f.announced[name]
	if a == nil {
		a = &announcement{since: now}
		f.announced[name] = a
	}
	a.pieces, a.bytes, f.bytes = append(a.pieces, piece), a.bytes+len(piece), f.bytes+len(piece)
}

func (f *feed) forget(name string) {
	if a := f.announced[name]; a != nil {
		f.bytes -= a.bytes
		delete(f.announced, name)
	}
}

// run hands stored writes to the index, in order, until the store closes.
func (f *feed) run() {
	defer close(f.ended)
	life := f.store.life
	for f.mu.Await(life, func() bool { return len(f.stored) > 0 }) == nil && life.Err() == nil {
		f.mu.Lock()
		w := f.stored[0]
		f.mu.Unlock()

		log, rest, _ := strings.Cut(w.name, ".")
		st, records := f.store.stream(store.Log(log)), w.records
		if records == nil {
			digits, _, _ := strings.Cut(rest, ".")
			count, _ := strconv.Atoi(digits)
			records = f.collect(st, w, count)
		}
		// If its records are lost, the next write or the next check finds the gap.
		if len(records) > 0 && uint64(len(records)) <= w.last {
			st.hear(records, w.last)
		}
		if w.heard != nil {
			close(w.heard)
		}

		f.mu.Lock()
		f.forget(w.name)
		f.stored[0], f.stored = nil, f.stored[1:]
		f.mu.Unlock()
	}
}

// collect gives the records of another host's write, or nil. In a cluster they come another way than the answer, and may
// come after it.
func (f *feed) collect(st *stream, w *write, count int) (records []store.Record) {
	for len(records) < count {
		var pieces [][]byte
		take := func() bool {
			if a := f.announced[w.name]; a != nil {
				pieces, a.pieces = a.pieces, nil
			}
			return len(pieces) > 0
		}
		ctx, cancel := context.WithTimeout(f.store.life, feedTimeout/10)
		err := f.mu.Await(ctx, take)
		cancel()
		// A host that has just joined has missed some records, and has read them from the stream instead.
		if err != nil && (st.position().Sequence >= w.last || time.Since(w.answered) > requestTimeout || f.store.life.Err() != nil) {
			return nil
		}
		for _, piece := range pieces {
			records = f.decoder.unpack(records, piece)
		}
	}
	if len(records) != count {
		return nil
	}
	return records
}
