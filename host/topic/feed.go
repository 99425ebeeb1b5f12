package topic

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/cluster"
)

const (
	// These bound the writes that wait for the index. More are dropped, and found missing.
	feedWrites = 1 << 16
	feedBytes  = 256 << 20
	// announcementLife outlasts any commit.
	announcementLife = time.Minute
)

// feed tells every host what any of them stores on an external server. A writer announces its records in a few large
// messages, and has the server answer the write on a subject that all hosts hear. Those answers give the order and the
// sequences, and come even if the writer has died since.
//
// A consumer would not do, because a last-value stream drops a value as it stores the next, delivered or not. The
// server's RePublish would, but costs half as much again as all the rest of a message's way.
type feed struct {
	store  *Store
	prefix string // of its subjects, which go on with "records." or "answer." and the name of a write
	stored chan write

	mu        sync.Mutex
	origins   decoder
	announced map[string]*announcement
	bytes     int // of all that is announced
	waiting   map[string]chan *nats.Msg
}

type announcement struct {
	records []record
	bytes   int
	since   time.Time
}

// write is one that the server has stored. Its name is "STREAM.COUNT.RANDOM".
type write struct {
	name     string
	last     uint64
	answered time.Time
}

func (s *Store) openFeed() error {
	f := &feed{
		store: s, prefix: s.node.Subject("feed."), stored: make(chan write, feedWrites),
		origins: decoder{}, announced: map[string]*announcement{}, waiting: map[string]chan *nats.Msg{},
	}
	subscription, err := s.conn.Subscribe(f.prefix+">", f.receive)
	if err != nil {
		return err
	}
	s.feed = f
	s.workers.Go(func() {
		defer func() { _ = subscription.Unsubscribe() }()
		f.pass()
	})
	if err := subscription.SetPendingLimits(-1, feedBytes); err != nil {
		return err
	}
	return s.conn.FlushTimeout(cluster.RequestTimeout)
}

// request sends m, which completes a write of the records in batch, and gives the server's answer.
func (f *feed) request(ctx context.Context, st *stream, m *nats.Msg, batch []*request) (*nats.Msg, error) {
	name, answer := st.kind+"."+strconv.Itoa(written(batch...))+"."+rand.Text(), make(chan *nats.Msg, 1)
	f.mu.Lock()
	f.waiting[name] = answer
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.waiting, name)
	}()
	for packed := range pack(batch, f.store.limits.ValueBytes) {
		if err := f.store.conn.Publish(f.prefix+"records."+name, packed); err != nil {
			return nil, err
		}
	}
	m.Reply = f.prefix + "answer." + name
	if err := f.store.conn.PublishMsg(m); err != nil {
		return nil, err
	}
	select {
	case reply := <-answer:
		return reply, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// receive never waits, so that an index which is catching up holds up no writer.
func (f *feed) receive(m *nats.Msg) {
	kind, name, _ := strings.Cut(strings.TrimPrefix(m.Subject, f.prefix), ".")
	f.mu.Lock()
	defer f.mu.Unlock()
	if kind == "records" {
		f.announce(name, m.Data)
		return
	}
	if answer := f.waiting[name]; answer != nil {
		answer <- m
		delete(f.waiting, name)
	}
	last, err := acknowledged(m, nil)
	if err != nil || len(f.stored) == feedWrites {
		f.forget(name)
		return
	}
	f.stored <- write{name, last, time.Now()}
}

// announce needs f.mu, as does forget.
func (f *feed) announce(name string, packed []byte) {
	if f.bytes += len(packed); f.bytes > feedBytes {
		clear(f.announced)
		f.bytes = len(packed)
	}
	a := f.announced[name]
	if a == nil {
		a = &announcement{since: time.Now()}
		f.announced[name] = a
	}
	a.records, a.bytes = f.origins.unpack(a.records, packed), a.bytes+len(packed)
}

func (f *feed) forget(name string) {
	if a := f.announced[name]; a != nil {
		f.bytes -= a.bytes
		delete(f.announced, name)
	}
}

// pass hands stored writes to the index, in order.
func (f *feed) pass() {
	for tick := time.Tick(announcementLife); ; {
		select {
		case <-f.store.life.Done():
			return
		case w := <-f.stored:
			kind, rest, _ := strings.Cut(w.name, ".")
			count, _, _ := strings.Cut(rest, ".")
			// If its records are lost, the next write or the next check finds the gap.
			st := f.store.stream(kind)
			if records := f.take(st, w, count); records != nil {
				st.hear(numbered(records, w.last))
			}
		case <-tick:
			f.expire()
		}
	}
}

// take gives the records of a write, or nil. In a cluster they come another way than the answer, and may come after it.
func (f *feed) take(st *stream, w write, count string) []record {
	for ; ; time.Sleep(time.Millisecond) {
		// A host that has just joined has missed some records, and has read them from the stream instead.
		_, known := st.position()
		needless := known >= w.last || time.Since(w.answered) > cluster.RequestTimeout
		f.mu.Lock()
		a := f.announced[w.name]
		whole := a != nil && len(a.records) > 0 && strconv.Itoa(len(a.records)) == count
		if whole || needless {
			f.forget(w.name)
		}
		f.mu.Unlock()
		if whole {
			return a.records
		} else if needless {
			return nil
		}
	}
}

// expire forgets the writes that were never answered.
func (f *feed) expire() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, a := range f.announced {
		if len(f.stored) == 0 && time.Since(a.since) > announcementLife {
			f.forget(name)
		}
	}
}
