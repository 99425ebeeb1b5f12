package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/coder/websocket"
	"github.com/nats-io/nats.go"
)

// A feed is a contender as its publisher and its subscribers see it.
type feed struct {
	publish func(i int) error
	// subscribe adds a subscriber to every topic. each gets an update with the body somewhere in it.
	subscribe func(each func(update []byte)) error
}

func (t *trial) amqpFeed(subscribe func(func([]byte)) error) (*feed, error) {
	sender, err := t.sender(amqp.SenderSettleModeSettled)
	return &feed{func(i int) error { return sender.Send(t.ctx, t.load.message(i), nil) }, subscribe}, err
}

func sluiceFeed(s service) func(*trial) (*feed, error) {
	return func(t *trial) (*feed, error) {
		host, err := t.startSluice(s)
		if err != nil {
			return nil, err
		}
		return t.amqpFeed(func(each func([]byte)) error { return host.subscribe("?bench//", each) })
	}
}

func (b bento) feed(t *trial) (*feed, error) {
	_, server, _, err := b.startInto(t)
	if err != nil {
		return nil, err
	}
	return t.amqpFeed(t.subscribeNATS(server.webSocketURL))
}

// natsFeed has no broker and no store.
func natsFeed(t *trial) (*feed, error) {
	server, err := t.startNATS()
	if err != nil {
		return nil, err
	}
	publish := func(i int) error { return server.conn.Publish("bench."+t.load.key(i), jsonBody(idBase+i, t.load.size)) }
	return &feed{publish, t.subscribeNATS(server.webSocketURL)}, nil
}

func (t *trial) subscribeNATS(url string) func(func([]byte)) error {
	return func(each func([]byte)) error {
		conn, err := t.connectNATS(url)
		if err != nil {
			return err
		}
		if _, err := conn.Subscribe("bench.>", func(m *nats.Msg) { each(m.Data) }); err != nil {
			return err
		}
		return conn.Flush()
	}
}

// subscribe passes on the updates of a WebSocket until the trial ends or the host stops.
func (s *sluice) subscribe(selector string, each func(update []byte)) error {
	conn, _, err := websocket.Dial(s.t.ctx, s.url+"/api/v1/subscribe?selector="+url.QueryEscape(selector),
		&websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + token}}})
	if err != nil {
		return err
	}
	context.AfterFunc(s.t.ctx, func() { _ = conn.CloseNow() })
	s.t.background(func() error {
		var update bytes.Buffer
		for {
			// A context that can end would cost each read a registration.
			_, r, err := conn.Reader(context.Background())
			if err == nil {
				update.Reset()
				_, err = update.ReadFrom(r)
			}
			switch {
			case websocket.CloseStatus(err) == websocket.StatusGoingAway:
				return nil
			case err != nil:
				return fmt.Errorf("a subscriber was cut off after %.300q: %w", update.Bytes(), err)
			case !bytes.HasPrefix(update.Bytes(), []byte(`{"event":`)):
				each(update.Bytes())
			}
		}
	})
	return nil
}

// numberAfterID is numberIn for a body that was not converted, and many times quicker.
func numberAfterID(update []byte) int {
	_, rest, _ := bytes.Cut(update, []byte(`{"id":`))
	digits, _, _ := bytes.Cut(rest, []byte(","))
	id, _ := strconv.Atoi(string(digits))
	return id - idBase
}

// watch adds subscribers that each check that they get every message once, sends the first message through to all of
// them, which shows that the contender is up, and then measures the rest. pace is called before each send.
func (t *trial) watch(f *feed, subscribers int, pace func(i int) error, arrived func(i int)) error {
	var deliveries atomic.Int64
	for range subscribers {
		seen := make([]bool, t.load.count)
		err := f.subscribe(func(update []byte) {
			i := numberAfterID(update)
			if i < 0 || i >= len(seen) || seen[i] {
				t.fail(fmt.Errorf("a subscriber should not have got %.300q", update))
				return
			}
			seen[i] = true
			arrived(i)
			deliveries.Add(1)
		})
		if err != nil {
			return err
		}
	}
	send := func(from, to int) error {
		for i := from; i < to; i++ {
			if err := errors.Join(pace(i), f.publish(i)); err != nil {
				return err
			}
		}
		return t.await(to*subscribers, func() (int, error) { return int(deliveries.Load()), nil })
	}
	if err := send(0, 1); err != nil {
		return err
	}
	return t.measure((t.load.count-1)*subscribers, func() error { return send(1, t.load.count) })
}

