package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"
	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/walk"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

var keepData = flag.Bool("keep-data", false, "add the data directory that this version writes to testdata")

// fixtures gives the numbered directories of one kind.
func fixtures(t testing.TB, kind string) []string {
	dirs := must(filepath.Glob(filepath.Join("testdata", kind, "*")))
	if len(dirs) == 0 {
		t.Fatalf("testdata/%s is empty", kind)
	}
	return dirs
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// keeper prepares the gateway of a data fixture. What it stores names the broker and the queue only by reference.
func keeper(t testing.TB, queue string, services ...obj) *gateway {
	g := newGateway(t, obj{"host": obj{"api": obj{"allowSecretReferences": true}}, "services": append([]obj{}, services...)})
	g.env = []string{"FIXTURE_QUEUE=" + queue}
	return g
}

// storedEvent is as much of an event as comes from the store.
type storedEvent struct {
	Path, Type, Timestamp string
	Value                 json.RawMessage
	Sequence              uint64
}

// answers gives what the API says of the stored topics.
func (g *gateway) answers() map[string][]storedEvent {
	type page struct{ Topics, Events []storedEvent }
	return map[string][]storedEvent{
		"topics":  ask[page](g, "GET", "/topics?selector="+url.QueryEscape("?.*//"), nil).Topics,
		"history": ask[page](g, "GET", "/history?path=series", nil).Events,
	}
}

// writeData has this version store one of everything, and gives the result as a fixture.
func writeData(t *testing.T) (dir string) {
	rabbit := brokertest.NewRabbit(t)
	var services []obj
	values := map[string]string{"STRING": "Zürich\n", "JSON": `{"id":9007199254740993}`, "INT64": "-9223372036854775808", "DOUBLE": "0.1", "BINARY": "\x00\x01"}
	for kind, value := range values {
		queue := rabbit.Queue("classic")
		rabbit.Publish(queue, value)
		services = append(services, serviceOf(t, kind, "QUEUE_LISTENER",
			obj{"sourceName": queue, "diffusionTopicTemplate": "types/a.b *>ü/" + kind}, obj{"topicProperties": obj{"topicType": kind}}))
	}
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, numbers(1, 6)...)
	g := keeper(t, queue, services...)
	g.start()
	added := onShared(obj{"connectionUrl": "$SLUICE_AMQP_URL"}, serviceOf(t, "added", "QUEUE_LISTENER",
		obj{"sourceName": "$FIXTURE_QUEUE", "diffusionTopicTemplate": "series"},
		obj{"topicProperties": obj{"topicType": "INT64", "timeSeries": true, "timeSeriesRetainedRange": "limit 3", "timeSeriesSubscriptionRange": "limit 2"}}))
	ask[obj](g, "PUT", "/shared-configs/broker", added["sharedConfigs"].([]obj)[0])
	ask[obj](g, "PUT", "/services/added", added["services"].([]obj)[0])
	g.awaitPublished("added", 5)
	for kind := range values {
		g.awaitPublished(kind, 1)
	}
	g.cli("pause", "added")
	answers := g.answers()
	if len(answers["topics"]) != len(values)+1 {
		t.Fatalf("topics: %+v", answers["topics"])
	}
	g.stop()

	format := must(os.ReadFile(g.path("data", "format")))
	dir = filepath.Join(t.TempDir(), strings.TrimSpace(string(format)))
	check(t, os.CopyFS(filepath.Join(dir, "store"), os.DirFS(g.path("data", "store"))))
	check(t, os.WriteFile(filepath.Join(dir, "format"), format, 0o644))
	check(t, os.WriteFile(filepath.Join(dir, "answers.json"), must(json.MarshalIndent(answers, "", "  ")), 0o644))
	return dir
}

// readData starts a host on a copy of a fixture, finds all of it, and goes on from there.
func readData(t *testing.T, dir string) {
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, "6")
	g := keeper(t, queue)
	check(t, os.CopyFS(g.path("data"), os.DirFS(dir)))
	g.start()

	got, want := must(json.MarshalIndent(g.answers(), "", "  ")), must(os.ReadFile(filepath.Join(dir, "answers.json")))
	if string(got) != string(want) {
		t.Errorf("the API says\n%s\nand said\n%s", got, want)
	}
	equal(t, "services", g.names(), "added")
	g.awaitPaused("added", "REQUESTED")
	series := g.subscribe("series")
	cursor, noCursor := os.ReadFile(filepath.Join(dir, "cursor"))
	resumed := g.subscribe("series", "Last-Event-ID", string(cursor))
	g.cli("resume", "added")
	series.expect("4", "5", "6")
	if noCursor == nil {
		resumed.expect("5", "6")
	}
	equal(t, "history", g.history("series"), "4", "5", "6")
}

