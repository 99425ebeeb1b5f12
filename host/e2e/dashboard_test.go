package e2e

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// TestDashboard runs examples/dashboard as it stands, but for its addresses and its queue's name.
func TestDashboard(t *testing.T) {
	t.Parallel()
	example := filepath.Join(checkout, "examples", "dashboard")
	read := func(name string, replacements ...string) []byte {
		return []byte(strings.NewReplacer(replacements...).Replace(string(must(os.ReadFile(filepath.Join(example, name))))))
	}
	site := http.NewServeMux()
	site.Handle("/", http.FileServer(http.Dir(filepath.Join(example, "site"))))
	allowed, stranger := httptest.NewServer(site), httptest.NewServer(site)
	t.Cleanup(allowed.Close)
	t.Cleanup(stranger.Close)

	queue := brokertest.NewRabbit(t).Queue("classic")
	g := newGateway(t, obj{})
	g.args = []string{"-c", g.write("sluice.yaml", read("sluice.yaml", "http://127.0.0.1:8086", allowed.URL, "dashboard.machines", queue))}
	g.start()
	config := read("site/config.js", "http://127.0.0.1:8085", g.url)
	site.HandleFunc("/config.js", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/javascript")
		_, _ = w.Write(config)
	})
	report := func(site string) {
		args := []string{"send", "reports", "--lines", "--property", "site=" + site, "--property", "machine=press"}
		if code, output := g.try(bytes.NewReader(read("press.jsonl")), args...); code != 0 {
			t.Fatal(output)
		}
	}

	b := openTab(t, allowed.URL)
	b.see("#state", "Live")
	report("office")
	report("plant")
	b.see("header", "1 whole · 2 as deltas")
	b.until(`[...document.querySelectorAll('h2, dd')].map(e => e.textContent).join('|') === %s`,
		"plant/press|Hydraulic press HP-400|Halle Süd, line 2|HP400-2019-00731|7.4.2|after 50000 cycles|cooling|41202|63")

	// call gives what a script in the page can read of an answer.
	call := func(method, route string) string {
		return b.eval(`import('./config.js')
			.then(c => fetch(c.gateway + '/api/v1/' + %s + '&token=' + c.token, {method: %s}))
			.then(async r => r.status + ' ' + await r.text(), () => 'blocked')`, route, method)
	}
	if all := call("GET", "topics?selector=?.*//"); !strings.Contains(all, "plant/press") || strings.Contains(all, "office") {
		t.Errorf("every topic that the page can list: %s", all)
	}
	contains(t, call("GET", "history?path=office/press"), "403")
	contains(t, call("GET", "services?"), "blocked")
	contains(t, call("POST", "services/machines/pause?"), "blocked")
	contains(t, call("DELETE", "services/machines?"), "blocked")
	if s := g.status("machines"); s.State != "ACTIVE" {
		t.Errorf("the page has changed the service: %+v", s)
	}

	b.do(chromedp.Navigate(stranger.URL))
	b.see("#state", "No connection")
	b.until(`!document.querySelector('article')`)
	contains(t, call("GET", "topics?"), "blocked")
}
