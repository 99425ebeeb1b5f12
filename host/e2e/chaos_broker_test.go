//go:build long

package e2e

import (
	"time"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// rabbitCluster is a broker that a fault run has to itself.
type rabbitCluster []*brokertest.Node

// outage is of one node, since the cluster needs the other two.
func (nodes rabbitCluster) outage(name string, begin func(*brokertest.Node) (end func())) outage {
	return outage{name: name, begin: func(r *rig) func() {
		index := r.random.IntN(len(nodes))
		r.t.Logf("%s: node %d", name, index+1)
		return begin(nodes[index])
	}}
}

func stopNode(n *brokertest.Node) (end func()) {
	n.Stop()
	return n.Start
}

func killNode(n *brokertest.Node) (end func()) {
	n.Kill()
	return n.Boot
}

// rollingRestart gives the hosts no time to recover between the nodes.
func (nodes rabbitCluster) rollingRestart() fault {
	return fault{name: "rolling restart of the broker", alone: true, do: func(*rig, *rigHost, time.Duration) {
		for _, node := range nodes {
			node.Stop()
			node.Start()
		}
	}}
}
