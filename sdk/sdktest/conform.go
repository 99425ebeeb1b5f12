package sdktest

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
)

// Conform checks what the host expects of every component. samples are messages that it must succeed with.
//
// Every component has a name, a JSON schema, and refuses a parameter that it does not know. A converter or sink never
// panics on odd bodies, and bears calls from several goroutines (run it with -race). A converter's output is of the
// type that it declares, and valid for that type. A service has a plan, settles what it is given, stops when told, and
// can run again. Odd bodies reach a sink too, so point it at something that the test owns.
func Conform(t *testing.T, component *sdk.Component, parameters string, samples ...Message) {
	t.Helper()
	check := func(name string, rule func(*Instance, []Message) error) {
		t.Run(name, func(t *testing.T) {
			if err := rule(New(t, component, parameters), samples); err != nil {
				t.Error(err)
			}
		})
	}
	var kind pb.Kind
	check("describes itself", func(in *Instance, _ []Message) error {
		kind = in.component.Kind
		return described(in.component)
	})
	check("refuses an unknown parameter", func(in *Instance, _ []Message) error {
		given := map[string]json.RawMessage{}
		_ = json.Unmarshal([]byte(parameters), &given) // New has accepted them, so they are an object or empty
		given["noSuchParameter"] = []byte("1")
		text, _ := json.Marshal(given)
		if _, err := Configure(in.t, component, string(text), nil); err == nil {
			return errors.New("it took noSuchParameter, so a misspelt parameter would go unnoticed")
		}
		return nil
	})
	if kind == pb.Kind_KIND_SERVICE {
		check("settles, stops and runs again", runsTwice)
		return
	}
	check("succeeds with the samples", succeeds)
	check("survives odd bodies", handlesOddBodies)
	check("bears concurrent calls", func(in *Instance, samples []Message) error {
		errs := make([]error, 4)
		var calls sync.WaitGroup
		for i := range errs {
			calls.Go(func() { errs[i] = succeeds(in, samples) })
		}
		calls.Wait()
		return errors.Join(errs...)
	})
}

func described(c *pb.Component) error {
	if strings.TrimSpace(c.Name) == "" {
		return errors.New("it has no name")
	}
	if c.Schema != "" && !json.Valid([]byte(c.Schema)) {
		return errors.New("its schema is not JSON")
	}
	return nil
}

func succeeds(in *Instance, samples []Message) error {
	outcomes, err := in.batch(samples)
	for i, outcome := range outcomes {
		if fault := errors.Join(outcome.Err, in.wellTyped(outcome)); fault != nil {
			err = errors.Join(err, fmt.Errorf("sample %d: %w", i+1, fault))
		}
	}
	return err
}

// handlesOddBodies lets an odd body fail, as long as that is not by a panic.
func handlesOddBodies(in *Instance, samples []Message) error {
	odd := []Message{
		Text(""), Text(" \n"), Text("ż\x00\"\\😀"), Text(strings.Repeat("x", 100_000)),
		JSON("null"), JSON("{}"), JSON("[[]]"), JSON(`""`), JSON("-1e300"),
		{Body: "-9223372036854775808", Type: sdk.Int64}, {Body: "0.5", Type: sdk.Double},
		Binary(nil), Binary([]byte{0xff, 0xfe, 0, 0x80}),
	}
	for _, m := range samples {
		odd = append(odd, Message{Body: m.Body, Type: m.Type}, Binary([]byte(m.Body[:len(m.Body)/2])))
	}
	outcomes, err := in.batch(odd)
	for i, outcome := range outcomes {
		fault := in.wellTyped(outcome)
		if outcome.Err != nil && strings.HasPrefix(outcome.Err.Error(), in.component.Name+": panic: ") {
			fault = outcome.Err
		}
		if fault != nil {
			err = errors.Join(err, fmt.Errorf("the %s body %.40q: %w", odd[i].Type.Name(), odd[i].Body, fault))
		}
	}
	return err
}

func (in *Instance) wellTyped(outcome Outcome) error {
	for _, m := range outcome.Messages {
		if m.RemoveTopic {
			continue
		}
		if declared := in.component.Produces; declared != pb.Type_TYPE_UNSPECIFIED && m.Type != declared {
			return fmt.Errorf("it declares that it produces %s, and gave %s; set Message.Type", declared.Name(), m.Type.Name())
		}
		if in.component.Kind == pb.Kind_KIND_CONVERTER && !valid(m) {
			return fmt.Errorf("it gave %.40q, which is not %s", m.Body, m.Type.Name())
		}
	}
	return nil
}

func valid(m Message) bool {
	switch m.Type {
	case sdk.String:
		return strings.ToValidUTF8(m.Body, "") == m.Body
	case sdk.JSON:
		return json.Valid([]byte(m.Body))
	case sdk.Int64:
		return json.Unmarshal([]byte(m.Body), new(int64)) == nil
	case sdk.Double:
		return json.Unmarshal([]byte(m.Body), new(float64)) == nil
	}
	return m.Type == sdk.Binary
}

func runsTwice(in *Instance, samples []Message) error {
	if in.plan == nil {
		return errors.New("its Plan is nil")
	}
	for range 2 {
		run := in.Start()
		fates := run.Deliver(samples...)
		if err := run.Stop(); err != nil {
			return fmt.Errorf("its Run ended with an error, which would pause the service: %w", err)
		}
		if i := slices.IndexFunc(fates, func(f Fate) bool { return f.Err != nil || f.Released }); i >= 0 {
			return fmt.Errorf("sample %d was not accepted: %+v", i+1, fates[i])
		}
	}
	return nil
}
