package main

import (
	"testing"

	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

func TestMask(t *testing.T) {
	sdktest.New(t, component, `{"fields": ["card", "pin"]}`).Golden("mask",
		sdktest.JSON(`{"card": "4111 1111", "id": 9007199254740993}`),
		sdktest.Text(`{"pin": 1234}`),
		sdktest.JSON(`null`),
	)
}

func TestConformance(t *testing.T) {
	sdktest.Conform(t, component, `{"fields": ["card"], "with": ""}`, sdktest.JSON(`{"card": 1}`))
}
