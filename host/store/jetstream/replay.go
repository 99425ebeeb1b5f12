package jetstream

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/store"
)

const (
	// These bound what one pull brings. The bytes leave room for the largest message, and stay below the 64 MiB that a
	// server lets wait for one client.
	pullMessages = 8192
	pullBytes    = maxMessageBytes + 1<<20
	// consumerLife is how long the server keeps a consumer that is not pulled, as that of a slow export may not be.
	consumerLife = 10 * time.Minute
	// untilTheEnd is a replay's bound if it goes on until the stream has no more.
	untilTheEnd = math.MaxUint64
)

var errLost = errors.New("a message was lost on the way")

// replay reads stored messages of topics, in order, through a consumer that keeps nothing on the server's disk.
type replay struct {
	logStream
	// subject picks the topics, and may be a wildcard.
	subject string
	// after is how far it has come.
	after uint64
	// latestOnly starts with each topic's last message, and values asks for more than the headers.
	latestOnly, values bool

	consumer  string
	inbox     *nats.Subscription
	delivered uint64
	decoder   decoder
}

func (l logStream) replay(subject string, after uint64) *replay {
	return &replay{logStream: l, subject: subject, after: after, decoder: decoder{}}
}

func (l logStream) replayAll(after uint64) *replay { return l.replay(l.topics+">", after) }

// open fixes which messages count as the latest. Unless it fails, the replay must be closed.
func (r *replay) open(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 4*requestTimeout) // the server may have to read many blocks
	defer cancel()
	config := jetstream.ConsumerConfig{
		FilterSubject: r.subject, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: r.after + 1,
		AckPolicy: jetstream.AckNonePolicy, HeadersOnly: !r.values, MemoryStorage: true, Replicas: 1, InactiveThreshold: consumerLife,
	}
	if r.latestOnly {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverLastPerSubjectPolicy, 0
	}
	consumer, err := r.client.js.CreateConsumer(ctx, r.name, config)
	if err != nil {
		return fmt.Errorf("read the stream %s: %w", r.name, explain(err))
	}
	r.consumer = r.name + "." + consumer.CachedInfo().Name
	if r.inbox, err = r.client.conn.SubscribeSync(r.client.conn.NewInbox()); err != nil {
		r.close()
	}
	return err
}

func (r *replay) close() {
	_ = r.inbox.Unsubscribe()
	_ = r.client.conn.Publish("$JS.API.CONSUMER.DELETE."+r.consumer, nil) // it also goes by itself
}

// run opens the replay, reads it and closes it.
func (r *replay) run(ctx context.Context, through uint64, visit func([]store.Record) error) error {
	if err := r.open(ctx); err != nil {
		return err
	}
	defer r.close()
	return r.read(ctx, through, visit)
}

// read hands visit the records up to a sequence, in runs that it must not keep.
func (r *replay) read(ctx context.Context, through uint64, visit func([]store.Record) error) error {
	var run []store.Record
	for moved := time.Now(); r.after < through; {
		var drained bool
		var err error
		if run, drained, err = r.pull(ctx, run[:0], through); err != nil {
			return fmt.Errorf("read the stream %s: %w", r.name, explain(err))
		}
		if len(run) > 0 {
			if err := visit(run); err != nil {
				return err
			}
			moved = time.Now()
		}
		if !drained || r.after >= through {
			continue
		}
		// The consumer may be on a replica that is behind.
		next, err := r.client.askLeader(ctx, r.name, lookup{Sequence: r.after + 1, NextFor: r.subject})
		if err != nil || next.sequence == 0 || next.sequence > through {
			return err
		}
		if through == untilTheEnd {
			info, err := r.info(ctx)
			if err != nil {
				return err
			}
			through = info.State.LastSeq
		}
		if time.Since(moved) > requestTimeout {
			return fmt.Errorf("read the stream %s: %w", r.name, errLost)
		}
	}
	return nil
}

// pull appends the next records up to a sequence, and reports whether the consumer has no more just now.
func (r *replay) pull(ctx context.Context, run []store.Record, through uint64) (_ []store.Record, drained bool, _ error) {
	count := min(through-r.after, pullMessages)
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"no_wait":true}`, count, pullBytes)
	if err := r.client.conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+r.consumer, r.inbox.Subject, request); err != nil {
		return nil, false, err
	}
	timeout := 2 * requestTimeout
	if r.values {
		timeout += transferTime(pullBytes)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for count > 0 {
		m, err := r.inbox.NextMsgWithContext(ctx)
		if err != nil {
			return nil, false, err
		}
		if m.Reply == "" {
			switch description := m.Header.Get("Description"); {
			case description == "Batch Completed" && len(run) == 0: // of the pull before
				continue
			case description == "Batch Completed" || strings.Contains(description, "MaxBytes"):
				return run, false, nil
			case m.Header.Get("Status") == "404" || m.Header.Get("Status") == "408":
				return run, true, nil
			default:
				return nil, false, fmt.Errorf("the server answers %s %s", m.Header.Get("Status"), description)
			}
		}
		meta, err := m.Metadata()
		if r.delivered++; err != nil || meta.Sequence.Consumer != r.delivered {
			return nil, false, errLost
		}
		if r.after, count = meta.Sequence.Stream, count-1; r.after > through {
			break
		}
		run = append(run, r.decode(r.decoder, message{r.after, m.Subject, m.Header, m.Data}))
	}
	return run, false, nil
}
