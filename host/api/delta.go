package api

import (
	"bytes"
	"encoding/base64"
	"sync"

	"github.com/centrifugal/fdelta"

	"github.com/sluice-gateway/sluice/host/topic"
)

const (
	// maxDeltaBytes bounds the search for a delta. A larger value goes whole.
	maxDeltaBytes = 1 << 20
	// maxBaseBytes bounds the values that are remembered for one subscriber. Past it they go whole once more.
	maxBaseBytes = 32 << 20
	// generationBytes bounds each of the two generations of the shared cache.
	generationBytes = 8 << 20
	// entryBytes is what an entry of either costs besides the event's text.
	entryBytes = 256
)

var valueKey, deltaKey, sequenceKey = []byte(`,"value":`), []byte(`,"delta":"`), []byte(`,"sequence":`)

// cutValue splits an event's JSON around the text of its value. Deltas are between those texts: they are the one
// form of a value, whatever its type, of which a browser has the exact bytes.
func cutValue(event []byte) (before, value, after []byte) {
	before, rest, _ := bytes.Cut(event, valueKey)
	end := bytes.LastIndex(rest, sequenceKey)
	return before, rest[:end], rest[end:]
}

// deltaEncoder remembers the last value of each topic that one subscriber was sent.
type deltaEncoder struct {
	cache *deltaCache
	bases map[string][]byte
	size  int
}

func newDeltaEncoder(cache *deltaCache) *deltaEncoder {
	return &deltaEncoder{cache: cache, bases: map[string][]byte{}}
}

func (d *deltaEncoder) encode(e *topic.Event) []byte {
	whole := e.JSON()
	if e.Kind != topic.Value && e.Kind != topic.Removed {
		return whole
	}
	base, known := d.bases[e.Path]
	if known {
		delete(d.bases, e.Path)
		d.size -= len(base) + entryBytes
	}
	if e.Kind == topic.Removed || e.ValuesOnly || len(whole) > maxDeltaBytes {
		return whole
	}
	if d.size > maxBaseBytes {
		d.bases, d.size = map[string][]byte{}, 0
	}
	_, value, _ := cutValue(whole)
	d.bases[e.Path] = value
	d.size += len(value) + entryBytes
	if !known {
		return whole
	}
	return d.cache.encode(e, base)
}

// deltaCache makes each delta once. Subscribers share events, and those that keep up reach one from the same base at
// about the same time, so it is enough to keep the recent ones.
type deltaCache struct {
	mu         sync.Mutex
	young, old map[*topic.Event]*delta
	size       int
}

type delta struct {
	base []byte
	once sync.Once
	data []byte
}

// encode gives the event as a delta from base, or whole if that is no larger.
func (c *deltaCache) encode(e *topic.Event, base []byte) []byte {
	d := c.entry(e, base)
	if !bytes.Equal(d.base, base) {
		return e.JSON()
	}
	d.once.Do(func() {
		d.data = e.JSON()
		before, value, after := cutValue(d.data)
		patch := fdelta.Create(base, value)
		size := base64.StdEncoding.EncodedLen(len(patch)) + len(`""`)
		if size >= len(value) {
			return
		}
		data := make([]byte, 0, len(before)+len(deltaKey)+size+len(after))
		data = base64.StdEncoding.AppendEncode(append(append(data, before...), deltaKey...), patch)
		d.data = append(append(data, '"'), after...)
	})
	return d.data
}

func (c *deltaCache) entry(e *topic.Event, base []byte) *delta {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d := c.young[e]; d != nil {
		return d
	}
	if d := c.old[e]; d != nil {
		return d
	}
	if c.young == nil || c.size > generationBytes {
		c.young, c.old, c.size = map[*topic.Event]*delta{}, c.young, 0
	}
	d := &delta{base: base}
	c.young[e] = d
	c.size += len(base) + len(e.JSON()) + entryBytes
	return d
}
