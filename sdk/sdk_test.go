package sdk_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

func TestEveryOutcomeOfAConverter(t *testing.T) {
	converter := sdktest.New(t, sdk.Convert("c", func(_ context.Context, m *sdk.Message) error {
		switch string(m.Body) {
		case "skip":
			m.Skip()
		case "split":
			first, second := m.With([]byte("1")), m.With([]byte("2"))
			first.SetProperty("region", nil)
			second.Topic = "second"
			m.SetProperty("late", true)
			m.Split(first, second, &sdk.Message{Body: []byte("3"), Type: sdk.Int64})
		case "fail":
			return errors.New("not text: \xff")
		case "wait":
			return sdk.Passing(errors.New("later"))
		case "panic":
			panic("oops")
		}
		return nil
	}).Accepts(sdk.String), "")
	split := sdktest.Text("split")
	split.Properties = map[string]any{"region": "eu"}
	converter.Golden("outcomes", sdktest.Text("keep"), sdktest.Text("skip"), split, sdktest.Text("fail"), sdktest.Text("wait"),
		sdktest.Text("panic"), sdktest.JSON("1"))
}

func TestPropertiesKeepTheirTypes(t *testing.T) {
	want := map[string]any{
		"text": "ż", "bool": true, "int8": int8(-1), "uint64": uint64(1 << 63), "float32": float32(0.5), "bytes": []byte{0xff},
		"time": time.UnixMilli(1).UTC(), "uuid": sdk.UUID{1}, "decimal": sdk.Decimal("1.50"),
	}
	got := sdktest.New(t, sdk.Convert("copy", func(_ context.Context, m *sdk.Message) error {
		for name, value := range m.Annotations() {
			m.SetProperty(name, value.Native())
		}
		return nil
	}), "").One(sdktest.Message{Annotations: want})
	if !reflect.DeepEqual(got.Properties, want) {
		t.Errorf("got %v", got.Properties)
	}
}

func TestParameters(t *testing.T) {
	type parameters struct {
		Name  string     `json:"name" jsonschema:"required"`
		Count int        `json:"count" jsonschema:"default=3"`
		Key   sdk.Secret `json:"key"`
		CA    sdk.File   `json:"ca"`
	}
	var got parameters
	component := sdk.NewConverter("c", func(_ context.Context, p parameters) (sdk.Func, error) {
		if got = p; p.Count == 0 {
			panic("no count")
		}
		return func(context.Context, *sdk.Message) error { return nil }, nil
	})
	schema := sdktest.New(t, component, `{"name": "a", "key": "k"}`).Description().Schema
	if got != (parameters{Name: "a", Count: 3, Key: "k"}) || !strings.Contains(schema, `"writeOnly":true`) || !strings.Contains(schema, `"format":"file"`) {
		t.Errorf("got %+v, and the schema %s", got, schema)
	}
	for text, want := range map[string]string{
		`{}`: "required", `{"name": "a", "colour": 1}`: "colour", `{"name": 1}`: "name", `{"name": "a", "count": 0}`: "panic: no count",
	} {
		if _, err := sdktest.Configure(t, component, text, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", text, want, err)
		}
	}
}

func TestASlowBatchIsAnsweredInPart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := sdk.NewServer(nil, sdk.Convert("slow", func(context.Context, *sdk.Message) error {
			time.Sleep(600 * time.Millisecond)
			return nil
		}))
		if _, err := server.Configure(t.Context(), &pb.ConfigureRequest{Instance: 1, Kind: pb.Kind_KIND_CONVERTER, Name: "slow"}); err != nil {
			t.Fatal(err)
		}
		response, err := server.Convert(t.Context(), &pb.BatchRequest{Instances: []uint64{1}, Messages: slices.Repeat([]*pb.Message{{}}, 5)})
		if len(response.GetOutcomes()) != 2 {
			t.Errorf("got %v, %v", response, err)
		}
	})
}

func TestASinkOverlapsItsWrites(t *testing.T) {
	var events []string
	sink := sdktest.New(t, sdk.Write("s", func(ctx context.Context, m *sdk.Message) error {
		events = append(events, "start "+string(m.Body))
		m.Confirm(func(context.Context) error {
			events = append(events, "confirm "+string(m.Body))
			return sdk.Send(ctx, "", &sdk.Target{Name: "q"}, m)[0]
		})
		return nil
	}), "")
	sink.Broker = func(sent sdktest.Sent) error {
		if sent.Message.Body == "b" {
			return sdk.Passing(errors.New("away"))
		}
		return nil
	}
	outcomes := sink.Batch(sdktest.Text("a"), sdktest.Text("b"))
	if fmt.Sprint(events) != "[start a start b confirm a confirm b]" || outcomes[0].Err != nil || !sdk.IsPassing(outcomes[1].Err) || len(sink.Sent()) != 1 {
		t.Errorf("events %v, outcomes %v, sent %v", events, outcomes, sink.Sent())
	}
}

// words is a service that processes each word of a message on its own.
type words struct{}

func (words) Plan() *sdk.Plan { return &sdk.Plan{Source: &sdk.Source{Name: "q"}} }

func (w words) Run(ctx context.Context, host *sdk.Host) error {
	consumer, err := host.Open(w.Plan().Source)
	for err == nil && ctx.Err() == nil {
		var deliveries, parts []*sdk.Delivery
		deliveries, _, err = consumer.Fetch(sdk.FetchOptions{Max: 10, Wait: sdk.Forever, Bodies: true})
		for _, d := range deliveries {
			for word := range strings.FieldsSeq(string(d.Message.Body)) {
				parts = append(parts, d.Part(d.Message.With([]byte(word))))
			}
		}
		err = errors.Join(err, host.Process(sdk.ProcessOptions{}, parts...), host.Settle(parts...))
	}
	return err
}

func TestPartsOfADeliveryFailOnTheirOwn(t *testing.T) {
	component := sdk.NewService("WORDS", func(context.Context, struct{}) (words, error) { return words{}, nil })
	sdktest.Conform(t, component, "", sdktest.Text("a b"))

	service := sdktest.New(t, component, "")
	service.Pipeline = func(m sdktest.Message) ([]sdktest.Message, error) {
		if m.Body == "bad" {
			return nil, errors.New("a bad word")
		}
		return nil, nil
	}
	run := service.Start()
	if fate := run.Deliver(sdktest.Text("a bad c"))[0]; len(fate.Processed) != 2 || fate.Err == nil {
		t.Errorf("got %+v", fate)
	}
	if _, err := run.Operate("any", ""); err == nil || !strings.Contains(err.Error(), "has no operations") {
		t.Errorf("got %v", err)
	}
}
