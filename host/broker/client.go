// Package broker connects to AMQP 1.0 brokers, consumes and sends. One small profile for each product hides how it
// names queues and topics, and what it cannot do.
package broker

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/failure"
)

// Client is one configured connection, shared by any number of services. It opens further sockets to the same broker
// as they are needed. It never retries by itself.
type Client struct {
	gatewayID, name string
	log             hclog.Logger
	endpoints       []endpoint
	configErr       error
	tls             *tls.Config

	// mark tells this Client from every other. Once a subscription has asked for noLocal, messages to topics carry it.
	mark    string
	marking atomic.Bool

	ctx    context.Context // ends with Close
	cancel context.CancelFunc

	manager manager
	senders senders

	mu        sync.Mutex
	tasks     int
	idle      sync.Cond // no task is left
	main      *socket   // the latest, alive or not
	sockets   []*socket
	dials     map[place]*dialing
	connects  uint64
	consumers map[*Consumer]struct{}
	suspects  map[string]suspicion // by queue
}

// place says which sockets a session may use. The zero value is any that is shared.
type place struct {
	// containerID asks for a socket with this identity, which a durable subscription is keyed on.
	containerID string
	// quarantine asks for a socket that only consumers of this queue use.
	quarantine string
}

type dialing struct {
	done chan struct{}
	err  error
}

// Status describes a Client.
type Status struct {
	Name      string `json:"name"`
	Address   string `json:"address"`
	Product   string `json:"product"`
	Version   string `json:"version"`
	Connected bool   `json:"connected"`
	Connects  uint64 `json:"connects"`
}

// NewClient makes a Client, which connects when it is first used.
func NewClient(config Config, gatewayID, name string, log hclog.Logger) *Client {
	c := &Client{
		gatewayID: gatewayID, name: name, log: log.With("connection", name), tls: config.TLS, mark: rand.Text(),
		dials: map[place]*dialing{}, consumers: map[*Consumer]struct{}{}, suspects: map[string]suspicion{},
	}
	c.idle.L = &c.mu
	c.manager = manager{client: c, turn: make(turn, 1), idle: make(chan *rpc, 1)}
	c.senders.links = map[destination]*sender{}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	var ignored []string
	if c.endpoints, ignored, c.configErr = config.endpoints(); len(ignored) > 0 {
		c.log.Info("these options of connectionUrl have no effect", "options", strings.Join(ignored, ", "))
	}
	return c
}

// Connect makes one attempt over the failover list, unless the Client is connected; concurrent callers share it. lost
// is closed when that connection ends.
func (c *Client) Connect(ctx context.Context) (lost <-chan struct{}, err error) {
	main, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	return main.amqp.Done(), nil
}

func (c *Client) connect(ctx context.Context) (*socket, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.connected() {
		if err := c.awaitDial(ctx, place{}); err != nil {
			return nil, err
		}
	}
	return c.main, c.main.wire.Err()
}

func (c *Client) connected() bool { return c.main != nil && c.main.alive() }

// reserve finds room for one more session.
func (c *Client) reserve(at place) (*socket, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for dialled := false; ; dialled = true {
		found := false
		for _, s := range c.sockets {
			if s.place == at && s.alive() {
				if found = true; s.hasRoom() {
					s.sessions++
					return s, nil
				}
			}
		}
		switch {
		case found && at.containerID != "":
			return nil, refuse("the broker allows no more subscriptions for jms.clientID %q; give some another", at.containerID)
		case dialled && !found:
			return nil, errors.New("the broker closed the connection as soon as it was open")
		}
		if err := c.awaitDial(c.ctx, at); err != nil {
			return nil, err
		}
	}
}

// vacate undoes reserve. A socket other than the main one closes with its last session.
func (c *Client) vacate(s *socket) {
	c.mu.Lock()
	s.sessions--
	unused := s.sessions == 0 && s != c.main
	if unused {
		c.forget(s)
	}
	c.mu.Unlock()
	if unused {
		s.close()
	}
}

func (c *Client) forget(s *socket) {
	c.sockets = slices.DeleteFunc(c.sockets, func(other *socket) bool { return other == s })
}

// awaitDial starts or joins an attempt at a new socket. c.mu is held before and after.
func (c *Client) awaitDial(ctx context.Context, at place) error {
	if c.configErr != nil {
		return failure.Refusal.Mark(c.configErr)
	}
	if c.ctx.Err() != nil {
		return fmt.Errorf("the connection was %w", errClosed)
	}
	d := c.dials[at]
	if d == nil {
		d = &dialing{done: make(chan struct{})}
		c.dials[at] = d
		endpoints := c.endpoints
		if c.connected() {
			endpoints = []endpoint{c.main.endpoint}
		}
		c.spawnLocked(func() { c.serve(d, at, endpoints) })
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-d.done:
		return d.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// serve owns a socket from its dialling to its end.
func (c *Client) serve(d *dialing, at place, endpoints []endpoint) {
	s, err := c.dialAny(at, endpoints)
	c.mu.Lock()
	delete(c.dials, at)
	d.err = err
	if err == nil {
		s.place = at
		c.sockets = append(c.sockets, s)
		if at == (place{}) && !c.connected() {
			c.main = s
			c.connects++
			c.log.Info("connected", "address", s.endpoint.String(), "product", s.product, "version", s.version)
		}
	}
	c.mu.Unlock()
	close(d.done)
	if err != nil {
		return
	}
	select {
	case <-s.amqp.Done():
	case <-c.ctx.Done():
		s.close()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forget(s)
	if s == c.main && c.ctx.Err() == nil {
		c.log.Warn("connection lost", "address", s.endpoint.String(), "error", worded(s.wire.Err()))
	}
}

func (c *Client) dialAny(at place, endpoints []endpoint) (*socket, error) {
	id := at.containerID
	if id == "" {
		// ActiveMQ admits a container id once, and every host of a cluster has the same gateway id and names.
		id = c.gatewayID + ":" + c.name + ":" + rand.Text()[:8]
	}
	var faults []string
	for _, e := range endpoints {
		s, err := dial(c.ctx, e, c.tls, id)
		if err == nil {
			return s, nil
		}
		faults = append(faults, err.Error())
	}
	return nil, errors.New(strings.Join(faults, "; "))
}

// Status describes the main connection.
func (c *Client) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := Status{Name: c.name, Connected: c.connected(), Connects: c.connects}
	switch {
	case c.main != nil:
		status.Address, status.Product, status.Version = c.main.endpoint.String(), c.main.product, c.main.version
	case len(c.endpoints) > 0:
		status.Address = c.endpoints[0].String()
	}
	return status
}

// Close ends every connection; whatever is unsettled returns to the broker.
func (c *Client) Close() {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.tasks > 0 {
		c.idle.Wait()
	}
}

// spawn starts a task that Close waits for, so it must end once the sockets have. Unlike with a WaitGroup, that is
// allowed while Close waits.
func (c *Client) spawn(task func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spawnLocked(task)
}

func (c *Client) spawnLocked(task func()) {
	c.tasks++
	go func() {
		task()
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.tasks--; c.tasks == 0 {
			c.idle.Broadcast()
		}
	}()
}

// turn is a mutex that a context can stop waiting for.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t turn) give() { <-t }
