package config

import "testing"

func TestPluginMemoryFollowsTheOtherLimitsUnlessItIsSet(t *testing.T) {
	for limits, want := range map[string]int64{
		"messageBytes: 1000":                                   1 << 30,
		"messageBytes: 33554432":                               2 << 30,
		"decompressedBytes: 268435456":                         4 << 30,
		"inFlightBytes: 2147483648":                            8 << 30,
		"inFlightBytes: 9223372036854775807":                   1<<63 - 4,
		"messageBytes: 33554432, pluginMemoryBytes: 134217728": 128 << 20,
	} {
		equal(t, mustLoad(t, "host: {limits: {"+limits+"}}\nservices: []").Host.Limits.PluginMemoryBytes, want)
	}
}
