package consume

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/sluice-gateway/sluice/host/cond"
)

// staleAfter is how many other messages may arrive before the notes that none has matched are dropped. A broker delivers
// returned messages first, so theirs have gone elsewhere by then.
const staleAfter = 10_000

// Store keeps one service's notes, as a JSON list, where every host finds them.
type Store interface {
	// Update replaces the notes by what edit makes of them, with no other write in between. edit may be called again.
	Update(ctx context.Context, edit func([]*Note) []*Note) error
}

// Notes has the notes of one service's returned messages. Each is used once, by whichever host gets a message like its
// own, so a note never stands for more messages than it was made for. It is either in the Store or in this host's memory,
// where a crash loses it and its message starts over.
type Notes struct {
	Store Store

	mu    cond.Mutex
	local map[string][]*Note // by ID, in order of arrival
	// updating is held like a lock across a call to the Store.
	updating bool
	// storeEmpty says that the Store had none when it was last read.
	storeEmpty bool
	// unsure has the batches that the Store may have taken without saying so. They are in local.
	unsure []string
	// unmatched counts the arrivals since a note was last made or used.
	unmatched int
}

func (n *Notes) add(notes []*Note) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.local == nil {
		n.local = map[string][]*Note{}
	}
	for _, note := range notes {
		n.local[note.ID], n.unmatched = append(n.local[note.ID], note), 0
	}
}

// recall waits until entries have their notes, since starting without them would repeat what has succeeded.
func (e *Engine) recall(ctx context.Context, entries []*entry) error {
	return e.persist(ctx, func(ctx context.Context) (*task, error) { return nil, e.Notes.recall(ctx, entries, e.Alone) }, nil)
}

// recall gives each entry that may have been delivered before its note, if there is one. A host that is alone takes all
// notes out of the Store at once.
func (n *Notes) recall(ctx context.Context, entries []*entry, alone bool) error {
	again, _ := partition(entries, func(e *entry) bool { return !e.recalled && !e.Origin.FirstAcquirer() })
	n.mu.Lock()
	if n.unmatched += len(entries); n.unmatched > staleAfter {
		n.local = nil
	}
	stale, anyLocal := n.unmatched > staleAfter, len(n.local) > 0
	// Another host may have stored some since, but only for a message that the broker marks as redelivered.
	ask := len(again) > 0 && (!n.storeEmpty || slices.ContainsFunc(again, func(e *entry) bool { return e.Origin.Redelivered() }))
	dropStored := stale && !n.storeEmpty
	n.mu.Unlock()
	if len(again) == 0 || !ask && !anyLocal {
		return nil
	}
	var ids []string // made only if there are notes, since that takes a pass over each body
	identify := func() []string {
		if ids == nil {
			ids = each(again, (*entry).identity)
		}
		return ids
	}
	if ask {
		if err := n.take(ctx, func(note *Note) bool {
			return alone || dropStored || isOldID(note.ID) || slices.Contains(identify(), note.ID)
		}); err != nil {
			return err
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, e := range again {
		if e.recalled = true; len(n.local) > 0 && !n.use(identify()[i], e) {
			n.use(oldID(e), e)
		}
	}
	return nil
}

// use gives an entry the first note of an id. It needs n.mu.
func (n *Notes) use(id string, e *entry) bool {
	notes := n.local[id]
	if len(notes) == 0 {
		return false
	}
	if n.local[id], n.unmatched = notes[1:], 0; len(notes) == 1 {
		delete(n.local, id)
	}
	notes[0].applyTo(e)
	return true
}

// oldID is how a pause that was stored without its message names it.
func oldID(e *entry) string {
	sum := sha256.Sum256(e.Body())
	return hex.EncodeToString(sum[:16])
}

func isOldID(id string) bool { return len(id) == 32 }

// take moves some notes from the Store into memory.
func (n *Notes) take(ctx context.Context, wanted func(*Note) bool) error {
	var taken []*Note
	err := n.update(ctx, false, func(stored []*Note) (rest []*Note) {
		taken, rest = partition(stored, wanted)
		return rest
	})
	if err == nil {
		n.add(taken)
	}
	return err
}

// Save moves the notes in memory to the Store.
func (n *Notes) Save() error {
	n.mu.Lock()
	none := len(n.local) == 0 && len(n.unsure) == 0
	n.mu.Unlock()
	if none {
		return nil
	}
	return n.update(context.Background(), true, func(all []*Note) []*Note { return all })
}

// SetAside has the message of an id dead-lettered untried when it comes again, and no other. With no id, none is.
func (n *Notes) SetAside(ctx context.Context, id, reason string) error {
	return n.update(ctx, true, func(all []*Note) []*Note {
		for _, note := range all {
			note.Aside = false
		}
		if id == "" {
			return all
		}
		// Among equal messages it is the one that has failed, and that is the first to come again.
		chosen, i := &Note{ID: id}, slices.IndexFunc(all, func(note *Note) bool { return note.ID == id && note.hasFailure() })
		if i < 0 {
			i = slices.IndexFunc(all, func(note *Note) bool { return note.ID == id })
		}
		if i >= 0 {
			chosen = all[i]
			all = slices.Delete(all, i, i+1)
		}
		if chosen.Aside = true; !chosen.hasFailure() {
			chosen.Whole.Reason, chosen.Whole.Attempts = reason, 1
		}
		return append([]*Note{chosen}, all...)
	})
}

// update edits the stored notes. With withLocal, those in memory join them.
func (n *Notes) update(ctx context.Context, withLocal bool, edit func([]*Note) []*Note) error {
	ctx, cancel := context.WithTimeout(ctx, cleanUpLimit)
	defer cancel()
	n.mu.Lock()
	if err := n.mu.Wait(ctx, func() bool { return !n.updating }); err != nil {
		n.mu.Unlock()
		return err
	}
	var local []*Note
	batch, unsure := rand.Text()[:10], n.unsure
	if n.updating = true; withLocal {
		for _, notes := range n.local {
			local = append(local, notes...)
		}
		n.local = nil
	}
	n.mu.Unlock()

	left := 0
	err := n.Store.Update(ctx, func(stored []*Note) []*Note {
		stored = slices.DeleteFunc(stored, func(note *Note) bool { return slices.Contains(unsure, note.Batch) })
		for _, note := range local {
			stored = append(stored, new(*note))
			stored[len(stored)-1].Batch = batch
		}
		stored = edit(stored)
		left = len(stored)
		return stored
	})
	if err != nil {
		n.add(local)
	}
	n.mu.Change(func() {
		if n.updating, n.storeEmpty = false, err == nil && left == 0; err == nil {
			n.unsure = nil
		} else if len(local) > 0 {
			n.unsure = append(n.unsure, batch)
		}
	})
	if err != nil {
		return fmt.Errorf("the store does not answer about returned messages: %w", err)
	}
	return nil
}
