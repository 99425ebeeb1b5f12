package backup

import (
	"io"
	"iter"

	"github.com/sluice-gateway/sluice/host/store"
)

// Count is how much a backup holds.
type Count struct {
	// Values are those of plain topics, and the events of time series.
	Values int `json:"values"`
	// State counts the keys of the run-time state.
	State int `json:"state"`
}

// Of passes items on, and counts them.
func (c *Count) Of(items iter.Seq2[store.Item, error]) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		for item, err := range items {
			if item.State != nil {
				c.State++
			} else if item.Record != nil && !item.Record.Origin.Removes() {
				c.Values++
			}
			if !yield(item, err) {
				return
			}
		}
	}
}

// Check reads a backup to its end, and gives an error unless it is whole.
func Check(from io.Reader) (c Count, err error) {
	for _, err = range c.Of(Read(from)) { // an error is the last item
	}
	return c, err
}
