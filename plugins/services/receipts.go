package services

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/sluice-gateway/sluice/sdk"
)

// receipt is what one get has taken from the broker. It is finished by one call of settle or release.
type receipt struct {
	run        *getterRun
	parts      []*sdk.Delivery    // all of it, also what the chain skipped or failed
	owners     []*sdk.Delivery    // for each document handed out, the part that it came from
	stopExpiry context.CancelFunc // frees the timer of its expiry
}

// take runs parts through the chain, and appends the documents that come out.
func (r *receipt) take(parts []*sdk.Delivery, found []document) ([]document, error) {
	r.parts = append(r.parts, parts...)
	if err := r.run.host.Process(sdk.ProcessOptions{Results: true, Brief: true}, parts...); err != nil {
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

func (r *receipt) settle() error {
	defer r.run.receipts.Done()
	return r.run.host.Settle(r.parts...)
}

func (r *receipt) release() error {
	defer r.run.receipts.Done()
	return r.run.host.Release(r.parts...)
}

// receipts are those that wait for an acknowledgement.
type receipts struct {
	mu   sync.Mutex
	open map[string]*receipt
}

// issue gives the id of a receipt, whose documents return to the queue after timeout or at the end of its run.
func (rs *receipts) issue(r *receipt, timeout time.Duration) string {
	id := uuid.NewString()
	rs.mu.Lock()
	defer rs.mu.Unlock()
	valid, cancel := context.WithTimeout(r.run.receiptsValid, timeout)
	rs.open[id], r.stopExpiry = r, cancel
	context.AfterFunc(valid, func() {
		if r, _ := rs.remove(id, nil); r != nil {
			_ = r.release() // if this fails the run is over, and the documents have returned that way
		}
	})
	return id
}

// remove gives an open receipt and closes it, if the indexes are in it. It gives nil for the empty receipt of an empty get.
func (rs *receipts) remove(id string, indexes []int) (*receipt, error) {
	if id == "" && len(indexes) == 0 {
		return nil, nil
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.open[id]
	if r == nil {
		return nil, sdk.NotFound("this host has no open receipt %q: it was acknowledged already, or its documents have returned to the queue", id)
	}
	for _, i := range indexes {
		if i < 0 || i >= len(r.owners) {
			return nil, sdk.Invalid("the receipt has %d documents, counted from 0, so none is number %d", len(r.owners), i)
		}
	}
	delete(rs.open, id)
	r.stopExpiry()
	return r, nil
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
	r, err := rs.remove(call.Receipt, call.Failed)
	if r != nil {
		for _, i := range call.Failed {
			r.owners[i].Err = errors.New(cmp.Or(call.Reason, "the client that got the document reported it as failed"))
		}
		err = r.settle()
	}
	return json.RawMessage("{}"), err
}

func (rs *receipts) release(input json.RawMessage) (json.RawMessage, error) {
	var call struct {
		Receipt string `json:"receipt"`
	}
	if err := request(input, &call); err != nil {
		return nil, err
	}
	r, err := rs.remove(call.Receipt, nil)
	if r != nil {
		err = r.release()
	}
	return json.RawMessage("{}"), err
}
