package service

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-gateway/sluice/host/archive"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/jms"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/host/secret"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Assembly is a service's components, configured in their plugins.
type Assembly struct {
	Plan       *pb.Plan
	Converters []*plugin.Instance
	Template   *pb.Template // nil if the service has none

	steerer    *plugin.Instance
	operations []string
	sinks      []*plugin.Instance
	sendsVia   []string // the shared configurations that the sinks name
	outputs    []string // as pipeline.Pipeline.Outputs
	archive    *plugin.Instance
	tracker    *archive.Tracker
	instances  []*plugin.Instance // all of the above
}

func (a *Assembly) publishes() bool { return a.Template != nil && !a.Plan.SinksOnly }

// Close ends every use.
func (a *Assembly) Close() {
	for _, instance := range a.instances {
		instance.Close()
	}
}

// Assembler configures services, and finds the faults that only their plugins can show.
type Assembler struct {
	Plugins *plugin.Registry
	Secrets *secret.Set
	API     config.API
	// OnSwap, if set, is told when a component of a service has been replaced.
	OnSwap func(service string, serviceType bool)
}

// assembling is the work on one service.
type assembling struct {
	Assembler
	*Assembly
	service *config.Service
	faults  config.Faults
	outage  error
}

// Assemble gives a service's assembly. Its error is config.Faults, unless a plugin could not be reached.
func (as Assembler) Assemble(ctx context.Context, c *config.Service) (*Assembly, error) {
	a := &assembling{Assembler: as, Assembly: &Assembly{Plan: &pb.Plan{}}, service: c}
	as.Secrets.Add(c.Secrets...)
	var described *pb.Component
	if a.steerer, described = a.use(ctx, pb.Kind_KIND_SERVICE, c.Type); a.steerer != nil {
		a.Plan = cmp.Or(a.steerer.Plan(), a.Plan)
		for _, operation := range described.Operations {
			a.operations = append(a.operations, operation.Name)
		}
		a.checkPlan()
	}
	output := a.chain(ctx, a.converters())
	sinks := c.Sinks
	if a.publishes() {
		sinks = slices.Concat(c.TopicSinks, sinks)
		a.addOutput("", a.Plan.TopicTemplate)
	}
	for _, sink := range sinks {
		instance, described := a.use(ctx, pb.Kind_KIND_SINK, sink)
		a.sinks, a.sendsVia = append(a.sinks, instance), append(a.sendsVia, sink.SendsThrough(described.GetSchema()))
		parameters, _, _ := sink.Parameters(described.GetSchema()) // use has reported their faults
		a.addOutput(sink.Name, parameters)
		a.checkFit(output, sink, described)
		a.faults = append(a.faults, c.CheckLoop(a.Plan.Source, sink, described.GetSchema())...)
	}
	if c.Archive != nil {
		a.archive, _ = a.use(ctx, pb.Kind_KIND_SINK, *c.Archive)
	}
	a.tracker, _ = archive.NewTracker(c.TrackedFields) // config reports its faults
	return a.finish()
}

// Chain assembles converters that belong to no service.
func (as Assembler) Chain(ctx context.Context, converters []config.Component) (*Assembly, error) {
	a := &assembling{Assembler: as, Assembly: &Assembly{}, service: &config.Service{}}
	a.chain(ctx, converters)
	return a.finish()
}

func (a *assembling) finish() (*Assembly, error) {
	if len(a.faults) == 0 && a.outage == nil {
		return a.Assembly, nil
	}
	a.Close()
	if len(a.faults) > 0 {
		return nil, a.faults
	}
	return nil, a.outage
}

func (a *assembling) fault(place, problem, remedy string) {
	a.faults = append(a.faults, config.Fault{Place: place, Problem: a.Secrets.Redact(problem), Remedy: remedy})
}

