package topic

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sluice-gateway/sluice/host/store"
)

const (
	// maxPageBytes ends a page of large values early.
	maxPageBytes = 32 << 20
	// These bound what one reader has on its way from the store.
	maxFetchMessages = 1000
	maxFetchBytes    = 4 << 20
)

// ErrNotFound says that there is no such topic.
var ErrNotFound = errors.New("no such topic")

// List gives a page of current values in the order of their paths, and the cursor of the next page if there is one.
func (t *Tree) List(ctx context.Context, scope Scope, cursor string, limit int) (events []*Event, next string, err error) {
	entries, next, err := t.pickCurrent(ctx, scope, cursor, page{limit: limit, maxBytes: maxPageBytes})
	if err != nil {
		return nil, "", err
	}
	for i := range entries {
		entries[i].Sequence = 0 // a newer value will do
	}
	events, err = t.fetchAll(ctx, entries)
	return slices.DeleteFunc(events, isMissing), next, err
}

// Paths is List with events that have only their paths. It reads no value.
func (t *Tree) Paths(ctx context.Context, scope Scope, cursor string, limit int) (events []*Event, next string, err error) {
	entries, next, err := t.pickCurrent(ctx, scope, cursor, page{limit: limit, maxBytes: math.MaxInt})
	for _, e := range entries {
		events = append(events, &Event{Path: e.Path})
	}
	return events, next, err
}

func (t *Tree) pickCurrent(ctx context.Context, scope Scope, cursor string, p page) (_ []store.Entry, next string, err error) {
	after, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil {
		return nil, "", ErrBadCursor
	}
	if err := t.store.Sync(ctx); err != nil {
		return nil, "", err
	}
	err = t.scan(ctx, scope, string(after), func(e store.Entry) bool { return e.Origin.DontRetain || p.add(e) })
	if p.more {
		next = base64.RawURLEncoding.EncodeToString([]byte(p.entries[len(p.entries)-1].Path))
	}
	return p.entries, next, err
}

func isMissing(e *Event) bool { return e == nil }

// History gives a page of a topic's retained events, oldest first, and the cursor of the next page if there is one.
func (t *Tree) History(ctx context.Context, path, cursor string, limit int) (events []*Event, next string, err error) {
	from, err := parsePosition(cursor)
	if err != nil {
		return nil, "", err
	}
	if path, err = CleanPath(path); err != nil {
		return nil, "", fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	if err := t.store.Sync(ctx); err != nil {
		return nil, "", err
	}
	head, err := t.store.Head(path)
	if err != nil {
		return nil, "", err
	} else if head.Origin == nil {
		return nil, "", fmt.Errorf("%w: %.80q", ErrNotFound, path)
	}
	entries, err := t.events(ctx, head.Entry, store.Query{After: from.in(head.Epoch), Limit: limit + 1})
	if err != nil {
		return nil, "", err
	}
	p := page{limit: limit, maxBytes: maxPageBytes}
	if slices.ContainsFunc(entries, func(e store.Entry) bool { return !p.add(e) }) {
		last := p.entries[len(p.entries)-1]
		next = position{marks: []mark{{last.Epoch, last.Sequence}}}.String()
	}
	if events, err = t.fetchAll(ctx, p.entries); err != nil {
		return nil, "", err
	}
	// Events go oldest first, so all before a missing one have gone too.
	for i := len(events) - 1; i >= 0; i-- {
		if events[i] == nil {
			return events[i+1:], next, nil
		}
	}
	return events, next, nil
}

// events answers a query about any topic, and asks the store only if its latest event does not tell.
func (t *Tree) events(ctx context.Context, latest store.Entry, q store.Query) ([]store.Entry, error) {
	within := q.Through == 0 || latest.Sequence <= q.Through
	switch {
	case latest.Origin.DontRetain || latest.Sequence <= q.After:
		return nil, nil
	case latest.Origin.TimeSeries && (!within || q.Newest.Limit != 1):
		return t.store.Events(ctx, latest.Path, q)
	case within:
		return []store.Entry{latest}, nil
	}
	return nil, nil
}

type page struct {
	limit, maxBytes int

	entries []store.Entry
	bytes   int
	more    bool
}

// add reports whether the entry had room.
func (p *page) add(next store.Entry) bool {
	if p.more = len(p.entries) == p.limit || p.bytes >= p.maxBytes; !p.more {
		p.entries, p.bytes = append(p.entries, next), p.bytes+next.Size
	}
	return !p.more
}

func (t *Tree) fetchAll(ctx context.Context, entries []store.Entry) (all []*Event, err error) {
	for len(all) < len(entries) {
		events, err := t.fetch(ctx, entries[len(all):])
		if err != nil {
			return nil, err
		}
		all = append(all, events...)
	}
	return all, nil
}

// fetch reads as many of the first entries as one reader may have on their way, and at least one. One that has since been
// replaced gives nil.
func (t *Tree) fetch(ctx context.Context, entries []store.Entry) ([]*Event, error) {
	p := page{limit: maxFetchMessages, maxBytes: maxFetchBytes}
	// A marker has no value to read, so each run of them goes by itself.
	markers := entries[0].Origin.Removes()
	_ = slices.ContainsFunc(entries, func(e store.Entry) bool { return e.Origin.Removes() != markers || !p.add(e) })
	events := make([]*Event, len(p.entries))
	if markers {
		for i, e := range p.entries {
			events[i] = eventOf(&store.Record{Head: store.Head{Entry: e}})
		}
		return events, nil
	}
	records, err := t.store.Read(ctx, p.entries)
	if err != nil {
		return nil, fmt.Errorf("read topics: %w", err)
	}
	for i := range records {
		if records[i].Origin != nil {
			events[i] = eventOf(&records[i])
		}
	}
	return events, nil
}
