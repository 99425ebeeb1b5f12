package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

func TestEveryKindOfPluginIsSwappedUnderLoad(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	d := newDesk(g)
	d.listen("converter", obj{"payloadConverters": signing()})
	d.listen("sink", obj{"sinks": component("ledger", obj{"path": "ledger"})})
	d.add("service", "FETCHER", obj{})
	components := map[string]string{"converter": "puppet", "sink": "ledger", "service": "FETCHER"}
	for name, component := range components {
		g.install(name, puppet("v1", component))
	}
	g.start()

	// The plugins take their time over each message, so a swap comes in the middle of a call, at little cost in CPU.
	load := func(from, to int) []string { return formatted("sleep 2ms #%s", numbers(from, to)) }
	sent := map[string]int{}
	// feed keeps messages waiting for every service until each has published some with a version.
	feed := func(version string) {
		marks := map[string]int{}
		brokertest.Eventually(t, version+" serves", func() bool {
			time.Sleep(50 * time.Millisecond)
			done := true
			for name := range components {
				published := g.status(name).Published
				if sent[name] < published+100 {
					d.send(name, load(sent[name], sent[name]+100)...)
					sent[name] += 100
				}
				if marks[name] == 0 && g.plugin(name).Version == version {
					marks[name] = sent[name]
				}
				done = done && marks[name] > 0 && published > marks[name]
			}
			return done
		})
	}
	feed("v1")
	old := g.plugins()
	for name, component := range components {
		g.install(name, puppet("v2", component))
	}
	feed("v2")
	for name, component := range components {
		fresh := g.install(name+".new", puppet("v3", component))
		must(0, os.Rename(fresh, strings.TrimSuffix(fresh, ".new")))
	}
	feed("v3")

	for name := range components {
		s := g.awaitPublished(name, sent[name])
		lines := g.history(name)
		if name == "sink" {
			equal(t, "the sink's topic", lines, load(0, sent[name])...)
			lines = g.lines("ledger")
		}
		var counted, versions []string
		for _, line := range lines {
			space := strings.LastIndex(line, " ")
			counted, versions = append(counted, line[:space]), append(versions, line[space+1:])
		}
		equal(t, name+"'s messages", counted, load(0, sent[name])...)
		equal(t, name+"'s versions", slices.Compact(versions), "v1", "v2", "v3")
		if b := g.plugin(name); s.Failed != 0 || b.Restarts != 0 || b.Error != "" {
			t.Errorf("%+v, %+v", s, b)
		}
	}
	for _, b := range old {
		if strings.HasPrefix(b.Path, g.dir) {
			brokertest.Eventually(t, "the first process of "+b.Path+" has ended", func() bool { return !alive(b.PID) })
		}
	}
}

func TestASwapClearsThePauseOfABadMessage(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	d := newDesk(g)
	d.listen("s", obj{"payloadConverters": signing()})
	d.send("s", "a", "needs v2", "b")
	g.install("p", puppet("v1", "puppet"))
	g.start()
	contains(t, g.awaitPaused("s", "APPLICATION_ERROR").Error, "this version cannot read it")
	g.install("p", puppet("v2", "puppet"))
	d.expect("s", "a v1", "needs v2 v2", "b v2")
	g.awaitPaused("s")
}

func TestABadReplacementLeavesTheOldVersionServing(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	d := newDesk(g)
	d.listen("s", obj{"payloadConverters": signing()})
	g.install("p", puppet("v1", "puppet"))
	g.start()
	sent := 0
	oldServes := func(why string) {
		t.Helper()
		g.awaitPlugin("p", "says "+why, func(b binary) bool { return strings.Contains(b.Error, why) })
		sent++
		body := fmt.Sprint(sent)
		d.send("s", body)
		g.expectTopics(map[string]string{"s": body + " v1"})
	}
	for _, bad := range []struct {
		program []byte
		why     string
	}{
		{testPlugin()[:len(testPlugin())/2], "incomplete"},
		{[]byte("#!/bin/sh\necho '1|99|unix|x|grpc'; exec sleep 60\n"), "incompatible API version"},
		{puppet("picky", "puppet"), "no parameters will do"},
		{puppet("v2", "other"), "no converter of that name"},
	} {
		g.install("p", bad.program)
		oldServes(bad.why)
		g.signalPlugin("p", syscall.SIGKILL)
		oldServes(bad.why)
	}
	contains(t, g.cli("status"), "sluice-plugin-p: the new file is refused, and version v1 goes on serving", `"puppet" of service "s"`)

	// The file in place now starts, so only the service can show what it lacks.
	g.stop()
	g.start()
	oldServes("version v1 goes on serving")
	g.kill()
	g.install("p", []byte("not a program"))
	g.start()
	oldServes("not a program for")

	// An upgrade while the host is down is taken, even without a component that is no longer used.
	g.stop()
	g.install("p", puppet("v3", "renamed"))
	d.services[0]["config"].(obj)["framework"].(obj)["payloadConverters"] = chain("renamed")
	g.configure(servicesOf(d.services...))
	g.start()
	if b := g.plugin("p"); b.Version != "v3" || b.Error != "" {
		t.Errorf("after the upgrade: %+v", b)
	}
}
