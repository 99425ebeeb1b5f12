package broker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/Azure/go-amqp"
)

// RabbitMQ holds a request about a classic queue whose node has crashed for a minute or more, in case the node comes
// back, and meanwhile serves nothing else in that session.
const (
	// longestTurn is how long a request keeps the others waiting. They then go on in another session.
	longestTurn = 250 * time.Millisecond
	// lookupTimeout is how long a caller waits to hear about a queue.
	lookupTimeout = 5 * time.Second
	// overdueTimeout is how long a request stays open after that. Its session could not be ended any sooner.
	overdueTimeout = 10 * time.Minute
)

var errOverdue = fmt.Errorf("the broker does not answer, as when %w", ErrQueueDown)

// manager speaks to RabbitMQ 4's /management, which takes HTTP's verbs and statuses.
type manager struct {
	client *Client
	turn   turn
	idle   chan *rpc // has room for one
	// overdue has the requests that the broker is still holding, by verb and path. They are not made again meanwhile.
	overdue sync.Map
}

// do makes a request that is safe to repeat. Statuses 404 and 409 are answers, not errors.
func (m *manager) do(ctx context.Context, verb, path string, body table) (status int, value any, err error) {
	request := &amqp.Message{Properties: &amqp.MessageProperties{To: &path, Subject: &verb}, Value: amqp.Null{}}
	if body != nil {
		request.Value = body
	}
	timeout := answerTimeout
	if verb == http.MethodGet {
		timeout = lookupTimeout
	}
	reply, err := m.await(ctx, verb+path, request, timeout)
	if err != nil {
		return 0, nil, worded(err)
	}
	if reply.Properties != nil && reply.Properties.Subject != nil {
		status, _ = strconv.Atoi(*reply.Properties.Subject)
	}
	switch {
	case status/100 == 2, status == http.StatusNotFound, status == http.StatusConflict:
		return status, reply.Value, nil
	case status == http.StatusForbidden:
		return status, nil, refuse("the broker refused: %v", reply.Value)
	default:
		// 400 is also the status for a queue that is down, and for an exchange that has yet to be declared.
		return status, reply.Value, fmt.Errorf("the broker answered: %v", reply.Value)
	}
}

func (m *manager) await(ctx context.Context, key string, request *amqp.Message, timeout time.Duration) (*amqp.Message, error) {
	if _, held := m.overdue.Load(key); held {
		return nil, errOverdue
	}
	if err := m.turn.take(ctx); err != nil {
		return nil, err
	}
	endTurn := sync.OnceFunc(m.turn.give)
	defer endTurn()
	defer time.AfterFunc(longestTurn, endTurn).Stop()

	var reply *amqp.Message
	var err error
	answered := make(chan struct{})
	m.client.spawn(func() {
		defer close(answered)
		reply, err = m.call(request)
	})
	select {
	case <-answered:
		return reply, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(timeout):
		m.overdue.Store(key, nil)
		m.client.spawn(func() {
			<-answered
			m.overdue.Delete(key)
		})
		return nil, errOverdue
	}
}

func (m *manager) call(request *amqp.Message) (reply *amqp.Message, err error) {
	ctx, cancel := context.WithTimeout(m.client.ctx, overdueTimeout)
	defer cancel()
	node := &rpc{address: "/management", paired: true}
	select {
	case node = <-m.idle:
	default:
	}
	// The session may have died since its last use, and the first request of a new one can overtake the credit for its reply.
	for range 3 {
		reply, err = node.call(ctx, m.client, request)
		if err == nil || ctx.Err() != nil || errors.Is(err, ErrBlocked) || remote(err).Condition == amqp.ErrCondUnauthorizedAccess {
			break
		}
	}
	select {
	case m.idle <- node:
	default:
		node.close()
	}
	return reply, err
}
