package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// extras holds the test plugin and the examples, where no host looks by itself.
var extras = sync.OnceValue(func() string {
	dir := filepath.Join(bin, "extras")
	return must(dir, goBuild(dir+"/", "./host/e2e/testplugin", "./examples/plugins/..."))
})

var testPlugin = sync.OnceValue(func() []byte { return must(os.ReadFile(filepath.Join(extras(), "testplugin"))) })

// puppet gives a binary of the test plugin.
func puppet(version string, components ...string) []byte {
	return slices.Concat(testPlugin(), []byte("\n"+version+" "+strings.Join(components, " ")))
}

// install writes sluice-plugin-NAME in place, as cp does, and gives its path.
func (g *gateway) install(name string, program []byte) string {
	// A child that another test forks meanwhile would hold the file open, and it could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path := g.path("plugins", "sluice-plugin-"+name)
	return must(path, os.WriteFile(path, program, 0o755))
}

// awaitPlugin waits for sluice-plugin-NAME to meet a condition.
func (g *gateway) awaitPlugin(name, what string, condition func(binary) bool) (found binary) {
	g.t.Helper()
	brokertest.Eventually(g.t, "the plugin "+name+" "+what, func() bool {
		found = g.plugin(name)
		return condition(found)
	})
	return found
}

func (g *gateway) plugin(name string) binary {
	for _, b := range g.plugins() {
		if filepath.Base(b.Path) == "sluice-plugin-"+name {
			return b
		}
	}
	return binary{}
}

// signalPlugin signals the running process of sluice-plugin-NAME, and gives its id.
func (g *gateway) signalPlugin(name string, signal syscall.Signal) int {
	g.t.Helper()
	pid := g.awaitPlugin(name, "runs", func(b binary) bool { return b.Running }).PID
	return must(pid, syscall.Kill(pid, signal))
}

func (g *gateway) lines(name string) []string {
	text, _ := os.ReadFile(g.path(name))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// desk gives each of a test's services a queue, and a time series of the service's name.
type desk struct {
	*brokertest.Rabbit
	g        *gateway
	queues   map[string]string
	services []obj
}

func newDesk(g *gateway) *desk {
	return &desk{Rabbit: brokertest.NewRabbit(g.t), g: g, queues: map[string]string{}}
}

// add defines a service. It replaces the gateway's configuration with all so far.
func (d *desk) add(name, kind string, framework obj) obj {
	d.queues[name] = d.Queue("classic")
	framework["topicProperties"] = everyEvent()["topicProperties"]
	service := serviceOf(d.g.t, name, kind, obj{"sourceName": d.queues[name], "diffusionTopicTemplate": name}, framework)
	d.services = append(d.services, service)
	d.g.configure(servicesOf(d.services...))
	return service
}

func (d *desk) listen(name string, framework obj) obj {
	return d.add(name, "QUEUE_LISTENER", framework)
}

func (d *desk) send(service string, bodies ...string) { d.Publish(d.queues[service], bodies...) }

// expect waits until the service has published as many values, and compares them.
func (d *desk) expect(service string, want ...string) {
	d.g.t.Helper()
	d.g.awaitPublished(service, len(want))
	equal(d.g.t, service, d.g.history(service), want...)
}

func component(name string, parameters obj) []obj {
	return []obj{{"name": name, "parameters": parameters}}
}

// signing is a puppet that adds its version to each body.
func signing() []obj { return component("puppet", obj{"sign": true}) }
