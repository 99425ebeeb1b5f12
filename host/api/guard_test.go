package api

import (
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestEveryRouteRefusesWhomItIsNotFor(t *testing.T) {
	t.Parallel()
	f := start(t, nil)
	for _, r := range f.routes() {
		line := r.method + " " + strings.NewReplacer("{name}", "orders", "{op}", "send", "{id}", "1").Replace(r.path)
		if !strings.HasPrefix(r.path, "/api/") {
			f.expect(200, line, "", "")
			continue
		}
		f.expect(401, line, "", "")
		f.expect(401, line, f.admin[:len(f.admin)-1], "")
		f.expect(401, line+"?token="+f.admin, "", "")
		f.expect(401, line+"?token="+clientToken, "", "")
		f.expect(403, line, f.admin, "", "Origin", dashboard)
		f.expect(403, line, clientToken, "", "Origin", dashboard)
		if !strings.Contains(r.path, "/operations/") {
			f.expect(403, line, clientToken, "")
		}
		if !strings.Contains("/api/v1/topics /api/v1/history /api/v1/subscribe", r.path) {
			f.expect(403, line, subscriberToken, "")
			f.expect(403, line+"?token="+subscriberToken, "", "")
			f.expect(405, "OPTIONS"+strings.TrimPrefix(line, r.method), "", "", "Origin", dashboard)
		}
	}
}

func TestClientIsConfinedToItsServices(t *testing.T) {
	t.Parallel()
	f := start(t, nil)
	f.expect(200, "POST /api/v1/services/orders/operations/send", clientToken, "")
	f.expect(403, "POST /api/v1/services/payroll/operations/send", clientToken, "")
	f.expect(403, "POST /api/v1/services/orders%2F..%2Fpayroll/operations/send", clientToken, "")
}

func TestSubscriberIsConfinedToItsSelector(t *testing.T) {
	t.Parallel()
	f := start(t, nil)
	publish := f.publisher("orders", store.Properties{}, pb.Type_TYPE_STRING)
	publish("payroll/ann", "private")
	publish("prices/tea", "3")

	for _, query := range []string{"", "?selector=*.*", "?selector=payroll/ann"} {
		if listed := f.expect(200, "GET /api/v1/topics"+query, subscriberToken, ""); strings.Contains(listed, "payroll") {
			t.Errorf("%q lists %s", query, listed)
		}
	}
	f.contains(f.expect(200, "GET /api/v1/topics?token="+subscriberToken, "", ""), "prices/tea")
	f.expect(200, "GET /api/v1/history?path=/prices/tea", subscriberToken, "")
	f.expect(403, "GET /api/v1/history?path=payroll/ann", subscriberToken, "")
	f.expect(403, "GET /api/v1/history?path=payroll/nobody", subscriberToken, "")

	next := f.events("/api/v1/subscribe?selector=*.*&token="+subscriberToken, "")
	f.contains(string(next().data), `"prices/tea"`)
	publish("payroll/ann", "still private")
	publish("prices/tea", "4")
	f.contains(string(next().data), `"value":"4"`)
}

func TestOrigins(t *testing.T) {
	t.Parallel()
	f := start(t, nil)
	const other = "https://other.example"
	for _, c := range []struct {
		line, token, origin string
		status              int
		shared              bool
	}{
		{"GET /api/v1/topics", subscriberToken, dashboard, 200, true},
		{"OPTIONS /api/v1/subscribe", "", dashboard, 204, true},
		{"GET /api/v1/topics", f.admin, dashboard, 403, true},
		{"GET /api/v1/topics", subscriberToken, other, 403, false},
		{"GET /api/v1/topics", subscriberToken, "null", 403, false},
		{"OPTIONS /api/v1/subscribe", "", other, 403, false},
		{"GET /metrics", "", dashboard, 200, false},
		{"GET /api/v1/services", f.admin, f.URL(), 200, false},
	} {
		response := f.open(c.line, c.token, "", "Origin", c.origin)
		if shared := response.Header.Get("Access-Control-Allow-Origin") != ""; response.StatusCode != c.status || shared != c.shared {
			t.Errorf("%+v: got %d, shared %v", c, response.StatusCode, shared)
		}
	}
	f.expect(403, "GET /api/v1/subscribe", subscriberToken, "", "Origin", other, "Upgrade", "websocket")
	f.expect(200, "GET /api/v1/services", f.admin, "", "Origin", "https://proxy.example", "Sec-Fetch-Site", "same-origin")
}

func TestAnonymousSubscribersAndRebinding(t *testing.T) {
	t.Parallel()
	f := start(t, func(s *setup) {
		s.Host.Subscribers = append(s.Host.Subscribers,
			config.Subscriber{Selector: must(topic.ParseSelector("?news//")), AllowedOrigins: []string{dashboard}})
	})
	const topics, rebound = "GET /api/v1/topics", "rebound.example:8085"
	f.expect(200, topics, "", "")
	f.expect(200, topics, "", "", "Host", "localhost:8085")
	f.expect(200, topics, "", "", "Host", "[::1]:8085")
	f.expect(200, topics, "", "", "Host", "dashboard.example")
	f.expect(200, topics, "", "", "Host", "gateway.example", "Origin", dashboard)
	f.expect(200, topics, subscriberToken, "", "Host", "gateway.example")

	f.expect(401, topics, "mistyped", "")
	f.expect(401, "GET /api/v1/services", "", "")
	f.expect(403, "GET /api/v1/history?path=prices/tea", "", "")
	f.expect(403, topics, "", "", "Host", rebound)
	f.expect(403, "GET /api/v1/subscribe", "", "", "Host", rebound, "Origin", "http://"+rebound, "Upgrade", "websocket")
	f.expect(403, "GET /metrics", "", "", "Host", rebound)
}
