package broker

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/wire"
)

// maxSenders bounds the cached links, since reply addresses and templates can name any number of targets.
const maxSenders = 128

// destination is a target as one broker addresses it.
type destination struct {
	address       string
	topic, create bool
}

// sender is a sending link in a session of its own, because a broker may end the session over one message.
type sender struct {
	session *session
	link    *amqp.Sender
	window  *wire.Window
	topic   bool
	turn    turn // held while a batch is written, to keep it in one piece
	broken  atomic.Bool

	// These are guarded by senders.mu.
	users   int
	lastUse time.Time
}

// senders caches links.
type senders struct {
	mu    sync.Mutex
	links map[destination]*sender
}

func (c *Client) openSender(ctx context.Context, p *profile, to destination) (*sender, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if p.managed && to.create && strings.HasPrefix(to.address, rabbitQueues) {
		if _, err := c.manager.ensureQueue(ctx, p.plain(to.address), forGood); err != nil {
			return nil, err
		}
	}
	session, err := c.begin(ctx, place{})
	if err != nil {
		return nil, err
	}
	options := &amqp.SenderOptions{}
	if p.jms {
		options.TargetCapabilities = []string{capability(to.topic)}
	}
	link, err := session.NewSender(ctx, to.address, options)
	if err != nil {
		session.end()
		return nil, err
	}
	return &sender{session: session, link: link, window: session.socket.wire.Window(link.LinkName()), topic: to.topic, turn: make(turn, 1)}, nil
}

// acquire gives the cached link, or fresh if there is none; fresh may be nil. The caller must release what it gets.
func (ss *senders) acquire(to destination, fresh *sender) *sender {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.links[to]
	if s != nil && (s.broken.Load() || !s.session.socket.alive()) {
		ss.drop(to)
		s = nil
	}
	switch {
	case s == nil && fresh == nil:
		return nil
	case s == nil:
		ss.makeRoom()
		s, ss.links[to] = fresh, fresh
	case fresh != nil:
		fresh.session.end()
	}
	s.users++
	s.lastUse = time.Now()
	return s
}

func (ss *senders) release(to destination, s *sender) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s.users--
	switch cached := ss.links[to] == s; {
	case cached && s.broken.Load():
		ss.drop(to)
	case !cached && s.users == 0:
		s.session.end()
	}
}

func (ss *senders) makeRoom() {
	if len(ss.links) < maxSenders {
		return
	}
	var oldest destination
	for to, s := range ss.links {
		if other := ss.links[oldest]; other == nil || s.lastUse.Before(other.lastUse) {
			oldest = to
		}
	}
	ss.drop(oldest)
}

// drop leaves a link that is in use to its last user.
func (ss *senders) drop(to destination) {
	if s := ss.links[to]; s.users == 0 {
		s.session.end()
	}
	delete(ss.links, to)
}