// use gives nil for what it could not find or configure.
func (a *assembling) use(ctx context.Context, kind pb.Kind, c config.Component) (*plugin.Instance, *pb.Component) {
	if c.Name == "" {
		return nil, nil // config has said so
	}
	described, err := a.Plugins.Component(kind, c.Name)
	if errors.Is(err, plugin.ErrUnknown) {
		remedy := "put its binary in a plugin directory; `sluice plugins` lists what there is"
		if nearest := config.Nearest(c.Name, a.Plugins.Names(kind)); nearest != "" {
			remedy = fmt.Sprintf("did you mean %q?", nearest)
		}
		a.fault(c.Place, err.Error(), remedy)
		return nil, nil
	} else if err != nil {
		a.fault(c.Place, err.Error(), "see `sluice plugins`")
		return nil, nil
	}
	if described.TouchesMachine && a.service.FromAPI && !a.API.AllowMachineAccess {
		a.fault(c.Place, c.Name+" touches the machine, and this service comes from the API", "move the service into the file, or set host.api.allowMachineAccess there")
		return nil, described
	}
	parameters, secrets, faults := c.Parameters(described.Schema)
	a.Secrets.Add(secrets...)
	if len(faults) > 0 {
		a.faults = append(a.faults, faults...)
		return nil, described
	}
	service, onSwap := a.service, a.OnSwap
	instance, err := a.Plugins.Use(ctx, plugin.Use{
		Kind: kind, Name: c.Name, Parameters: parameters,
		Setting: &pb.Setting{
			Service: service.Name, DontRetainValue: service.Topic.DontRetain,
			PollIntervalMs: service.PollInterval.Milliseconds(), PollTimeoutMs: service.PollTimeout.Milliseconds(),
		},
		OnSwap: func() {
			if onSwap != nil {
				onSwap(service.Name, kind == pb.Kind_KIND_SERVICE)
			}
		},
	})
	if refusal, refused := errors.AsType[*plugin.Refusal](err); refused {
		a.fault(c.Place, refusal.Error(), "correct the parameters of "+c.Name)
	} else if err != nil {
		a.outage = fmt.Errorf("%s: %w", c.Name, err)
	} else {
		a.instances = append(a.instances, instance)
	}
	return instance, described
}

func (a *assembling) checkPlan() {
	c := a.service
	if text := a.Plan.TopicTemplate; text != "" {
		template, err := pb.ParseTemplate(text)
		if a.Template = &template; err != nil {
			a.fault(c.Type.Place, "the topic template "+err.Error(), "close each ${ with a }")
		} else if a.publishes() {
			// No message's values can mend what is wrong with the text around them.
			path, _ := template.Fill(func(string) *pb.Value { return pb.Text("x") }, nil)
			if err := c.CheckPath(path); err != nil {
				a.fault(c.Type.Place, fmt.Sprintf("the topic template %.80q never gives a path: %v", text, err), "write a template such as prices/${symbol}")
			}
		}
	}
	if source := a.Plan.Source; source != nil && !source.Topic && !source.DeadLetters && c.DeadLetterQueue == source.Name {
		a.fault(c.Place, "deadLetterQueue is the source itself, so a bad message would go round for ever", "name another queue, or remove the key")
	}
	if _, err := jms.ParseSelector(a.Plan.Source.GetSelector()); err != nil {
		a.fault(c.Type.Place, "the message selector is invalid: "+err.Error(), "write it in the JMS selector language, such as color = 'red'")
	}
	if a.Plan.Source == nil && len(c.Converters)+len(c.Sinks) > 0 {
		a.fault(c.Place, c.Type.Name+" consumes nothing, so its converters and sinks would never run", "remove them")
	}
	if !a.publishes() && len(c.Sinks) == 0 && !a.Plan.Answers && len(a.operations) == 0 {
		a.fault(c.Place, "the service has no topic, sink, reply or operation, so its messages would go nowhere", "give it a topic template or a sink")
	}
}

func (a *assembling) converters() []config.Component {
	converters := a.service.Converters
	if converters == nil {
		for _, name := range a.Plan.DefaultChain {
			converters = append(converters, config.NewComponent(name, "{}", a.service.Place))
		}
	}
	return slices.Concat(converters, a.service.FinalConverters)
}

// chain configures converters, and gives the description of the last.
func (a *assembling) chain(ctx context.Context, converters []config.Component) (last *pb.Component) {
	for _, c := range converters {
		instance, described := a.use(ctx, pb.Kind_KIND_CONVERTER, c)
		a.Converters = append(a.Converters, instance)
		a.checkFit(last, c, described)
		last = described
	}
	return last
}

// checkFit holds a component to the type that the one before it declares.
func (a *assembling) checkFit(before *pb.Component, c config.Component, described *pb.Component) {
	given, taken := before.GetProduces(), described.GetAccepts()
	if given == pb.Type_TYPE_UNSPECIFIED || len(taken) == 0 || slices.Contains(taken, given) {
		return
	}
	names := make([]string, len(taken))
	for i, t := range taken {
		names[i] = t.Name()
	}
	a.fault(c.Place, fmt.Sprintf("%s takes %s, but %s gives %s", c.Name, strings.Join(names, " or "), before.Name, given.Name()),
		"reorder the chain, or add a converter that gives "+names[0])
}

// addOutput names an output by what it is configured with, since a list of sinks may be reordered or added to. The name
// goes into dead letters, so no secret has a part in it.
func (a *assembling) addOutput(name, parameters string) {
	sum := sha256.Sum256([]byte(name + "\x00" + a.Secrets.Redact(parameters)))
	a.outputs = append(a.outputs, hex.EncodeToString(sum[:4]))
}
