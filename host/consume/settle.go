package consume

import (
	"context"

	"github.com/sluice-gateway/sluice/host/broker"
)

// This file has the two ways out of the ledger: an entry is accepted once it is safe, or else returns to the broker.

// markSafe queues entries to be accepted, and with now has that done at once.
func (c *Consumer) markSafe(entries []*entry, now bool) error {
	if len(entries) == 0 {
		return nil
	}
	c.engine.Monitor.observe(entries)
	c.mu.Lock()
	c.safe = append(c.safe, entries...)
	c.mu.Unlock()
	if now {
		return c.flush()
	}
	return nil
}

// flush tells the broker of the entries that are safe.
func (c *Consumer) flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := c.safe
	if c.safe = nil; len(entries) == 0 {
		return nil
	}
	if err := c.source.Link.Accept(deliveriesOf(entries)...); err != nil {
		return brokerError(err) // they stay in the ledger, and so leave notes
	}
	c.engine.Monitor.settled(entries)
	c.forget(entries)
	return c.topUp()
}

func deliveriesOf(entries []*entry) []*broker.Delivery {
	return each(entries, func(e *entry) *broker.Delivery { return e.delivery })
}

// forget takes entries out of the ledger. It needs c.mu.
func (c *Consumer) forget(entries []*entry) {
	c.engine.memory.forget(entries)
	for _, e := range entries {
		c.ledger.remove(e)
		// Its neighbours in the slab may stay for long.
		*e = entry{}
	}
	c.mu.Broadcast()
}

// giveBack notes how far entries have come, and has the broker deliver them again. With release, that is at once, and
// otherwise when the link is closed. It needs c.mu.
func (c *Consumer) giveBack(entries []*entry, release bool) (err error) {
	e := c.engine
	e.Notes.add(e.notesOf(entries))
	if release {
		c.newStretch()
		err = brokerError(c.source.Link.Release(deliveriesOf(entries)...))
	}
	e.Monitor.returned(len(entries))
	c.forget(entries)
	return err
}

// rest withdraws the credit and returns every unsettled message to the broker. The link stays open.
func (c *Consumer) rest() error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpLimit)
	defer cancel()
	if err := c.endCredit(ctx, c.source.Link.Stop); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ready = nil
	return c.giveBack(c.ledger.all(), true)
}

// end empties the ledger, once nobody works on its entries.
func (c *Consumer) end() {
	_ = c.flush() // if the link has ended, they come again
	c.rested = !c.source.Link.KeepsBacklog() && c.rest() == nil
	c.stopAdmitting()
	<-c.admitted
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.giveBack(c.ledger.all(), false) // which asks nothing of the broker
}

func (c *Consumer) closeLink() {
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpLimit)
	defer cancel()
	if err := c.source.Link.Close(ctx); err != nil {
		c.engine.Monitor.Log.Debug("closing a consumer", "error", err)
	}
}
