// Package services holds the standard service types: listeners and pollers, document queues, and the trigger.
package services

import (
	"context"
	"time"

	"github.com/sluice-gateway/sluice/sdk"
)

// All gives every standard service type.
func All() []*sdk.Component {
	return []*sdk.Component{
		sdk.NewService("QUEUE_LISTENER", feed{}.configure).Summary("Publishes a queue's messages as they arrive."),
		sdk.NewService("QUEUE_POLLER", feed{poll: true}.configure).Summary("Publishes a batch of a queue's messages at intervals."),
		sdk.NewService("TOPIC_LISTENER", feed{topic: true}.configure).Summary("Subscribes to a broker's topic, and publishes its messages as they arrive."),
		sdk.NewService("TOPIC_POLLER", feed{topic: true, poll: true}.configure).Summary("Subscribes to a broker's topic, and publishes a batch of its messages at intervals."),
		sdk.NewService("DOCUMENT_SEND", newSender).Summary("Sends documents, several to a message.").
			Operation("send", "Sends documents, and answers once the broker has accepted them."),
		sdk.NewService("DOCUMENT_GET", newGetter).Summary("Hands out documents on request, and settles them when they are acknowledged.").
			Operation("get", "Takes documents, and gives a receipt for them.").
			Operation("ack", "Dead-letters the failed documents of a receipt, and settles the rest.").
			Operation("release", "Returns the documents of a receipt to the queue."),
		sdk.NewService("DOCUMENT_LISTEN", newListener).Summary("Processes each document as it arrives, with retries and a dead letter queue."),
		sdk.NewService("QUEUE_TRIGGER", newTrigger).Summary("Processes each message of a queue, and can reply with the result."),
	}
}

// sleep tells whether it slept to the end.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
