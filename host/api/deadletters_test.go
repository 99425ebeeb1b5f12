package api

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestDeadLetters(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	rabbit.Declare(queue+".dlq", nil)
	rabbit.Publish(queue+".dlq", "first", "second", "third")
	client := broker.NewClient(broker.Config{URL: brokertest.URL(t)}, "test", queue, hclog.NewNullLogger())
	t.Cleanup(client.Close)
	f := start(t, func(s *setup) {
		s.services.letters = &deadletter.Queue{Client: client, Service: "orders", Source: &pb.Source{Name: queue}, MaxDepth: 200}
	})
	const letters = " /api/v1/services/orders/dead-letters"

	var list struct{ DeadLetters []deadletter.Letter }
	if err := json.Unmarshal([]byte(f.expect(200, "GET"+letters+"?limit=2", f.admin, "")), &list); err != nil || len(list.DeadLetters) != 2 {
		t.Fatalf("listed %v: %v", list, err)
	}
	id := list.DeadLetters[1].ID
	f.contains(f.expect(200, "GET"+letters+"/"+id, f.admin, ""), `"body":"second"`, `"rawBase64":"`)
	f.expect(404, "GET"+letters+"/unknown", f.admin, "")

	for _, vague := range []string{"", "{}", `{"ids":[]}`, `{"id":["x"],"all":true}`, `{"ids":["x"],"all":true}`} {
		f.expect(400, "POST"+letters+"/delete", f.admin, vague)
	}
	lastLine := func(verb, choice string) string {
		lines := strings.Fields(f.expect(200, "POST"+letters+"/"+verb, f.admin, choice))
		return lines[len(lines)-1]
	}
	f.contains(lastLine("resend", `{"ids":["`+id+`"]}`), `"done":1,`, `"finished":true`)
	rabbit.AwaitCount(queue, 1)
	f.contains(lastLine("delete", `{"all":true}`), `"done":2,`, `"finished":true`)
	f.contains(f.expect(200, "GET"+letters, f.admin, ""), `{"deadLetters":[]}`)
}
