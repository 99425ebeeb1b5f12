package embedded

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sluice-gateway/sluice/host/store"
)

// change is what one commit does to one topic.
type change struct {
	before, after head
	// removed is the latest marker, if the commit has one. The events before it go.
	removed *store.Record
	// latest is the last record after that, and events are all of them for a time series.
	latest *store.Record
	events []*store.Record
}

// add takes the topic's next record.
func (c *change) add(r *store.Record) {
	h := &c.after
	r.Path, r.Size, r.Index, r.Before, r.Replaces = h.Path, len(r.Value), 0, h.Origin, h.Sequence
	if r.Origin.Removes() {
		c.removed, c.latest, c.events, *h = r, nil, nil, head{}
		h.Path = r.Path
		return
	}
	if r.Origin.TimeSeries {
		if r.Index, c.events = h.Index+1, append(c.events, r); h.Index == 0 {
			h.first = 1
		} else {
			h.span += r.Origin.Retained.Gap(h.Millis, r.Millis)
		}
	} else {
		c.events, h.first, h.span = nil, 0, 0
	}
	c.latest, h.Head = r, r.Head
}

// apply puts changes into a batch. It needs db.writing.
func (db *database) apply(batch *pebble.Batch, changes []change) (err error) {
	events := eventReader{db: db}
	defer func() { err = errors.Join(err, events.close()) }()
	for i := range changes {
		if err := changes[i].trim(&events); err != nil {
			return err
		}
	}
	added := map[*origin]int{}
	var latest *origin // most changes have the same
	for i := range changes {
		c := &changes[i]
		before, after := c.before.Origin, c.after.Origin
		if after != nil && (latest == nil || latest.Text != after.Text) {
			latest = db.intern(after)
		}
		if before == nil || after == nil || before.Text != after.Text {
			if before != nil {
				added[db.intern(before)]--
			}
			if after != nil {
				added[latest]++
			}
		}
		if db.deleteOld(batch, c); after != nil {
			db.writeNew(batch, c, latest.id)
		}
	}
	for o, n := range added {
		db.addTopics(batch, o, n)
	}
	return nil
}

// continues tells whether the topic's stored events are the start of the series that it is now.
func (c *change) continues() bool {
	return c.removed == nil && c.before.Index > 0 && c.after.Index == c.before.Index+uint64(len(c.events))
}

// trim moves the first event of a series into its retained range.
func (c *change) trim(stored *eventReader) (err error) {
	h := &c.after
	if len(c.events) == 0 {
		return nil
	}
	retained, firstNew := h.Origin.Retained, c.events[0].Index
	if retained.Last == 0 {
		h.first, h.span = max(h.first, h.Index+1-min(uint64(retained.Limit), h.Index)), 0
		return nil
	}
	millisAt := func(index uint64) int64 {
		if index >= firstNew {
			return c.events[index-firstNew].Millis
		}
		stamp, _, readErr := stored.at(h.Path, index)
		err = errors.Join(err, readErr)
		return stamp.Millis
	}
	// walk visits the gap behind each event from the first on.
	walk := func(more func(index uint64) bool, visit func(gap int64)) {
		if !more(h.first) {
			return
		}
		for index, earlier := h.first, millisAt(h.first); more(index) && err == nil; index++ {
			later := millisAt(index + 1)
			visit(retained.Gap(earlier, later))
			earlier = later
		}
	}
	if c.continues() && c.before.Origin.Retained.Last != retained.Last {
		h.span = 0
		walk(func(index uint64) bool { return index < h.Index }, func(gap int64) { h.span += gap })
	}
	walk(func(uint64) bool { return !retained.Holds(int(h.Index-h.first+1), h.span) }, func(gap int64) { h.first, h.span = h.first+1, h.span-gap })
	return err
}

// singleDeletes is the most events that are deleted one by one. A range is less to write, but slows every read near it.
const singleDeletes = 1000

// deleteOld deletes the stored events that the topic has no longer, and the topic if it is removed.
func (db *database) deleteOld(batch *pebble.Batch, c *change) {
	s, old := &db.scratch, &c.before
	if c.removed != nil {
		s.value = append(appendStamp(s.value[:0], &c.removed.Stamp), c.removed.Origin.Text...)
		_ = batch.Set(appendKey(s.key[:0], markerKey, old.Path), s.value, nil)
		_ = batch.Delete(appendKey(s.key[:0], headKey, old.Path), nil)
	}
	from, to := old.first, old.Index+1
	switch now := &c.after; {
	case old.Origin == nil || old.inline():
		return
	case c.continues():
		to = min(to, now.first)
	case old.Index == 0 && now.Origin != nil && now.Index == 0 && !now.inline():
		return // its one event is overwritten
	}
	if to-from > singleDeletes {
		_ = batch.DeleteRange(appendEventKey(nil, old.Path, from), appendEventKey(nil, old.Path, to), nil)
		return
	}
	for index := from; index < to; index++ {
		s.key = appendEventKey(s.key[:0], old.Path, index)
		_ = batch.Delete(s.key, nil)
	}
}

func (db *database) writeNew(batch *pebble.Batch, c *change, originID uint64) {
	s, h := &db.scratch, &c.after
	// set copies the value once, straight into the batch.
	set := func(value []byte) {
		op := batch.SetDeferred(len(s.key), len(s.value)+len(value))
		copy(op.Key, s.key)
		copy(op.Value[copy(op.Value, s.value):], value)
		_ = op.Finish()
	}
	setEvent := func(r *store.Record) {
		s.key, s.value = appendEventKey(s.key[:0], h.Path, r.Index), appendStamp(s.value[:0], &r.Stamp)
		set(r.Value)
	}
	var inline []byte
	switch {
	case h.Origin.DontRetain:
		h.Size = 0
	case h.inline():
		inline = c.latest.Value
	case !h.Origin.TimeSeries:
		setEvent(c.latest)
	}
	for _, r := range c.events {
		if r.Index >= h.first {
			setEvent(r)
		}
	}
	s.key, s.value = appendKey(s.key[:0], headKey, h.Path), h.append(s.value[:0], originID)
	set(inline)
}
