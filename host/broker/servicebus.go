package broker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/wire"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// A lock's length is judged by the broker's clock against ours, so the pause between renewals has bounds.
const (
	minRenewal = 200 * time.Millisecond
	maxRenewal = 10 * time.Second
	// locksPerRequest keeps a request well under Service Bus's message size.
	locksPerRequest = 1000
)

var errLockLost = errors.New("a lock had already expired, so its message will be delivered again")

func serviceBusSource(s *pb.Source) string {
	if !s.Topic || strings.Contains(strings.ToLower(s.Name), "/subscriptions/") {
		return s.Name
	}
	return s.Name + "/subscriptions/" + s.Subscription
}

// renewLocks keeps every unsettled delivery locked until ctx ends.
func (c *Consumer) renewLocks(ctx context.Context, address, linkName string) {
	node := &rpc{address: address + "/$management"}
	defer node.close()
	pause, failing := time.Duration(0), false
	for {
		locks, err := c.link.Locks(ctx)
		if err != nil {
			return
		}
		if pause == 0 {
			pause = renewalPause(locks[0].Delivery)
		}
		due := slices.DeleteFunc(locks, func(l wire.Lock) bool { return time.Since(l.Delivery.Arrived) < pause/2 })
		for chunk := range slices.Chunk(due, locksPerRequest) {
			err = errors.Join(err, c.renew(ctx, node, linkName, chunk))
		}
		if err != nil && !failing && ctx.Err() == nil {
			c.client.log.Warn("renewing locks failed", "source", address, "error", worded(err))
		}
		failing = err != nil
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// renewalPause is a third of the lock's length.
func renewalPause(d *Delivery) time.Duration {
	until, ok := annotation(d.Raw, "x-opt-locked-until").Native().(time.Time)
	if !ok {
		return minRenewal
	}
	return min(max(until.Sub(d.Arrived)/3, minRenewal), maxRenewal)
}

// renew halves a request that fails for a lost lock, since that fails the others in it too.
func (c *Consumer) renew(ctx context.Context, node *rpc, linkName string, locks []wire.Lock) error {
	tokens := make([]amqp.UUID, len(locks))
	for i, lock := range locks {
		tokens[i] = lockToken(lock.Tag)
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	reply, err := node.call(ctx, c.client, &amqp.Message{
		Properties:            &amqp.MessageProperties{},
		ApplicationProperties: table{"operation": "com.microsoft:renew-lock", "associated-link-name": linkName},
		Value:                 table{"lock-tokens": tokens},
	})
	if err != nil {
		return err
	}
	properties := reply.ApplicationProperties
	switch status := integer(properties["statusCode"], integer(properties["status-code"], 0)); {
	case status == http.StatusOK:
		return nil
	case status == http.StatusGone && len(locks) > 1:
		half := len(locks) / 2
		return errors.Join(c.renew(ctx, node, linkName, locks[:half]), c.renew(ctx, node, linkName, locks[half:]))
	case status == http.StatusGone:
		return errLockLost
	default:
		return fmt.Errorf("status %d: %v", status, properties["statusDescription"])
	}
}

// lockToken reads a delivery tag, which is a GUID in .NET's byte order.
func lockToken(tag []byte) (token amqp.UUID) {
	copy(token[:], tag)
	slices.Reverse(token[0:4])
	slices.Reverse(token[4:6])
	slices.Reverse(token[6:8])
	return token
}