// latency times each message from its sending to its subscriber, at 1,000 a second.
func latency(open func(*trial) (*feed, error)) func(*trial) error {
	return func(t *trial) error {
		f, err := open(t)
		if err != nil {
			return err
		}
		// Each element is the time of arrival less the time of sending, which two goroutines add.
		latencies := make([]atomic.Int64, t.load.count)
		origin := time.Now()
		wait := t.paced(time.Millisecond)
		pace := func(i int) error {
			err := wait(i)
			latencies[i].Add(-int64(time.Since(origin)))
			return err
		}
		if err := t.watch(f, 1, pace, func(i int) { latencies[i].Add(int64(time.Since(origin))) }); err != nil {
			return err
		}
		var measured []time.Duration
		for i := 1; i < len(latencies); i++ {
			measured = append(measured, time.Duration(latencies[i].Load()))
		}
		t.noteLatencies(measured)
		return t.noteSyncs()
	}
}

// paced gives a pace of one message in each interval, from the second on.
func (t *trial) paced(interval time.Duration) func(i int) error {
	var second time.Time
	return func(i int) error {
		if i <= 1 {
			second = time.Now()
		}
		return t.sleep(time.Until(second.Add(time.Duration(i-1) * interval)))
	}
}

// noteSyncs adds what it takes to append a message to a file and sync it, at the same pace.
func (t *trial) noteSyncs() error {
	file, err := os.CreateTemp(t.dir, "sync")
	if err != nil {
		return err
	}
	defer file.Close()
	syncs, wait, body := make([]time.Duration, 2000), t.paced(time.Millisecond), make([]byte, t.load.size)
	for i := range syncs {
		err := wait(i)
		began := time.Now()
		_, writeErr := file.Write(body)
		if err := errors.Join(err, writeErr, file.Sync()); err != nil {
			return err
		}
		syncs[i] = time.Since(began)
	}
	slices.Sort(syncs)
	t.note("one sync: p50 %s ms", milliseconds(syncs[len(syncs)/2]))
	t.note("p99 of %s ms", milliseconds(syncs[len(syncs)*99/100]))
	return nil
}

// steady is for the CPU that a flow of 5,000 messages a second takes, with one subscriber.
func steady(open func(*trial) (*feed, error)) func(*trial) error {
	return func(t *trial) error {
		f, err := open(t)
		if err != nil {
			return err
		}
		return t.watch(f, 1, t.paced(time.Second/5000), func(int) {})
	}
}

// fanOut counts deliveries to 1,000 subscribers, rather than messages.
func fanOut(open func(*trial) (*feed, error)) func(*trial) error {
	return func(t *trial) error {
		f, err := open(t)
		if err != nil {
			return err
		}
		return t.watch(f, 1000, func(int) error { return nil }, func(int) {})
	}
}

// observe does what Prometheus does, and a console that never falls back from its subscription to polling.
func observe(s *sluice) error {
	s.t.background(func() error {
		for s.t.sleep(time.Second) == nil {
			// The host may have been stopped since.
			_ = s.call(http.MethodGet, "/metrics", nil, nil)
			_ = s.call(http.MethodGet, "/api/v1/services", nil, nil)
		}
		return nil
	})
	if err := s.call(http.MethodGet, "/metrics", nil, nil); err != nil {
		return err
	}
	var screenful []string
	for i := range 40 {
		screenful = append(screenful, ">bench/"+s.t.load.key(i))
	}
	return s.subscribe("#"+strings.Join(screenful, "////"), func([]byte) {})
}
