package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

func TestKeepsToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, began := sdktest.New(t, component, `{"queue": "q", "perSecond": 2}`).Start(), time.Now()
		run.Deliver(sdktest.Text("a"), sdktest.Text("b"), sdktest.Text("c"))
		if took := time.Since(began); took != time.Second {
			t.Errorf("three messages took %v on the test's clock", took)
		}
		if got, err := run.Operate("count", ""); got != `{"taken":3}` {
			t.Errorf("got %s, %v", got, err)
		}
	})
}

func TestConformance(t *testing.T) {
	sdktest.Conform(t, component, `{"queue": "q", "perSecond": 1000}`, sdktest.Text("a"))
}
