package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/host/service"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Trial is a message and the chain to try it on.
type Trial struct {
	// Service names the service whose chain and topic template to use. It may be empty if the file has only one.
	Service string
	// Converters, if any, are the chain instead.
	Converters []config.Component
	// Message is the sample, unless Raw holds an AMQP message.
	Message *pb.Message
	Raw     []byte
}

// Step is what one step of a trial made of the message.
type Step = pipeline.Step

// Try pushes a message through a chain, one converter at a time. Nothing is published or sent.
func Try(ctx context.Context, o Options, t Trial) ([]Step, error) {
	w, err := openWorkbench(ctx, o)
	if err != nil {
		return nil, err
	}
	defer w.Plugins.Close()
	assembly, err := w.chainOf(ctx, t)
	if err != nil {
		return nil, err
	}
	if t.Raw == nil {
		// Encoded and read back, the sample is what a broker would have delivered.
		if t.Raw, err = codec.Encode(t.Message); err != nil {
			return nil, err
		}
	}
	p := &pipeline.Pipeline{Template: assembly.Template, LargestJob: w.config.Host.Limits.LargestJob()}
	for _, converter := range assembly.Converters {
		p.Chain = append(p.Chain, pipeline.Stages(converter)...)
	}
	var job pipeline.Job
	job.Read(t.Raw, assembly.Plan.GetSource().GetName(), time.Now(), w.config.Host.Limits)
	return p.Try(ctx, &job), nil
}

func (w *workbench) chainOf(ctx context.Context, t Trial) (*service.Assembly, error) {
	if len(w.faults) > 0 {
		return nil, w.faults
	}
	if len(t.Converters) > 0 {
		return w.Chain(ctx, t.Converters)
	}
	var names []string
	for _, c := range w.config.Services {
		if c.Name == t.Service || t.Service == "" && len(w.config.Services) == 1 {
			return w.Assemble(ctx, c)
		}
		names = append(names, c.Name)
	}
	if len(names) == 0 {
		return nil, errors.New("there is no chain to try: name converters, or a configuration file with a service")
	}
	return nil, fmt.Errorf("name the service whose chain to try, one of %q", names)
}
