package embedded

import (
	"errors"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sluice-gateway/sluice/host/store"
)

const (
	// generationBytes is half of the cache. It has room for 100,000 topics with short paths.
	generationBytes = 24 << 20
	headBytes       = 220
)

// headCache spares an update the read of its topic's head. It also knows paths that have no topic. When the young
// generation is full it becomes the old one, and what was not used meanwhile goes.
type headCache struct {
	mu         sync.Mutex
	young, old map[string]*head
	bytes      int // of young
}

func (c *headCache) add(h *head) {
	if c.bytes += headBytes + len(h.Path) + len(h.Order.Key); c.bytes > generationBytes || c.young == nil {
		c.young, c.old, c.bytes = map[string]*head{}, c.young, 0
	}
	c.young[h.Path] = h
}

// get gives nil if the path is not cached.
func (c *headCache) get(path string) *head {
	h := c.young[path]
	if h == nil {
		if h = c.old[path]; h != nil {
			c.add(h)
		}
	}
	return h
}

// set takes in a topic's new head.
func (c *headCache) set(h *head) {
	if known := c.get(h.Path); known != nil {
		*known = *h
	} else {
		c.add(new(*h))
	}
}

// head gives a head without an origin if there is no such topic. It needs s.heads.mu, for as long as the head is used.
func (s *Store) head(path string) (*head, error) {
	if h := s.heads.get(path); h != nil {
		return h, nil
	}
	h := &head{}
	h.Path = strings.Clone(path) // it may be a slice of something much larger
	for _, db := range s.databases() {
		value, closer, err := db.Get(key(headKey, path))
		if errors.Is(err, pebble.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, s.damage.explain(err)
		}
		*h, err = db.readHead(h.Path, &reader{rest: value})
		if err := errors.Join(err, closer.Close()); err != nil {
			return nil, err
		}
		break
	}
	s.heads.add(h)
	return h, nil
}

// Head implements store.Topics.
func (s *Store) Head(path string) (store.Head, error) {
	s.heads.mu.Lock()
	defer s.heads.mu.Unlock()
	if h := s.heads.get(path); h != nil {
		return h.Head, nil
	}
	if err := s.enter(); err != nil {
		return store.Head{}, err
	}
	defer s.calls.Done()
	h, err := s.head(path)
	if err != nil {
		return store.Head{}, err
	}
	return h.Head, nil
}

// Count implements store.Topics.
func (s *Store) Count() (n int) {
	s.eachOrigin(func(o *origin) { n += o.topics })
	return n
}

// Origins implements store.Topics.
func (s *Store) Origins() (all []*store.Origin) {
	s.eachOrigin(func(o *origin) { all = append(all, o.Origin) })
	return all
}

func (s *Store) eachOrigin(visit func(*origin)) {
	for _, db := range s.databases() {
		db.mu.RLock()
		for _, o := range db.byText {
			if o.topics > 0 {
				visit(o)
			}
		}
		db.mu.RUnlock()
	}
}
