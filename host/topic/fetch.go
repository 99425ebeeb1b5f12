package topic

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/cluster"
)

// These bound what one reader has on its way from the server.
const (
	maxFetchMessages = 1000
	maxFetchBytes    = 4 << 20
)

// pick is a stored message that a reader wants.
type pick struct {
	stamp
	entry  *entry
	stream *stream
	epoch  string
	origin *origin
}

func (e *entry) pick(s stamp) pick { return pick{s, e, e.stream, e.stream.epoch, e.origin} }

// firstFetch gives as many picks as one fetch may ask for, and at least one.
func firstFetch(picks []pick) []pick {
	bytes := 0
	for i, p := range picks {
		if bytes += p.size; i > 0 && (i == maxFetchMessages || bytes > maxFetchBytes) {
			return picks[:i]
		}
	}
	return picks
}

// transferTime is what a request may take beyond the usual for its size, or a slow link would never carry a large value.
func transferTime(bytes int) time.Duration { return time.Duration(bytes>>20) * time.Second }

func readTimeout(picks []pick) time.Duration {
	bytes := 0
	for _, p := range picks {
		bytes += p.size
	}
	return cluster.RequestTimeout + transferTime(bytes)
}

// fetch reads picks with all requests in flight at once. A message that has since been replaced gives nil.
func (s *Store) fetch(ctx context.Context, picks []pick) ([]*Event, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*readTimeout(picks))
	defer cancel()
	replies, err := s.getDirect(ctx, picks)
	if err != nil {
		return nil, fmt.Errorf("read topics: %w", err)
	}
	events := make([]*Event, len(picks))
	for i, p := range picks {
		if events[i], err = s.eventOf(ctx, p, replies[i]); err != nil {
			return nil, err
		}
	}
	return events, nil
}

// eventOf reads the reply to a pick, and asks the leader if a replica may just be behind.
func (s *Store) eventOf(ctx context.Context, p pick, reply *nats.Msg) (*Event, error) {
	r := record{stamp: p.stamp, path: p.entry.path, origin: p.origin, value: reply.Data}
	switch {
	case reply.Header.Get(header) != "":
		if reply.Header.Get(jetstream.SubjectHeader) != p.stream.subject(r.path) {
			return nil, ErrInterrupted // the stream has started over
		}
	case !s.retains(p):
		return nil, nil
	default:
		m, err := p.stream.askLeader(ctx, getRequest{Sequence: p.sequence})
		if err != nil {
			return nil, fmt.Errorf("read topics: %w", err)
		}
		if m == nil {
			return nil, nil
		}
		r.value = m.Data
	}
	return r.event(p.epoch), nil
}

// getDirect gives the answer to each pick, taking sequence zero for the newest. Any replica may answer, so "not found"
// can mean "not yet".
func (s *Store) getDirect(ctx context.Context, picks []pick) ([]*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout(picks))
	defer cancel()
	inbox, arrivals := s.conn.NewInbox()+".", make(chan *nats.Msg, len(picks))
	subscription, err := s.conn.ChanSubscribe(inbox+"*", arrivals)
	if err != nil {
		return nil, err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	for i, p := range picks {
		subject := "$JS.API.DIRECT.GET." + p.stream.name
		body := append(strconv.AppendUint([]byte(`{"seq":`), p.sequence, 10), '}')
		if p.sequence == 0 {
			subject, body = subject+"."+p.stream.subject(p.entry.path), nil
		}
		if err := s.conn.PublishRequest(subject, inbox+strconv.Itoa(i), body); err != nil {
			return nil, err
		}
	}
	replies := make([]*nats.Msg, len(picks))
	for missing := len(picks); missing > 0; {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case m := <-arrivals:
			if i, err := strconv.Atoi(m.Subject[len(inbox):]); err == nil && i >= 0 && i < len(replies) && replies[i] == nil {
				replies[i] = m
				missing--
			}
		}
	}
	return replies, nil
}

// retains reports whether the index still has a message.
func (s *Store) retains(p pick) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	events := p.entry.events
	return p.entry.stream == p.stream && len(events) > 0 && events[0].sequence <= p.sequence
}

type getRequest struct {
	Sequence uint64 `json:"seq,omitempty"`
	LastFor  string `json:"last_by_subj,omitempty"`
}

type storedMessage struct {
	Sequence uint64 `json:"seq"`
	Header   []byte `json:"hdrs"`
	Data     []byte `json:"data"`
}

// askLeader reads a message, or gives nil, with an answer that is never out of date. The client library would ask any
// replica of a stream that allows direct reads.
func (st *stream) askLeader(ctx context.Context, request getRequest) (*storedMessage, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	reply, err := st.store.conn.RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+st.name, body)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Error   *jetstream.APIError `json:"error"`
		Message *storedMessage      `json:"message"`
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return nil, err
	}
	if answer.Error != nil && answer.Error.ErrorCode != jetstream.JSErrCodeMessageNotFound {
		return nil, answer.Error
	}
	return answer.Message, nil
}
