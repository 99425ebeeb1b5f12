// Command demo feeds the queues of sluice.yaml with made-up quotes, sensor readings and orders until it is stopped.
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/errgroup"
)

// A feed sends one message to its queue at each tick.
type feed struct {
	queue string
	every time.Duration
	next  func() *amqp.Message
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for attempt := 1; ; attempt++ {
		err := run(ctx, os.Getenv("SLUICE_AMQP_URL"))
		if ctx.Err() != nil {
			return
		}
		if attempt > 2 { // The first may come before Sluice has made the queues.
			log.Printf("feeding the broker at SLUICE_AMQP_URL: %v; trying again", err)
		}
		time.Sleep(time.Second)
	}
}

func run(ctx context.Context, url string) error {
	conn, err := amqp.Dial(ctx, url, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	if err != nil {
		return err
	}
	defer conn.Close()

	group, ctx := errgroup.WithContext(ctx)
	for _, f := range []feed{
		{"demo.quotes", 150 * time.Millisecond, quotes()},
		{"demo.sensors", 300 * time.Millisecond, temperatures()},
		{"demo.orders", time.Second, orders()},
	} {
		group.Go(func() error { return f.send(ctx, conn) })
	}
	return group.Wait()
}

func (f feed) send(ctx context.Context, conn *amqp.Conn) error {
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	// RabbitMQ 3 and 4 both know this form of address. It creates no queue.
	sender, err := session.NewSender(ctx, "/amq/queue/"+f.queue, nil)
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(f.every):
			err = sender.Send(ctx, f.next(), nil)
		}
	}
	return fmt.Errorf("%s: %w", f.queue, err)
}

func message(body, property, value string) *amqp.Message {
	m := amqp.NewMessage([]byte(body))
	m.ApplicationProperties = map[string]any{property: value}
	return m
}

func quotes() func() *amqp.Message {
	pairs := []string{"EURUSD", "GBPUSD", "USDJPY", "USDCHF", "AUDUSD", "USDCAD"}
	prices := []float64{1.0842, 1.2710, 149.35, 0.8814, 0.6558, 1.3521}
	return func() *amqp.Message {
		i := rand.N(len(pairs))
		prices[i] *= 1 + rand.NormFloat64()/2000
		return message(fmt.Sprintf(`{"bid":%.4f,"ask":%.4f}`, prices[i], prices[i]*1.0002), "pair", pairs[i])
	}
}

func temperatures() func() *amqp.Message {
	rooms := []string{"london/office", "london/server-room", "oslo/warehouse"}
	usual := []float64{21, 27, 8}
	drift := make([]float64, len(rooms))
	return func() *amqp.Message {
		i := rand.N(len(rooms))
		drift[i] = 0.98*drift[i] + rand.NormFloat64()/4
		return message(fmt.Sprintf("%.2f", usual[i]+drift[i]), "room", rooms[i])
	}
}

// orders cuts one order in twenty short, so that the console has dead letters to show.
func orders() func() *amqp.Message {
	regions := []string{"emea", "americas", "apac"}
	items := []string{"valve", "gasket", "pump", "flow meter"}
	id := 4700
	return func() *amqp.Message {
		id++
		body := fmt.Sprintf(`{"id":%d,"item":%q,"quantity":%d}`, id, items[rand.N(len(items))], 1+rand.N(40))
		if id%20 == 5 {
			body = body[:len(body)/2]
		}
		return message(body, "region", regions[rand.N(len(regions))])
	}
}
