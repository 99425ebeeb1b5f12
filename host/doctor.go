package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/service"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// examineLimit bounds the questions about one service.
const examineLimit = 15 * time.Second

// The levels of a Finding.
const (
	levelOK      = "ok"
	levelWarning = "warning"
	levelError   = "error"
)

// Finding is one thing that a live broker has said about a service.
type Finding struct {
	Service string `json:"service"`
	Level   string `json:"level"`
	Text    string `json:"text"`
}

// Doctor checks a configuration against its brokers. It consumes nothing and creates nothing.
func Doctor(ctx context.Context, o Options) ([]Finding, error) {
	w, err := openWorkbench(ctx, o)
	if err != nil {
		return nil, err
	}
	defer w.Plugins.Close()
	assemblies, err := w.assemble(ctx)
	if err != nil {
		return nil, err
	}
	connect := func(name string, to broker.Config) *broker.Client {
		return broker.NewClient(to, w.config.ID, name, hclog.NewNullLogger())
	}
	shared := map[string]*broker.Client{}
	for _, c := range w.config.Shared {
		shared[c.Name] = connect(c.Name, c.Connection)
		defer shared[c.Name].Close()
	}
	findings := []Finding{}
	for _, c := range w.config.Services {
		e := examination{client: shared[c.SharedConfig], service: c, say: func(level, format string, args ...any) {
			findings = append(findings, Finding{c.Name, level, w.Secrets.Redact(fmt.Sprintf(format, args...))})
		}}
		if c.Connection != nil {
			e.client = connect(c.Name, *c.Connection)
			defer e.client.Close()
		}
		e.run(ctx, assemblies[c].Plan)
	}
	return findings, nil
}

type examination struct {
	client  *broker.Client
	service *config.Service
	say     func(level, format string, args ...any)
}

func (e examination) run(ctx context.Context, plan *pb.Plan) {
	ctx, cancel := context.WithTimeout(ctx, examineLimit)
	defer cancel()
	if _, err := e.client.Connect(ctx); err != nil {
		e.say(levelError, "%v", err)
		return
	}
	status := e.client.Status()
	e.say(levelOK, "connected to %s at %s", cmp.Or(strings.TrimSpace(status.Product+" "+status.Version), "the broker"), status.Address)
	if plan.Source != nil {
		e.source(ctx, service.Named(plan.Source, e.service.Name))
	}
	for _, target := range plan.Targets {
		e.target(ctx, target)
	}
}

func (e examination) source(ctx context.Context, source *pb.Source) {
	info, err := e.client.Inspect(ctx, source)
	switch {
	case err != nil:
		e.say(levelError, "%v", err)
	case !info.Known:
		e.say(levelOK, "the broker cannot be asked about %q without creating it", source.Name)
	case source.Topic && (info.Exists || info.Creatable):
		e.say(levelOK, "the topic %q can be subscribed to", source.Name)
	case source.Topic:
		e.say(levelError, "the topic %q or its subscription %q does not exist; create it", source.Name, source.Subscription)
	case !info.Exists:
		e.missing(source.Name, info.Creatable)
	case info.Messages < 0:
		e.say(levelOK, "the queue %q can be read", source.Name)
	default:
		e.say(levelOK, "the %s queue %q can be read, and has %d messages waiting", info.Type, source.Name, info.Messages)
	}
	if info.DeliveryLimit > 0 {
		e.say(levelWarning, "the queue %q drops a message after %d unacknowledged redeliveries, so a good one is dead-lettered if crashes, "+
			"pauses or lost connections bring it near that; an x-delivery-limit of -1 avoids it", source.Name, info.DeliveryLimit)
	}
}

func (e examination) target(ctx context.Context, target *pb.Target) {
	if target.Topic {
		return
	}
	info, err := e.client.Inspect(ctx, &pb.Source{Name: target.Name})
	switch {
	case errors.Is(err, broker.ErrBlocked), errors.Is(err, broker.ErrQueueDown):
		e.say(levelError, "%v", err)
	case err != nil || !info.Known:
		// An account that sends need not be allowed to read, which is all that can be asked without sending.
		e.say(levelWarning, "the broker does not tell whether the queue %q can be sent to", target.Name)
	case info.Exists:
		e.say(levelOK, "the queue %q exists", target.Name)
	default:
		e.missing(target.Name, target.Create && info.Creatable)
	}
}

func (e examination) missing(queue string, willBeCreated bool) {
	if willBeCreated {
		e.say(levelWarning, "the queue %q does not exist; it will be created if the account may do that", queue)
	} else {
		e.say(levelError, "the queue %q does not exist; create it", queue)
	}
}
