package services

import (
	"cmp"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/sluice-gateway/sluice/sdk"
)

// ackGrace is how long a stopping service waits for acknowledgements. Documents that miss it are delivered again.
const ackGrace = 5 * time.Second

// receipt is what one get has taken from the broker.
type receipt struct {
	host   *sdk.Host
	parts  []*sdk.Delivery // all of it, also what the chain skipped or failed
	owners []*sdk.Delivery // for each document handed out, the part that it came from
	expiry *time.Timer
}

// take runs parts through the chain, and appends the documents that come out.
func (r *receipt) take(parts []*sdk.Delivery, found []document) ([]document, error) {
	r.parts = append(r.parts, parts...)
	if err := r.host.Process(sdk.ProcessOptions{Results: true, Brief: true}, parts...); err != nil {
		return nil, err
	}
	for _, part := range parts {
		for _, result := range part.Results {
			d, err := documentOf(result)
			if err != nil {
				return nil, err
			}
			found, r.owners = append(found, d), append(r.owners, part)
		}
		part.Results = nil
	}
	return found, nil
}

// settleIfEmpty finishes a get that has nothing to hand out, since no acknowledgement will come for it.
func (r *receipt) settleIfEmpty() error {
	if len(r.owners) > 0 || len(r.parts) == 0 {
		return nil
	}
	parts := r.parts
	r.parts = nil
	return r.host.Settle(parts...)
}

// receipts are those that wait for an acknowledgement.
type receipts struct {
	timeout time.Duration

	mu      sync.Mutex
	open    map[string]*receipt
	pending int // open, or being settled
}

func newReceipts(timeout time.Duration) *receipts {
	return &receipts{timeout: timeout, open: map[string]*receipt{}}
}

func (rs *receipts) issue(r *receipt) string {
	id := uuid.NewString()
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.open[id] = r
	rs.pending++
	r.expiry = time.AfterFunc(rs.timeout, func() {
		// If this fails the run is over, and the documents have returned that way.
		_ = rs.redeem(id, nil, (*receipt).release)
	})
	return id
}

// redeem closes a receipt with settle, once the indexes are known to be in it.
func (rs *receipts) redeem(id string, indexes []int, settle func(*receipt) error) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.open[id]
	if r == nil {
		return sdk.NotFound("this host has no open receipt %q: it was acknowledged already, or its documents have returned to the queue", id)
	}
	for _, i := range indexes {
		if i < 0 || i >= len(r.owners) {
			return sdk.Invalid("the receipt has %d documents, counted from 0, so none is number %d", len(r.owners), i)
		}
	}
	delete(rs.open, id)
	r.expiry.Stop()
	rs.mu.Unlock()
	err := settle(r)
	rs.mu.Lock()
	rs.pending--
	return err
}

func (rs *receipts) ack(input json.RawMessage) (json.RawMessage, error) {
	var call struct {
		Receipt string `json:"receipt"`
		Failed  []int  `json:"failed"`
		Reason  string `json:"reason"`
	}
	if err := request(input, &call); err != nil {
		return nil, err
	}
	return json.RawMessage("{}"), rs.close(call.Receipt, call.Failed, func(r *receipt) error {
		for _, i := range call.Failed {
			r.owners[i].Err = errors.New(cmp.Or(call.Reason, "the client that got the document reported it as failed"))
		}
		return r.host.Settle(r.parts...)
	})
}

func (rs *receipts) release(input json.RawMessage) (json.RawMessage, error) {
	var call struct {
		Receipt string `json:"receipt"`
	}
	if err := request(input, &call); err != nil {
		return nil, err
	}
	return json.RawMessage("{}"), rs.close(call.Receipt, nil, (*receipt).release)
}

func (r *receipt) release() error { return r.host.Release(r.parts...) }

// close is redeem for a client, which may hand back the empty receipt of an empty get.
func (rs *receipts) close(id string, indexes []int, settle func(*receipt) error) error {
	if id == "" && len(indexes) == 0 {
		return nil
	}
	return rs.redeem(id, indexes, settle)
}

// finish gives clients a moment to acknowledge, and then forgets their receipts.
func (rs *receipts) finish() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for deadline := time.Now().Add(ackGrace); rs.pending > 0 && time.Now().Before(deadline); {
		rs.mu.Unlock()
		time.Sleep(20 * time.Millisecond)
		rs.mu.Lock()
	}
	for _, r := range rs.open {
		r.expiry.Stop()
		rs.pending--
	}
	clear(rs.open)
}
