package plugin

import (
	"slices"
	"strings"
	"testing"
)

// testMemory leaves room for the race detector, which multiplies what a process holds.
const testMemory = 256 << 20

func TestAMessageThatPassesTheMemoryLimitFailsAlone(t *testing.T) {
	for name, program := range map[string]string{"direct": script("v1"), "behind a launcher": strings.Replace(script("v1"), " exec ", " ", 1) + "exit\n"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.options.MemoryBytes = testMemory
			r.install(r.path, program)
			affected, bystander := r.open().puppet(), r.puppet()
			release := r.await(bystander)
			r.expect(r.through(affected, "1", "hold 1000", "3"),
				"1", "!puppet: this message kills the plugin: it used more than 268435456 bytes of memory (host.limits.pluginMemoryBytes)", "3")
			release()
		})
	}
}

func TestALeakBlamesNoMessage(t *testing.T) {
	r := newRig(t)
	r.options.MemoryBytes = testMemory
	bodies := slices.Repeat([]string{"hold 16"}, 50)
	r.expect(r.through(r.open().puppet(), bodies...), bodies...)
	eventually(t, "the leaking process is replaced", func() bool { return r.status().Restarts > 0 })
}

func TestOnlyThePluginItselfGetsGosMemoryLimit(t *testing.T) {
	r := newRig(t)
	r.options.MemoryBytes = testMemory
	r.expect(r.through(r.open().puppet(), "memorylimit", "env GOMEMLIMIT"), "201326592", "")
}