func TestDataDirectoriesOfEveryFormatStillOpen(t *testing.T) {
	t.Parallel()
	t.Run("as written now", func(t *testing.T) {
		dir := writeData(t)
		readData(t, dir)
		if kept := filepath.Join("testdata", "data", filepath.Base(dir)); *keepData && !t.Failed() {
			check(t, os.Mkdir(kept, 0o755))
			check(t, os.CopyFS(kept, os.DirFS(dir)))
		} else if _, err := os.Stat(kept); err != nil {
			t.Errorf("this format has no fixture; see testdata/README.md (%v)", err)
		}
	})
	for _, dir := range fixtures(t, "data") {
		t.Run(filepath.Base(dir), func(t *testing.T) { readData(t, dir) })
	}
}

// promises lists what a plugin built on the .proto files in dir may rely on.
func promises(t testing.TB, dir string) map[string]bool {
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{ImportPaths: []string{dir}})}
	files, err := compiler.Compile(t.Context(), "message.proto", "host.proto", "plugin.proto")
	check(t, err)
	all := map[string]bool{}
	for _, file := range files {
		check(t, walk.Descriptors(file, func(d protoreflect.Descriptor) error {
			switch d := d.(type) {
			case protoreflect.FieldDescriptor:
				var of, oneof protoreflect.FullName
				if d.Message() != nil {
					of = d.Message().FullName()
				} else if d.Enum() != nil {
					of = d.Enum().FullName()
				}
				if d.ContainingOneof() != nil {
					oneof = d.ContainingOneof().FullName()
				}
				all[fmt.Sprintln("field", d.FullName(), d.Number(), d.Cardinality(), d.Kind(), of, oneof)] = true
			case protoreflect.EnumValueDescriptor:
				all[fmt.Sprintln("value", d.FullName(), d.Number())] = true
			case protoreflect.MethodDescriptor:
				all[fmt.Sprintln("call", d.FullName(), d.Input().FullName(), d.IsStreamingClient(), d.Output().FullName(), d.IsStreamingServer())] = true
			}
			return nil
		}))
	}
	return all
}

func TestTheProtocolOnlyGrows(t *testing.T) {
	t.Parallel()
	today := promises(t, filepath.Join(checkout, "proto"))
	for _, dir := range fixtures(t, "protocol") {
		for promise := range promises(t, dir) {
			if !today[promise] {
				t.Errorf("%s has this, which has changed or gone: %s", dir, promise)
			}
		}
	}
}

func TestPluginsOfEveryProtocolStillWork(t *testing.T) {
	t.Parallel()
	for _, dir := range fixtures(t, "protocol") {
		rabbit := brokertest.NewRabbit(t)
		queue, lines := rabbit.Queue("classic"), filepath.Join(t.TempDir(), "lines")
		framework := everyEvent()
		framework["payloadConverters"] = chain("$TextMessageToStringConverter", "words", "$TextMessageToStringConverter")
		framework["sinks"] = []obj{{"name": "lines", "parameters": obj{"file": lines}}}
		g := newGateway(t, serviceOf(t, "s", "FROZEN", obj{"queue": queue}, framework))
		check(t, os.CopyFS(g.path("plugins"), os.DirFS(dir)))
		check(t, os.Symlink(filepath.Join(checkout, "examples", "plugins", "node", "node_modules"), g.path("node_modules")))
		text := func(body string) *amqp.Message {
			return &amqp.Message{Value: body, ApplicationProperties: obj{"prefix": "+"}}
		}
		rabbit.Send(queue, text("a b"), text(" "), &amqp.Message{Value: "bad"}, text("c"))
		g.start()

		s := g.await("s", "done", func(s status) bool { return s.Received == 4 && s.InFlight == 0 })
		if s.Skipped != 1 || s.Failed != 1 {
			t.Errorf("status: %+v", s)
		}
		equal(t, "history", g.history("words"), "+a", "+b", "+c")
		equal(t, "the sink's file", strings.Split(string(must(os.ReadFile(lines))), "\n"), "words +a", "words +b", "words +c", "")
		contains(t, g.cli("dlq", "ls", "s"), "no prefix")
		contains(t, g.cli("pause", "s"), "REQUESTED")
		g.stop()
		rabbit.AwaitCount(queue, 0)
	}
}
