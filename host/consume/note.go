package consume

import (
	"errors"
	"maps"

	"github.com/sluice-gateway/sluice/host/pipeline"
)

// Note is what was known of a message when it returned to the broker. It is stored as JSON.
type Note struct {
	// ID is the entry's identity.
	ID string `json:"id"`
	// Batch is the same for the notes that were stored together.
	Batch string `json:"batch,omitempty"`
	// Key is the messageKey of a message without an id, if a plugin has seen it.
	Key string `json:"key,omitempty"`
	// Aside says that an operator wants what has failed of it dead-lettered, with no further attempt.
	Aside bool `json:"aside,omitempty"`
	// Whole is about the message, and Parts about its stand-ins, by name.
	Whole taskNote            `json:"whole,omitzero"`
	Parts map[string]taskNote `json:"parts,omitempty"`
	// Sent says which of its replies the broker has accepted.
	Sent []bool `json:"sent,omitempty"`
}

type taskNote struct {
	Progress *pipeline.Progress `json:"progress,omitempty"`
	// Reason is set if the task had failed.
	Reason   string `json:"reason,omitempty"`
	Attempts int    `json:"attempts,omitempty"`
	// Fate is set if that had been decided, and others may have been told of it.
	Fate     fate `json:"fate,omitempty"`
	Archived bool `json:"archived,omitempty"`
	Copied   bool `json:"copied,omitempty"`
}

// notesOf gives a note for each entry of which there is anything to remember.
func (e *Engine) notesOf(entries []*entry) (notes []*Note) {
	for _, entry := range entries {
		n := &Note{Key: entry.RandomKey(), Whole: e.noteOf(&entry.task), Parts: map[string]taskNote{}}
		if earlier := entry.note; earlier != nil {
			// What this delivery has not got round to still holds.
			n.Aside, n.Sent = earlier.Aside, earlier.Sent
			maps.Copy(n.Parts, earlier.Parts)
		}
		for _, t := range entry.standIns {
			if part := e.noteOf(t); part != (taskNote{}) {
				n.Parts[t.name] = part
			}
		}
		if len(entry.outgoing) > 0 && !entry.unmatched {
			n.Sent = each(entry.outgoing, func(o outgoing) bool { return o.sent })
		}
		if n.Key != "" || n.Whole != (taskNote{}) || len(n.Parts) > 0 || n.Sent != nil {
			n.ID, notes = entry.identity(), append(notes, n)
		}
	}
	return notes
}

func (e *Engine) noteOf(t *task) taskNote {
	n := taskNote{Progress: e.Pipeline.Progress(&t.Job, true), Archived: t.archived, Copied: t.copied}
	// Parts that have yet to be tried must not share the fate of one that has failed.
	if attempts, err := t.Failure(); err != nil && e.Pipeline.Finished(&t.Job) {
		n.Reason, n.Attempts, n.Fate = e.Redact(err.Error()), attempts, t.fate
	}
	return n
}

// applyTo has a task go on from where it was. One that had failed is tried again, unless its fate was decided or aside is set.
func (n taskNote) applyTo(t *task, aside bool) {
	t.Resume(n.Progress)
	t.archived, t.copied = n.Archived, n.Copied
	switch {
	case n.Reason == "":
	case n.Fate == deadLettered, aside:
		t.setAside(errors.New(n.Reason), n.Attempts)
	case n.Fate != undecided:
		t.Fail(errors.New(n.Reason), n.Attempts)
	}
}

func (n *Note) applyTo(e *entry) {
	e.note = n
	e.SetRandomKey(n.Key)
	if e.unmatched {
		e.copied = n.Whole.Copied
	} else if !n.Whole.Copied || n.Whole.Reason != "" { // else it was moved to unmatchedQueue under another selector
		n.Whole.applyTo(&e.task, n.Aside)
	}
}

// hasSent tells whether the broker has accepted reply i of as many to the same outcome before.
func (n *Note) hasSent(i, replies int, failed bool) bool {
	return n != nil && len(n.Sent) == replies && failed == (n.Whole.Reason != "") && n.Sent[i]
}

func (n *Note) hasFailure() bool {
	for _, part := range n.Parts {
		if part.Reason != "" {
			return true
		}
	}
	return n.Whole.Reason != ""
}
