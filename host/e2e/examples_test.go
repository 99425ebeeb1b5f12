package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

var exampleQueue = regexp.MustCompile(`(?m)^( +(sourceName|queue): ).*$`)

// runExample runs the file beside an example plugin, changed only in its queue, which holds bodies.
func runExample(t *testing.T, example string, bodies ...string) *gateway {
	t.Parallel()
	rabbit, g, home := brokertest.NewRabbit(t), newGateway(t, nil), filepath.Join(checkout, "examples", "plugins", example)
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, bodies...)
	g.write("sluice.yaml", exampleQueue.ReplaceAll(must(os.ReadFile(filepath.Join(home, "sluice.yaml"))), []byte("${1}"+queue)))
	g.args = []string{"-c", "sluice.yaml"}
	if example == "node" {
		g.args = append(g.args, "--plugin-dir", home)
	} else {
		must(0, os.Symlink(filepath.Join(extras(), example), g.path("plugins", example)))
	}
	g.start()
	return g
}

func TestTheMaskExample(t *testing.T) {
	g := runExample(t, "sluice-plugin-mask", `{"card":"4111","sum":9007199254740993}`)
	g.expectTopics(map[string]string{"payments/latest": `{"card":"***","sum":9007199254740993}`})
	contains(t, g.cli("try", "-c", "sluice.yaml", "--plugin-dir", "plugins", "--body", `{"card":1}`), `{"card":1}`, "mask", `{"card":"***"}`, "payments/latest")
}

func TestTheNodeExample(t *testing.T) {
	g := runExample(t, "node", "hello", "żółw")
	g.expectTopics(map[string]string{"greetings/latest": "ŻÓŁW!"})
	g.stop()
}

func TestTheSpoolExample(t *testing.T) {
	g := runExample(t, "sluice-plugin-spool", "a", "b", "b")
	g.awaitPublished("invoices", 3)
	var contents []string
	for _, path := range must(filepath.Glob(g.path("spool", "*"))) {
		contents = append(contents, string(must(os.ReadFile(path))))
	}
	slices.Sort(contents)
	equal(t, "the files", contents, "a", "b", "b")
}

func TestTheThrottleExample(t *testing.T) {
	g := runExample(t, "sluice-plugin-throttle", numbers(0, 5)...)
	g.awaitPublished("jobs", 5)
	equal(t, "taken", []int{ask[struct{ Taken int }](g, "POST", operation("jobs", "count"), obj{}).Taken}, 5)
	equal(t, "the topic", []string{g.topics()["jobs/latest"]}, "4")
}

func TestFromNothingToAConverterInAChain(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	d := newDesk(g)
	shell := func(command ...string) string {
		cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
		cmd.Dir, cmd.Env = g.dir, append(os.Environ(), "GOFLAGS=-mod=readonly -ldflags=-s", "GOWORK=off")
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v\n%s", command, err, output)
		}
		return string(output)
	}
	g.cli("new", "converter", "shout")
	shell("go", "-C", "shout", "build")
	d.listen("s", obj{"payloadConverters": component("shout", obj{"prefix": "> "})})
	g.args = []string{"--plugin-dir", "shout"}
	g.start()
	d.send("s", "hello")
	d.expect("s", "> hello")

	contains(t, g.cli("try", "--plugin-dir", "shout", "--converter", `shout={"prefix":"> "}`, "--converter", "$MessageToJSONConverter", "--body", "hello"),
		"shout", "> hello", "$MessageToJSONConverter", `"body"`)
	built := g.path("shout", "sluice-plugin-shout")
	contains(t, g.cli("plugins", "--plugin-dir", "shout"), built, "prefix", "$JQ")
	contains(t, shell(built), `"shout"`, "prefix")
}

func TestAPluginBuiltOnACheckoutCarriesNoSource(t *testing.T) {
	t.Parallel()
	if bytes.Contains(testPlugin(), []byte("// Package sdk is")) || bytes.Contains(testPlugin(), []byte("// Package pb is")) {
		t.Error("the source that `sluice new` copies is linked into plugins")
	}
}
